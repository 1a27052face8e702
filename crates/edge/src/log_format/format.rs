//! A log format: literal text and `{fields}`.
//!
//! Every value is escaped for the place where it lands. Being wrong here lets a client end a field
//! or forge a line.

use std::io::Write;
use std::str::FromStr;

use forestall_logs::FormatText;

use super::entry::Entry;
use super::field::{Field, Sink, Timing};
use super::redaction::Redaction;

const COMBINED: &str = "{client} - - [{time_local}] \"{method} {target} {protocol}\" {status} \
                        {bytes} \"{header.referer}\" \"{header.user-agent}\"";
const JSON: &str = concat!(
    r#"{"time":{time_iso8601},"client":{client},"protocol":{protocol},"status":{status},"#,
    r#""bytes":{bytes},"duration_ms":{duration_ms},"method":{method},"host":{host},"#,
    r#""target":{target},"referer":{header.referer},"user_agent":{header.user-agent},"#,
    r#""cache_status":{cache_detail}}"#,
);
/// A client's headers can be in a line once for each field.
const FIELDS_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    parts: Vec<Part>,
    /// What follows the last field, with the line's end.
    end: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    /// The literal text before the field.
    before: Vec<u8>,
    field: Field,
    escaping: Escaping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Escaping {
    /// As nginx does it. A missing value is `-`.
    Text,
    /// Inside a JSON string. A missing value is empty.
    JsonString,
    /// A whole JSON value: a string, a number or `null`.
    JsonValue,
}

/// What a request must keep or measure for a format. Each costs a little, so it is done on demand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub(crate) duration: bool,
    pub(crate) response_headers: bool,
}

/// Adds one field's value to a line.
struct Escaper<'a> {
    line: &'a mut Vec<u8>,
    escaping: Escaping,
}

impl FromStr for Format {
    type Err = String;

    /// Takes `combined`, `json` or text with fields. Text that begins with `{"` is JSON.
    fn from_str(text: &str) -> Result<Format, String> {
        let text = match text {
            _ if text.eq_ignore_ascii_case("combined") => COMBINED,
            _ if text.eq_ignore_ascii_case("json") => JSON,
            _ => text,
        };
        let FormatText { fields, end, is_json } = FormatText::new(text);
        if fields.is_empty() {
            return Err(format!(
                "{text:?} has no field; write combined, json, or a format such as \
                 \"{{client}} {{status}} {{target}}\". `forestall import nginx` translates $variables"
            ));
        }
        if fields.len() > FIELDS_MAX {
            return Err(format!("a format may have {FIELDS_MAX} fields at most; remove some"));
        }
        let has_control = |text: &str| text.contains(|it: char| it.is_control() && it != '\t');
        if has_control(&end) || fields.iter().any(|(before, _)| has_control(before)) {
            return Err("a format is one line; remove the line break or control character".into());
        }
        let mut format = Format { parts: Vec::new(), end: (end + "\n").into_bytes() };
        for (before, name) in fields {
            let field = Field::new(&name)?;
            format.parts.push(Part {
                before: before.into_bytes(),
                field,
                escaping: Escaping::Text,
            });
        }
        if is_json {
            format.escape_as_json()?;
        }
        Ok(format)
    }
}

impl Format {
    /// Finds which fields stand inside strings, and checks that every line will be valid.
    fn escape_as_json(&mut self) -> Result<(), String> {
        let mut sample = Vec::new();
        let mut is_in_string = false;
        for part in &mut self.parts {
            let mut is_escaped = false;
            for &byte in &part.before {
                is_in_string ^= byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
            }
            part.escaping = if is_in_string { Escaping::JsonString } else { Escaping::JsonValue };
            sample.extend_from_slice(&part.before);
            sample.extend_from_slice(if is_in_string { b"x" } else { b"null" });
        }
        sample.extend_from_slice(&self.end);
        match serde_json::from_slice::<serde_json::Value>(&sample) {
            Ok(_) => Ok(()),
            Err(error) => Err(format!(
                "this format begins as JSON, but its lines would not be valid: {error} of {}",
                String::from_utf8_lossy(&sample).trim_end()
            )),
        }
    }

    pub(crate) fn add_needs(&self, needs: &mut Needs) {
        for part in &self.parts {
            needs.duration |= matches!(part.field, Field::Timing(Timing::Whole, _));
            needs.response_headers |= matches!(part.field, Field::ResponseHeader(_));
        }
    }

    /// Appends the entry's line to `line`.
    pub(crate) fn write(&self, entry: &Entry<'_>, redaction: &Redaction, line: &mut Vec<u8>) {
        for Part { before, field, escaping } in &self.parts {
            match before[..] {
                // Most are one space, which is not worth a call to `memcpy`.
                [byte] => line.push(byte),
                _ => line.extend_from_slice(before),
            }
            field.write(entry, redaction, &mut Escaper { line, escaping: *escaping });
        }
        line.extend_from_slice(&self.end);
    }
}

impl Sink for Escaper<'_> {
    #[inline]
    fn absent(&mut self) {
        match self.escaping {
            Escaping::Text => self.line.push(b'-'),
            Escaping::JsonString => {}
            Escaping::JsonValue => self.line.extend_from_slice(b"null"),
        }
    }

    #[inline]
    fn text(&mut self, text: &[u8]) {
        // Without branches, so that it runs on vector instructions.
        if text.iter().fold(false, |any, &byte| any | needs_escape(byte)) {
            self.escape(text);
        } else {
            self.plain(text);
        }
    }

    #[inline]
    fn plain(&mut self, text: &[u8]) {
        if self.escaping == Escaping::JsonValue {
            self.line.push(b'"');
            self.line.extend_from_slice(text);
            self.line.push(b'"');
        } else {
            self.line.extend_from_slice(text);
        }
    }

    #[inline]
    fn number(&mut self, number: u64) {
        self.line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    fn thousandths(&mut self, thousandths: u64) {
        self.number(thousandths / 1000);
        let digit = |place: u64| b'0' + (thousandths / place % 10) as u8;
        self.line.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }
}

impl Escaper<'_> {
    #[cold]
    fn escape(&mut self, text: &[u8]) {
        if self.escaping != Escaping::Text {
            let quoted = serde_json::Value::from(String::from_utf8_lossy(text)).to_string();
            return self.plain(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
        for &byte in text {
            if needs_escape(byte) {
                write!(self.line, "\\x{byte:02X}").expect("a vector has room");
            } else {
                self.line.push(byte);
            }
        }
    }
}

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\') | !(b' '..0x7f).contains(&byte)
}

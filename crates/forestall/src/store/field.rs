//! Escapes any key or value for a line of text, so that `scan | load` copies a store exactly.
//!
//! Plain text is not escaped, even backslashes and quotes, so other programs' files load as they
//! are. Only what a line cannot carry is quoted, in the shell's `$'…'` form.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::{Result, bail};

pub(super) const HELP: &str = "\
The first tab ends the key, and text stands for itself. A key or value that a line cannot carry is \
quoted as in bash: $'two\\nlines', with the escapes \\t \\n \\r \\\\ \\' and \\xHH.";

/// The longest escape, `\xff`, is this many times its byte.
pub(super) const GROWTH_MAX: usize = 4;

pub(super) fn write_record(out: &mut impl Write, key: &[u8], value: &[u8]) -> io::Result<()> {
    // Reading drops blank lines, and a byte-order mark at the start of one.
    let is_key = |text: &&str| {
        !text.contains('\t') && !text.trim().is_empty() && !text.starts_with('\u{feff}')
    };
    match plain(key).filter(is_key) {
        Some(_) => out.write_all(key)?,
        None => write_quoted(out, key)?,
    }
    out.write_all(b"\t")?;
    match plain(value) {
        Some(_) => out.write_all(value)?,
        None => write_quoted(out, value)?,
    }
    out.write_all(b"\n")
}

/// The bytes that a key or value in a line stands for.
pub(super) fn read(field: &str) -> Result<Cow<'_, [u8]>> {
    let Some(mut rest) = inside_quotes(field) else { return Ok(field.as_bytes().into()) };
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((text, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(text.as_bytes());
        let digit = |at: usize| char::from(*escape.as_bytes().get(at)?).to_digit(16);
        let (byte, length) = match (escape.as_bytes().first(), digit(1).zip(digit(2))) {
            (Some(b't'), _) => (b'\t', 1),
            (Some(b'n'), _) => (b'\n', 1),
            (Some(b'r'), _) => (b'\r', 1),
            (Some(&byte @ (b'\\' | b'\'' | b'"')), _) => (byte, 1),
            (Some(b'x'), Some((high, low))) => ((high * 16 + low) as u8, 3),
            _ => bail!(r"a backslash inside $'…' must start \t, \n, \r, \\, \' or \xHH"),
        };
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    Ok(bytes.into())
}

/// The bytes as text, if they can stand for themselves.
fn plain(bytes: &[u8]) -> Option<&str> {
    // No early exit, so that the loop runs on vector instructions.
    let has_control = bytes.iter().fold(false, |has, b| has | b.is_ascii_control() & (*b != b'\t'));
    str::from_utf8(bytes).ok().filter(|text| !has_control && inside_quotes(text).is_none())
}

fn inside_quotes(field: &str) -> Option<&str> {
    field.strip_prefix("$'")?.strip_suffix('\'')
}

fn write_quoted(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write!(out, "$'{}'", bytes.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_record_is_one_line_of_text_that_reads_back_the_same() {
        let mut rng = forestall_testing::random();
        let texts =
            ["$'", "'", "\\", "\t", "\n", "\r", "\0", " ", "\"", "n", "x4", "é", "\u{feff}"];
        let pieces: Vec<&[u8]> =
            texts.map(str::as_bytes).into_iter().chain([&[0xff][..]]).collect();
        let mut random = || -> Vec<u8> {
            (0..rng.usize(..5)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect()
        };
        for _ in 0..20_000 {
            let key = random();
            let value = random();
            let mut line = Vec::new();
            write_record(&mut line, &key, &value).unwrap();
            let line = str::from_utf8(&line).unwrap().strip_suffix('\n').unwrap();
            assert!(!line.contains(['\n', '\r', '\0']) && !line.starts_with('\u{feff}'));
            assert!(!line.trim().is_empty());
            let fields = line.split_once('\t').unwrap();
            assert_eq!([read(fields.0).unwrap(), read(fields.1).unwrap()], [key, value]);
        }
    }

    #[test]
    fn a_broken_escape_is_refused() {
        for field in [r"$'\q'", r"$'\'", r"$'\x4'", r"$'\x+4'", r"$'\xé'", r"$'\é'"] {
            assert!(read(field).is_err(), "{field}");
        }
    }
}

//! Finds what may be secret in a configuration. Errors end up in logs, and printed files in bug reports.
//!
//! No key says that its value is secret, so this goes by names and by looks. In doubt it hides.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::variables::{Expansion, Variable};

pub(super) const MASK: &str = "***";

/// Words that mark a secret in a configuration, beside those that mark a request's credential.
const SECRET_MARKERS: &[&str] = &["bypass", "dsn", "hook", "private", "salt", "verify"];
/// Tables of names and values that only the edge and the servers behind it see.
const PRIVATE_TABLES: &[&str] = &["set_request", "cgi_params", "headers"];
/// Tables of names and values that clients see.
const PUBLIC_TABLES: &[&str] = &["set_response", "set", "add"];
/// Tables of what a request must have. Knowing such a value may open a route.
const CONDITION_TABLES: &[&str] = &["header", "query", "cookie"];
const ORDINARY_HEADERS: &[&str] =
    &["accept", "content-type", "origin", "referer", "sec-", "upgrade", "user-agent"];

/// A word of letters and digits that is this long looks generated.
const RANDOM_WORD_BYTES: usize = 12;
/// The same where secrets are usual.
const PRIVATE_WORD_BYTES: usize = 6;

/// The secrets of one configuration.
pub(super) struct Secrets<'a> {
    is_credential: fn(&str) -> bool,
    expansions: &'a BTreeMap<usize, Expansion>,
    /// The values that are secret as a whole, by their offsets.
    values: BTreeMap<usize, (Range<usize>, String)>,
    /// The variables that are secret wherever they are used.
    variables: BTreeSet<&'a str>,
    /// The secret parts of other values.
    parts: BTreeSet<String>,
}

/// How likely a table's values are to be secret.
#[derive(Clone, Copy, PartialEq)]
enum Exposure {
    Ordinary,
    Private,
    Secret,
}

impl<'a> Secrets<'a> {
    pub(super) fn find(
        table: &DeTable<'_>,
        expansions: &'a BTreeMap<usize, Expansion>,
        is_credential: fn(&str) -> bool,
    ) -> Secrets<'a> {
        let mut secrets = Secrets {
            is_credential,
            expansions,
            values: BTreeMap::new(),
            variables: BTreeSet::new(),
            parts: BTreeSet::new(),
        };
        for Variable { name, value } in expansions.values().flat_map(|it| &it.variables) {
            if secrets.is_secret_name(name) && !name.ends_with("_FILE") && !name.ends_with("_DIR") {
                secrets.variables.insert(name);
            }
            let parts = secrets.secret_ranges(value).into_iter().map(|it| value[it].to_owned());
            secrets.parts.extend(parts);
        }
        secrets.search_table(table, "");
        secrets
    }

    /// Whether the value at `offset` is secret as a whole.
    pub(super) fn is_secret_at(&self, offset: usize) -> bool {
        self.values.contains_key(&offset)
    }

    /// The string at `offset`, with its secret parts hidden.
    pub(super) fn hide_in_value(&self, text: &str, offset: usize) -> String {
        let mut ranges = self.secret_ranges(text);
        if let Some(expansion) = self.expansions.get(&offset) {
            for variable in expansion.variables.iter().filter(|it| self.is_secret_variable(it)) {
                if expansion.is_list {
                    return MASK.to_owned();
                }
                ranges
                    .extend(text.match_indices(&variable.value).map(|(at, it)| at..at + it.len()));
            }
        }
        masked(text, ranges)
    }

    /// All the text that no message may repeat.
    pub(super) fn texts(&self) -> BTreeSet<String> {
        let variables = self.expansions.values().flat_map(|it| &it.variables);
        let variables = variables.filter(|it| self.is_secret_variable(it)).map(|it| &it.value);
        let values = self.values.values().map(|(_, text)| text);
        variables.chain(values).chain(&self.parts).cloned().collect()
    }

    /// Whether a line of a file may show a secret. It may be no valid TOML.
    pub(super) fn may_be_on_line(&self, line: &str, span: Range<usize>) -> bool {
        let nearest = self.values.range(..span.end).next_back();
        let words =
            line.to_ascii_lowercase().replace("token_file", "").replace("password_file", "");
        nearest.is_some_and(|(_, (value, _))| value.end > span.start)
            || ["password", "token", "secret", ".header.", ".query.", ".cookie."]
                .iter()
                .any(|word| words.contains(word))
            || keys_on_line(line).any(|key| is_header_name(key) && self.is_secret_name(key))
            || !self.secret_ranges(line).is_empty()
    }

    fn is_secret_variable(&self, variable: &Variable) -> bool {
        !variable.value.is_empty() && self.variables.contains(variable.name.as_str())
    }

    fn is_secret_name(&self, name: &str) -> bool {
        let name = name.trim().to_ascii_lowercase();
        (self.is_credential)(&name) || SECRET_MARKERS.iter().any(|marker| name.contains(marker))
    }

    /// `name` is the table's own key.
    fn search_table(&mut self, table: &DeTable<'_>, name: &str) {
        for (key, value) in table {
            let exposure = self.exposure(name, key.get_ref());
            self.search_value(value, key.get_ref(), exposure);
        }
    }

    fn exposure(&self, table: &str, key: &str) -> Exposure {
        let lowercase = key.to_ascii_lowercase();
        let is_secret = if CONDITION_TABLES.contains(&table) {
            table != "header" || !ORDINARY_HEADERS.iter().any(|it| lowercase.starts_with(it))
        } else if PRIVATE_TABLES.contains(&table) || PUBLIC_TABLES.contains(&table) {
            self.is_secret_name(key) && !lowercase.starts_with("access-control-")
        } else {
            ["password", "secret", "token"].iter().any(|word| key.ends_with(word))
        };
        if is_secret {
            Exposure::Secret
        } else if PRIVATE_TABLES.contains(&table) {
            Exposure::Private
        } else {
            Exposure::Ordinary
        }
    }

    fn search_value(&mut self, value: &Spanned<DeValue<'_>>, key: &str, exposure: Exposure) {
        match value.get_ref() {
            DeValue::Table(table) if exposure == Exposure::Secret => {
                table.values().for_each(|inner| self.search_value(inner, key, exposure));
            }
            DeValue::Table(table) => self.search_table(table, key),
            DeValue::Array(items) => {
                items.iter().for_each(|item| self.search_value(item, key, exposure));
            }
            DeValue::String(text) => self.search_text(text, value.span(), exposure),
            DeValue::Integer(number) => self.search_text(number.as_str(), value.span(), exposure),
            _ => {}
        }
    }

    fn search_text(&mut self, text: &str, span: Range<usize>, exposure: Exposure) {
        let is_secret = match exposure {
            Exposure::Ordinary => false,
            Exposure::Private => words(text).any(|word| looks_random(word, PRIVATE_WORD_BYTES)),
            Exposure::Secret => !matches!(text, "" | "*") && !is_placeholder(text),
        };
        let ranges = self.secret_ranges(text);
        let variables = self.expansions.get(&span.start).into_iter().flat_map(|it| &it.variables);
        for Variable { name, value } in variables {
            if is_secret || ranges.iter().any(|range| text[range.clone()].contains(value)) {
                self.variables.insert(name);
            }
        }
        self.parts.extend(ranges.into_iter().map(|range| text[range].to_owned()));
        if is_secret {
            self.values.insert(span.start, (span, text.to_owned()));
        }
    }

    /// The parts of any text that look like secrets.
    fn secret_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = url_credentials(text);
        let is_token_part = |c: char| c.is_ascii_alphanumeric() || "-_+".contains(c);
        let tokens = text.split(|c| !is_token_part(c));
        found.extend(
            tokens.filter(|it| words(it).any(|word| looks_random(word, RANDOM_WORD_BYTES))),
        );
        for scheme in ["Bearer ", "bearer ", "Basic "] {
            found.extend(text.split(scheme).skip(1).map(first_value));
        }
        // Parameters of a URL or of a connection string, cookies, and whole header lines.
        for separator in ["=", ": "] {
            let pieces: Vec<_> = text.split(separator).collect();
            for pair in pieces.windows(2) {
                let name = pair[0].rsplit(|c| !is_token_part(c)).next().unwrap_or_default();
                if !name.is_empty() && self.is_secret_name(name) {
                    found.push(first_value(pair[1]));
                }
            }
        }
        found.retain(|part| !part.is_empty() && !is_placeholder(part));
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        found.into_iter().map(range).collect()
    }
}

/// The last part of whatever stands before each `=` or `:`.
pub(super) fn keys_on_line(line: &str) -> impl Iterator<Item = &str> {
    line.rsplit(['=', ':']).skip(1).map(|before| {
        let key = before.trim_end().rsplit([' ', '{', ',', '.']).next().unwrap_or_default();
        key.trim_matches(['"', '\''])
    })
}

/// Whether a key is spelt like a header or a variable, and unlike any of our own.
pub(super) fn is_header_name(key: &str) -> bool {
    key.contains(|c: char| c == '-' || c.is_ascii_uppercase())
}

/// The `user:password` of each URL. A password may hold any character, even where a URL forbids it.
fn url_credentials(text: &str) -> Vec<&str> {
    let credentials = |after_scheme: &'_ str| {
        let authority = after_scheme.split(['/', '?', '#', ' ']).next()?;
        let port = authority.rsplit(']').next()?.split_once(':').map(|(_, port)| port);
        let has_password = port.is_some_and(|port| port.parse::<u16>().is_err());
        if has_password { after_scheme.rfind('@') } else { authority.rfind('@') }
    };
    let urls = if text.contains("://") {
        text.split("://").skip(1).collect()
    } else {
        Vec::from_iter(text.split([' ', '"', '\'']).filter(|word| word.contains(':')))
    };
    urls.into_iter().filter_map(|url| Some(&url[..credentials(url)?])).collect()
}

/// Up to the end of a parameter's value, which may be in quotes.
fn first_value(text: &str) -> &str {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].split(quote).next().unwrap_or_default(),
        _ => text.split(['&', ';', ' ', '"', '\n']).next().unwrap_or_default(),
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn looks_random(word: &str, bytes_min: usize) -> bool {
    let has_digit = word.contains(|c: char| c.is_ascii_digit());
    word.len() >= bytes_min && has_digit || word.len() >= 2 * RANDOM_WORD_BYTES
}

/// Whether it is one placeholder for a client's credential, which holds no secret itself.
fn is_placeholder(text: &str) -> bool {
    let Some(name) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
        return false;
    };
    match name.split_once('.') {
        Some((table, key)) => CONDITION_TABLES.contains(&table) && !key.contains(['{', '}']),
        None => matches!(name, "client" | "subject" | "user"),
    }
}

/// `text` with a mask for each of `ranges`, which may overlap.
pub(super) fn masked(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut shown = String::new();
    let mut end = 0;
    for range in ranges {
        if range.start > end || shown.is_empty() {
            shown.extend([&text[end..range.start], MASK]);
        }
        end = end.max(range.end);
    }
    shown + &text[end..]
}

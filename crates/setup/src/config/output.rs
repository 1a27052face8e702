//! What is shown of a configuration: its errors, and the whole of it. Neither has its secrets.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::Document;
use super::files::shifted;
use super::secrets::{MASK, Secrets, is_header_name, keys_on_line, masked, words};
use super::variables::{Expansion, Variable, escape_variables};
use crate::{ConfigError, Problem};

/// A message may quote a part of a secret. Shorter words than this are too common to hide.
const SECRET_WORD_BYTES_MIN: usize = 4;
/// A shorter secret is hidden only in a message about the value that has it.
const SECRET_BYTES_MIN: usize = 6;

/// Hides one configuration's secrets in messages.
#[derive(Default)]
pub struct Redactor(BTreeSet<String>);

impl Document<'_> {
    /// Says where `problem` is, and quotes its line.
    pub fn error(&self, problem: Problem) -> ConfigError {
        let secrets = self.secrets();
        let Some(span) = problem.span else {
            let message = Redactor::new(&secrets, "").hide(&problem.message);
            return ConfigError::about(&self.files.at(0).path, message);
        };
        let file = self.files.at(span.start);
        let span_in_file = span.start - file.start..span.end - file.start;

        let mut value = file.text.get(span_in_file.clone()).unwrap_or_default().to_owned();
        let expansions = Vec::from_iter(self.expansions.range(span).map(|(_, it)| it));
        value.extend(expansions.iter().map(|expansion| expansion.text.as_str()));
        let variables = expansions.iter().flat_map(|expansion| &expansion.variables);
        let mut message =
            Redactor::new(&secrets, &value).hide_and_name(&problem.message, variables);
        if let Some(advice) = expansions.into_iter().find_map(advice) {
            message = format!("{message}; {advice}");
        }

        let may_quote = |line: Range<usize>| {
            let text = &file.text[line.clone()];
            // Until the file has been read, it is not known which table a header is in.
            let is_unknown_header = !self.is_complete && keys_on_line(text).any(is_header_name);
            !is_unknown_header && !secrets.may_be_on_line(text, shifted(line, file.start))
        };
        Problem { span: Some(span_in_file), message }.in_file(&file.path, file.text, may_quote)
    }

    /// For messages that are made once the document is gone.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(&self.secrets(), "")
    }

    /// The configuration as one TOML file, with its secrets hidden.
    pub fn to_toml(&self) -> String {
        shown_table(&self.table, &self.secrets()).to_string()
    }

    fn secrets(&self) -> Secrets<'_> {
        Secrets::find(&self.table, &self.expansions, self.options.is_credential)
    }
}

impl Redactor {
    /// For a message about `value`.
    fn new(secrets: &Secrets<'_>, value: &str) -> Redactor {
        let mut hidden = BTreeSet::new();
        for secret in secrets.texts() {
            if value.contains(&secret) {
                let long_words = words(&secret).filter(|word| word.len() >= SECRET_WORD_BYTES_MIN);
                hidden.extend(long_words.map(str::to_owned));
                hidden.insert(secret);
            } else if secret.len() >= SECRET_BYTES_MIN {
                hidden.insert(secret);
            }
        }
        Redactor(hidden)
    }

    /// `message` with a mask for each secret.
    pub fn hide(&self, message: &str) -> String {
        masked(message, self.0.iter().flat_map(|secret| occurrences(message, secret)).collect())
    }

    /// Also puts `${NAME}` in place of each variable's value, since any of them may be a secret.
    fn hide_and_name<'a>(
        &self,
        message: &str,
        variables: impl Iterator<Item = &'a Variable>,
    ) -> String {
        let mut quoted = Vec::new();
        for Variable { name, value } in variables {
            quoted.extend(occurrences(message, value).into_iter().map(|range| (range, name)));
        }
        quoted.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        let mut shown = String::new();
        let mut end = 0;
        for (range, name) in quoted {
            if range.start >= end {
                shown += &format!("{}${{{name}}}", self.hide(&message[end..range.start]));
            }
            end = end.max(range.end);
        }
        shown + &self.hide(&message[end..])
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// Where a message has `value`: as it is or escaped, and in any letter case. A short value counts
/// only as a word of its own, or an `a` would hide every such letter.
fn occurrences(message: &str, value: &str) -> Vec<Range<usize>> {
    let message = message.to_ascii_lowercase();
    let plain = value.trim().to_ascii_lowercase();
    if plain.is_empty() {
        return Vec::new();
    }
    let quoted = format!("{plain:?}");
    let is_in_word = |c: char| c.is_alphanumeric() || c == '.';
    let mut found = Vec::new();
    for spelling in BTreeSet::from([plain.as_str(), &quoted[1..quoted.len() - 1]]) {
        for (start, _) in message.match_indices(spelling) {
            let end = start + spelling.len();
            let stands_alone =
                !message[..start].ends_with(is_in_word) && !message[end..].starts_with(is_in_word);
            if stands_alone || spelling.len() >= SECRET_WORD_BYTES_MIN {
                found.push(start..end);
            }
        }
    }
    found
}

fn advice(expansion: &Expansion) -> Option<String> {
    match &expansion.variables[..] {
        [Variable { name, value }]
            if !expansion.is_list && *value == expansion.text && value.contains(',') =>
        {
            Some(format!("if {name} is a list, write \"${{{name}[@]}}\""))
        }
        _ => expansion.advice_on_ignored_name(),
    }
}

fn shown_table(table: &DeTable<'_>, secrets: &Secrets<'_>) -> toml::Table {
    let mut shown = toml::Table::new();
    for (key, value) in table {
        let mut name = shown_text(key.get_ref(), key.span().start, secrets);
        // Two keys may differ only in what is hidden.
        while shown.contains_key(&name) {
            name.push('*');
        }
        shown.insert(name, shown_value(value, secrets));
    }
    shown
}

fn shown_value(value: &Spanned<DeValue<'_>>, secrets: &Secrets<'_>) -> toml::Value {
    let offset = value.span().start;
    match value.get_ref() {
        DeValue::Table(table) => shown_table(table, secrets).into(),
        DeValue::Array(items) => {
            toml::Value::Array(items.iter().map(|item| shown_value(item, secrets)).collect())
        }
        _ if secrets.is_secret_at(offset) => MASK.into(),
        DeValue::String(text) => shown_text(text, offset, secrets).into(),
        _ => {
            let scalar = toml::de::ValueDeserializer::from(value.clone());
            serde::Deserialize::deserialize(scalar).unwrap_or_else(|_| MASK.into())
        }
    }
}

fn shown_text(text: &str, offset: usize, secrets: &Secrets<'_>) -> String {
    escape_variables(&secrets.hide_in_value(text, offset)).into_owned()
}

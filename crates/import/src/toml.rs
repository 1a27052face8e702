//! Writes TOML with comments. All of the user's text passes through here, so that it stays text.

use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use crate::report::printable;

const COMMENT_WIDTH: usize = 98;

/// A value, already written out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Toml(String);

/// Keys and their values, in order. A key may be dotted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Table(Vec<(String, Toml)>);

/// The file so far.
#[derive(Debug, Default)]
pub(crate) struct Document(pub(crate) String);

impl Toml {
    pub(crate) fn list<T: Into<Toml>>(items: impl IntoIterator<Item = T>) -> Toml {
        let items: Vec<_> = items.into_iter().map(|item| item.into().0).collect();
        Toml(format!("[{}]", items.join(", ")))
    }

    pub(crate) fn is_error_status(&self) -> bool {
        self.0.starts_with(['4', '5'])
    }

    /// A list of one is written without brackets.
    pub(crate) fn one_or_list<T: Into<Toml>>(items: impl IntoIterator<Item = T>) -> Toml {
        let mut items: Vec<Toml> = items.into_iter().map(Into::into).collect();
        if items.len() == 1 { items.remove(0) } else { Toml::list(items) }
    }
}

impl From<&str> for Toml {
    fn from(text: &str) -> Toml {
        let text = forestall_setup::config::escape_variables(text);
        let builder = TomlStringBuilder::new(&text);
        let string = builder.as_basic_pretty().or_else(|| builder.as_literal());
        Toml(string.unwrap_or_else(|| builder.as_basic()).to_toml_value())
    }
}

impl From<String> for Toml {
    fn from(text: String) -> Toml {
        text.as_str().into()
    }
}

impl From<bool> for Toml {
    fn from(switch: bool) -> Toml {
        Toml(switch.to_string())
    }
}

impl From<u64> for Toml {
    fn from(number: u64) -> Toml {
        Toml(number.to_string())
    }
}

impl From<Table> for Toml {
    fn from(table: Table) -> Toml {
        Toml(format!("{{ {} }}", table.lines().collect::<Vec<_>>().join(", ")))
    }
}

impl Table {
    pub(crate) fn of(key: &str, value: impl Into<Toml>) -> Table {
        Table(vec![(key.to_owned(), value.into())])
    }

    /// `key` is written as it is. Use [`subkey`] for the user's text.
    pub(crate) fn set(&mut self, key: &str, value: impl Into<Toml>) {
        match self.0.iter_mut().find(|(other, _)| other == key) {
            Some(entry) => entry.1 = value.into(),
            None => self.0.push((key.to_owned(), value.into())),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Toml> {
        self.0.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0.retain(|(other, _)| other != key);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn entries(&self) -> &[(String, Toml)] {
        &self.0
    }

    /// Whether any value has this text.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|(_, value)| value.0.contains(text))
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| format!("{key} = {}", value.0))
    }
}

/// `table.name`, with `name` in quotes if it needs them.
pub(crate) fn subkey(table: &str, name: &str) -> String {
    format!("{table}.{}", forestall_setup::config::escape_variables(name).as_ref().to_toml_key())
}

impl Document {
    pub(crate) fn blank_line(&mut self) {
        self.0.push('\n');
    }

    /// Wraps the text, and indents its later lines.
    pub(crate) fn comment(&mut self, text: &str) {
        let mut line = String::from("#");
        for word in printable(text).split(' ') {
            if line.len() + word.len() > COMMENT_WIDTH && line.len() > 3 {
                self.line(&line);
                line = "#  ".to_owned();
            }
            line.extend([" ", word]);
        }
        self.line(line.trim_end());
    }

    pub(crate) fn comments(&mut self, texts: &[String]) {
        for text in texts {
            self.comment(text);
        }
    }

    pub(crate) fn keys(&mut self, table: &Table) {
        for line in table.lines() {
            self.line(&line);
        }
    }

    /// `header` has its brackets.
    pub(crate) fn table(&mut self, header: &str, table: &Table) {
        self.line(header);
        self.keys(table);
    }

    pub(crate) fn commented_table(&mut self, header: &str, table: &Table) {
        self.line(&format!("# {header}"));
        for line in table.lines() {
            self.line(&format!("# {}", printable(&line)));
        }
    }

    fn line(&mut self, text: &str) {
        self.0.extend([text, "\n"]);
    }
}

//! Text with placeholders: what a word with nginx's variables comes to.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What `check` refuses in a path, or would read as a placeholder.
const NOT_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'{').add(b'}').add(b'"');

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Value(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    /// Without its braces.
    Placeholder(String),
}

impl Value {
    pub(crate) fn text(text: &str) -> Value {
        Value::default().then_text(text)
    }

    pub(crate) fn placeholder(name: impl Into<String>) -> Value {
        Value(vec![Part::Placeholder(name.into())])
    }

    pub(crate) fn then_text(mut self, text: &str) -> Value {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Part::Text(last)) => last.push_str(text),
            _ => self.0.push(Part::Text(text.to_owned())),
        }
        self
    }

    pub(crate) fn then(mut self, other: &Value) -> Value {
        for part in &other.0 {
            match part {
                Part::Text(text) => self = self.then_text(text),
                placeholder => self.0.push(placeholder.clone()),
            }
        }
        self
    }

    /// Its text, if it is the same for every request.
    pub(crate) fn constant(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The placeholder's name, if it is nothing else.
    pub(crate) fn as_placeholder(&self) -> Option<&str> {
        if let [Part::Placeholder(name)] = &self.0[..] { Some(name) } else { None }
    }

    pub(crate) fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Placeholder(name) => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// Whether it has the request's query in it.
    pub(crate) fn has_query(&self) -> bool {
        self.placeholders().any(|name| matches!(name, "query" | "args" | "target"))
    }

    /// `false` if its own text shows that it never comes to `other`.
    pub(crate) fn may_equal(&self, other: &str) -> bool {
        self.0.iter().all(|part| match part {
            Part::Text(text) => other.contains(text),
            Part::Placeholder(_) => true,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.0.iter().map(|(Part::Text(text) | Part::Placeholder(text))| text.len()).sum()
    }

    /// The text before its first placeholder.
    pub(crate) fn start(&self) -> &str {
        if let Some(Part::Text(text)) = self.0.first() { text } else { "" }
    }

    /// `bytes` are part of [`Self::start`].
    pub(crate) fn skip(&self, bytes: usize) -> Value {
        let later = &self.0[usize::from(!self.start().is_empty())..];
        Value::text(&self.start()[bytes..]).then(&Value(later.to_vec()))
    }

    /// What comes before its first `?`, and what follows that.
    pub(crate) fn split_query(&self) -> (Value, Option<Value>) {
        for (index, part) in self.0.iter().enumerate() {
            if let Part::Text(text) = part
                && let Some((before, after)) = text.split_once('?')
            {
                let path = Value(self.0[..index].to_vec()).then_text(before);
                let query = Value::text(after).then(&Value(self.0[index + 1..].to_vec()));
                return (path, Some(query));
            }
        }
        (self.clone(), None)
    }

    /// A template in which no text can be read as a placeholder.
    pub(crate) fn template(&self) -> Result<String, String> {
        let mut template = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => template += &escape_braces(text),
                Part::Placeholder(_) if template.ends_with('{') => {
                    return Err("a variable cannot follow a `{`".to_owned());
                }
                Part::Placeholder(name) => template.extend(["{", name, "}"]),
            }
        }
        Ok(template)
    }

    pub(crate) fn header_template(&self) -> Result<String, String> {
        let template = self.template()?;
        if template.contains(|it: char| it.is_ascii_control() && it != '\t') {
            return Err("a header cannot hold a line break or a control character".to_owned());
        }
        Ok(template)
    }

    /// A template for a path on the site, and perhaps a query.
    pub(crate) fn target_template(&self) -> Result<String, String> {
        if self.placeholders().any(|name| name == "request_id") {
            return Err("`$request_id` cannot be in a path, which the cache keys on".to_owned());
        }
        let mut template = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => template.extend(utf8_percent_encode(text, NOT_IN_TARGET)),
                Part::Placeholder(name) => template.extend(["{", name, "}"]),
            }
        }
        while template.starts_with("//") {
            template.remove(0);
        }
        let path = template.split(['?', '{']).next().unwrap_or_default();
        let is_path = template.starts_with(['/', '{']) && !template.starts_with("{scheme}");
        if !is_path || path.split('/').any(|segment| segment == "..") {
            return Err(format!(
                "`{template}` is not a path that starts with a slash and has no `..`"
            ));
        }
        Ok(template)
    }
}

/// Writes `{name}` as `{{name}}`. Other braces, as in JSON, are text already.
fn escape_braces(text: &str) -> String {
    let mut pieces = text.split('{');
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}') {
            Some((name, after)) if is_placeholder_name(name) => {
                escaped.extend(["{{", name, "}}", after]);
            }
            _ => escaped.extend(["{", piece]),
        }
    }
    escaped
}

fn is_placeholder_name(text: &str) -> bool {
    let (name, others) = match text.split_once('.') {
        Some(("header" | "query" | "cookie", name)) => (name, "_-.[]"),
        _ => (text, "_"),
    };
    !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
}

//! Splits an edge's log format, such as `{status} {request_id} {target}`, into its fields. The edge
//! writes lines by it, and this crate reads them.

/// A format's literal text and its fields.
#[derive(Debug, Default)]
pub struct FormatText {
    /// Each field's name, after the text that comes before it.
    pub fields: Vec<(String, String)>,
    /// The text after the last field.
    pub end: String,
    /// The format begins with `{"`.
    pub is_json: bool,
}

impl FormatText {
    /// Braces around anything but a name are literal, and so is nginx's `${name}`. `{{name}}` stands
    /// for `{name}`. JSON may be written on several lines, which are joined.
    pub fn new(format: &str) -> FormatText {
        let format = format.trim();
        let is_json = format.strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"'));
        let format =
            if is_json { format.lines().map(str::trim).collect() } else { format.to_owned() };
        let mut fields = Vec::new();
        let mut literal = String::new();
        let mut rest = format.as_str();
        while let Some((before, after_brace)) = rest.split_once('{') {
            literal.push_str(before);
            let escaped = after_brace.strip_prefix('{').and_then(|it| it.split_once("}}"));
            if let Some((name, after)) = escaped.filter(|(name, _)| is_name(name)) {
                literal.extend(["{", name, "}"]);
                rest = after;
            } else if let Some((name, after)) = after_brace.split_once('}')
                && is_name(name)
                && !before.ends_with('$')
            {
                fields.push((std::mem::take(&mut literal), name.to_owned()));
                rest = after;
            } else {
                literal.push('{');
                rest = after_brace;
            }
        }
        FormatText { fields, end: literal + rest, is_json }
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.[]".contains(it))
}

//! Text with `{placeholders}` for parts of a request: a URL, a header's value or a CGI parameter.
//!
//! Each value is encoded for the place where it lands. Being wrong here lets a client add a query
//! parameter or a `..` to a rewrite, or send a redirect to another host.

use forestall_policy::key::parameter_name;
use forestall_site::{ENCODED_SLASH, IN_PATH, RequestPath, push_encoded};
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::field::Field;
use super::interpretations::may_have_dot_dot;
use super::placeholder::{Inputs, Placeholder, Scope, Value, ValueKind};
use crate::message::Target;

/// The bytes to percent-encode in text that must stay one label, segment or parameter.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_QUERY: &AsciiSet = &RESERVED.remove(b'/');

#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// As the operator wrote it.
    pub(crate) text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(String),
    Placeholder(Placeholder),
}

/// A request's values would lead a rewrite out of its folder, or make no path at all.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("this request cannot be rewritten, since its new path would have `..` or a NUL")]
pub(crate) struct BadRewrite;

/// Where in a URL the next text would land.
#[derive(PartialEq, Eq)]
enum Position {
    Start,
    Authority,
    Path,
    Query,
}

impl Template {
    /// Braces around anything but a name, as in JSON, are literal. `{{name}}` stands for `{name}`.
    pub(crate) fn new(text: &str, scope: Scope<'_>) -> Result<Template, String> {
        check_header_value(text)?;
        Template::with_line_breaks(text, scope)
    }

    /// The same for text that is not sent in a header.
    pub(crate) fn with_line_breaks(text: &str, scope: Scope<'_>) -> Result<Template, String> {
        Template::parse(text, |name| Placeholder::new(name, scope).map(Some))
    }

    /// Like [`Self::new`], but a name that is not known stays as it is, as in a `Link-Template` header.
    pub(crate) fn lenient(text: &str, scope: Scope<'_>) -> Result<Template, String> {
        check_header_value(text)?;
        Template::parse(text, |name| Ok(Placeholder::new(name, scope).ok()))
    }

    fn parse(
        text: &str,
        placeholder: impl Fn(&str) -> Result<Option<Placeholder>, String>,
    ) -> Result<Template, String> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        while let Some((before, after_brace)) = rest.split_once('{') {
            literal.push_str(before);
            let escaped = after_brace.strip_prefix('{').and_then(|it| it.split_once("}}"));
            if let Some((name, after)) = escaped.filter(|(name, _)| is_name(name)) {
                literal.extend(["{", name, "}"]);
                rest = after;
            } else if let Some((name, after)) = after_brace.split_once('}')
                && is_name(name)
                && let Some(placeholder) = placeholder(name)?
            {
                parts.extend([Part::Literal(literal), Part::Placeholder(placeholder)]);
                literal = String::new();
                rest = after;
            } else {
                literal.push('{');
                rest = after_brace;
            }
        }
        parts.push(Part::Literal(literal + rest));
        parts.retain(|part| !matches!(part, Part::Literal(text) if text.is_empty()));
        Ok(Template { text: text.to_owned(), parts })
    }

    /// A header's value. Parts of the path are percent-encoded.
    pub(crate) fn render(&self, inputs: &Inputs<'_>) -> Vec<u8> {
        self.fill(inputs, |output, value| match value.kind {
            ValueKind::Path => push_path(output, &value.text, IN_PATH),
            _ => output.extend_from_slice(&value.text),
        })
    }

    /// A CGI parameter's value. Parts of the path are decoded, but no value adds a line break or a NUL.
    pub(crate) fn render_decoded(&self, inputs: &Inputs<'_>) -> Vec<u8> {
        self.fill(inputs, |output, value| {
            let is_path = value.kind == ValueKind::Path;
            output.extend(value.text.iter().map(|&byte| match byte {
                ENCODED_SLASH if is_path => b'/',
                0 | b'\r' | b'\n' => b' ',
                other => other,
            }));
        })
    }

    /// A URL, or a path and a query.
    pub(crate) fn render_url(&self, inputs: &Inputs<'_>) -> Vec<u8> {
        let may_have_host = !self.text.starts_with('/') || self.text.starts_with("//");
        let mut url = self.fill(inputs, |url, value| push_to_url(url, &value, may_have_host));
        // A browser would take what follows two slashes for a host.
        while url.starts_with(b"//") && !self.text.starts_with("//") {
            url.remove(0);
        }
        if self.ends_in_args() && inputs.info.request.target.query().is_none_or(str::is_empty) {
            url.pop_if(|last| matches!(last, b'?' | b'&'));
        }
        url
    }

    /// The target of a rewrite. The request's query follows the template's own, without the
    /// parameters that this sets, unless the template places it or ends in `?`.
    pub(crate) fn render_target(&self, inputs: &Inputs<'_>) -> Result<Target, BadRewrite> {
        let mut url = self.render_url(&inputs.for_key());
        if self.text.ends_with('?') {
            url.pop();
        } else if let Some(query) = inputs.info.request.target.query()
            && !self.places_query()
        {
            append_query(&mut url, query);
        }
        let target = Target::from_bytes(&url);
        if target.normal_path().is_err() || may_have_dot_dot(target.path()) {
            return Err(BadRewrite);
        }
        Ok(target)
    }

    /// The decoded path of a file, in which `{path}` stands for `path`.
    pub(crate) fn render_file(
        &self,
        inputs: &Inputs<'_>,
        path: &[u8],
    ) -> Option<RequestPath<'static>> {
        let mut url = Vec::new();
        let routed = inputs.info.request.target.decoded_path().ok()?;
        for part in &self.parts {
            match part {
                Part::Literal(literal) => url.extend_from_slice(literal.as_bytes()),
                Part::Placeholder(Placeholder::Field(Field::Path)) => {
                    push_path(&mut url, path, IN_PATH);
                }
                Part::Placeholder(other) => {
                    push_to_url(&mut url, &other.value(inputs, &routed), false)
                }
            }
        }
        let target = Target::from_bytes(&url);
        if target.path().split('/').any(|segment| segment == "..") {
            return None;
        }
        Some(target.normal_path().ok()?.to_owned())
    }

    fn fill(&self, inputs: &Inputs<'_>, push: impl Fn(&mut Vec<u8>, Value<'_>)) -> Vec<u8> {
        // The target of `OPTIONS *` has no path.
        let path = inputs.info.request.target.decoded_path().unwrap_or(b"/".into());
        let mut output = Vec::with_capacity(64);
        for part in &self.parts {
            match part {
                Part::Literal(literal) => output.extend_from_slice(literal.as_bytes()),
                Part::Placeholder(placeholder) => {
                    push(&mut output, placeholder.value(inputs, &path))
                }
            }
        }
        output
    }

    /// Its text, if it has no placeholder.
    pub(crate) fn constant(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Literal(_) => None,
        })
    }

    fn places_query(&self) -> bool {
        self.placeholders().any(|placeholder| {
            matches!(
                placeholder,
                Placeholder::Query | Placeholder::Field(Field::QueryString | Field::Target)
            )
        })
    }

    fn ends_in_args(&self) -> bool {
        matches!(self.parts.last(), Some(Part::Placeholder(Placeholder::Field(Field::QueryString))))
    }

    /// Whether its path ends in a placeholder and lacks `text`, which is in lower case. A path that
    /// it makes then has that text only if the client has put it there.
    pub(crate) fn leaves_to_client(&self, text: &[u8]) -> bool {
        let path = self.text.split('?').next().unwrap_or_default();
        let own: Vec<_> = percent_decode_str(path).map(|byte| byte.to_ascii_lowercase()).collect();
        path.ends_with('}') && memchr::memmem::find(&own, text).is_none()
    }

    /// Whether it has `{client}`.
    pub(crate) fn has_client_address(&self) -> bool {
        self.placeholders().any(|placeholder| matches!(placeholder, Placeholder::Client))
    }

    /// Whether it has `{request_id}`.
    pub(crate) fn has_request_id(&self) -> bool {
        self.placeholders().any(|placeholder| matches!(placeholder, Placeholder::RequestId))
    }

    /// Whether it has `{user}` or `{subject}`.
    pub(crate) fn has_identity(&self) -> bool {
        self.placeholders().any(|it| matches!(it, Placeholder::User | Placeholder::Subject))
    }

    /// The request headers that its value depends on.
    pub(crate) fn headers(&self) -> impl Iterator<Item = HeaderName> {
        self.placeholders().filter_map(|placeholder| placeholder.field()?.header())
    }

    /// The decoded path of a redirect's target, unless it depends on the request.
    pub(crate) fn fixed_path(&self) -> Option<Vec<u8>> {
        let url = self.text.replace("{query}", "");
        let url = url.split(['?', '#']).next().unwrap_or_default();
        let path = match url.split_once("://") {
            Some((_, rest)) if rest.contains("{path}") || rest.contains("{target}") => return None,
            Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
            None => url,
        };
        if path.contains('{') {
            return None;
        }
        RequestPath::parse(path).ok().map(|path| path.as_bytes().to_vec())
    }
}

/// Whether `text` may stand between braces: a word, or the name of a header, parameter or cookie.
fn is_name(text: &str) -> bool {
    let (name, others) = match text.split_once('.') {
        Some(("header" | "query" | "cookie", name)) => (name, "_-.[]"),
        _ => (text, "_"),
    };
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn push_to_url(url: &mut Vec<u8>, value: &Value<'_>, may_have_host: bool) {
    let text = &*value.text;
    let encode = |url: &mut Vec<u8>, text: &[u8], set| {
        url.extend(percent_encode(text, set).flat_map(str::bytes));
    };
    let position = position_after(url, may_have_host);
    // In `https://{name}.example`, a value is a label. In `https://example{rest}`, it must not be.
    let is_label = position == Position::Authority
        && (url.ends_with(b"//") || url.ends_with(b".") && !text.starts_with(b"/"));
    let is_whole_url = value.kind == ValueKind::WholeUrl;
    if matches!(position, Position::Start | Position::Authority)
        && !(value.kind == ValueKind::Safe || is_label || is_whole_url)
        && !text.is_empty()
        && !(text.starts_with(b"/") && value.kind != ValueKind::Text)
    {
        url.push(b'/');
    }
    match (value.kind, position) {
        (ValueKind::Safe, _) | (ValueKind::Query, Position::Query) => url.extend_from_slice(text),
        (_, _) if is_label => encode(url, text, RESERVED),
        (ValueKind::Path, Position::Query) => push_path(url, text, IN_QUERY),
        (ValueKind::Path, _) => push_path(url, text, IN_PATH),
        (ValueKind::WholeUrl | ValueKind::Url | ValueKind::Text, Position::Query) => {
            encode(url, text, IN_QUERY)
        }
        // Browsers read a backslash as a slash.
        (ValueKind::WholeUrl | ValueKind::Url, _) => {
            let (path, query) = text.split_at(memchr::memchr(b'?', text).unwrap_or(text.len()));
            url.extend(path.split(|&byte| byte == b'\\').collect::<Vec<_>>().join(&b"%5C"[..]));
            url.extend_from_slice(query);
        }
        (ValueKind::Query, _) => encode(url, &value.decoded_query(), RESERVED),
        (ValueKind::Text, _) => encode(url, text, RESERVED),
    }
}

fn position_after(url: &[u8], may_have_host: bool) -> Position {
    if url.is_empty() {
        return Position::Start;
    }
    if url.iter().any(|byte| matches!(byte, b'?' | b'#')) {
        return Position::Query;
    }
    match memchr::memmem::find(url, b"//") {
        Some(start) if may_have_host && !url[start + 2..].contains(&b'/') => {
            let follows_scheme = url[..start].ends_with(b":") && !url[..start].contains(&b'/');
            if start == 0 || follows_scheme { Position::Authority } else { Position::Path }
        }
        _ => Position::Path,
    }
}

fn push_path(output: &mut Vec<u8>, decoded: &[u8], set: &'static AsciiSet) {
    let mut encoded = String::new();
    push_encoded(&mut encoded, decoded, set);
    output.extend_from_slice(encoded.as_bytes());
}

/// A decoded path as CGI has it, where `%2F` is a slash too.
pub(crate) fn with_plain_slashes(path: &[u8]) -> impl Iterator<Item = u8> {
    path.iter().map(|&byte| if byte == ENCODED_SLASH { b'/' } else { byte })
}

/// Appends the parameters of `query` whose names the query of `url` does not have.
fn append_query(url: &mut Vec<u8>, query: &str) {
    let Some(start) = memchr::memchr(b'?', url) else {
        url.push(b'?');
        return url.extend_from_slice(query.as_bytes());
    };
    let own = String::from_utf8_lossy(&url[start + 1..]).into_owned();
    let own_names: Vec<_> = own.split('&').map(parameter_name).collect();
    for parameter in query.split('&') {
        if !parameter.is_empty() && !own_names.contains(&parameter_name(parameter)) {
            url.push(b'&');
            url.extend_from_slice(parameter.as_bytes());
        }
    }
}

/// Refuses configured text that could not be sent in a header.
pub(crate) fn check_header_value(text: &str) -> Result<(), String> {
    match HeaderValue::from_bytes(text.as_bytes()) {
        Ok(_) => Ok(()),
        Err(_) => Err("a header cannot hold a line break or a control character".to_owned()),
    }
}

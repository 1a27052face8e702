//! Text with `{placeholders}` for parts of a request: a redirect's target, or a header's value.

use forestall_site::RequestPath;
use http::HeaderValue;

use super::Parameter;
use crate::connection::Client;
use crate::inbound::Inbound;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(crate) text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Client,
    Scheme,
    Host,
    Path,
    Query,
    /// What a final `*` matches: all after so many segments.
    Rest(usize),
    Parameter(Parameter),
}

impl Template {
    /// Braces around anything but a word, as in JSON, stand for themselves.
    pub(crate) fn new(text: &str, route_path: &str) -> Result<Template, String> {
        Template::literal(text)?;
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let is_word = |word: &str| {
                !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            parts.push(Part::Text(before.to_owned()));
            let (part, after) = match after.split_once('}').filter(|(word, _)| is_word(word)) {
                Some((word, after)) => (Part::named(word, route_path)?, after),
                None => (Part::Text("{".to_owned()), after),
            };
            parts.push(part);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Template { text: text.to_owned(), parts })
    }

    /// The text as a header's value, braces and all.
    pub(crate) fn literal(text: &str) -> Result<HeaderValue, String> {
        let why = "a header cannot hold a line break or a control character";
        HeaderValue::from_bytes(text.as_bytes()).map_err(|_| why.to_owned())
    }

    pub(crate) fn names_the_client(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Client))
    }

    /// The decoded path of a redirect's target, unless it depends on the request.
    pub(crate) fn fixed_path(&self) -> Option<Vec<u8>> {
        let url = self.text.replace("{query}", "");
        let url = url.split(['?', '#']).next().unwrap_or_default();
        let path = match url.split_once("://") {
            Some((_, rest)) if rest.contains("{path}") => return None,
            Some((_, rest)) => rest.find('/').map_or("/", |at| &rest[at..]),
            None => url,
        };
        if path.contains('{') {
            return None;
        }
        RequestPath::parse(path).ok().map(|path| path.as_bytes().to_vec())
    }

    /// `None` if it comes to nothing.
    pub(crate) fn header(&self, client: &Client, request: &Inbound) -> Option<HeaderValue> {
        let path = || RequestPath::parse(request.target.path()).map_or("/".into(), |p| spell(&p));
        let mut text = Vec::new();
        for part in &self.parts {
            let mut add = |bytes: &[u8]| text.extend_from_slice(bytes);
            match part {
                Part::Text(literal) => add(literal.as_bytes()),
                Part::Client => add(client.address_text.as_bytes()),
                Part::Scheme => add(client.scheme().as_bytes()),
                Part::Host => add(request.authority.as_bytes()),
                Part::Path => add(path().as_bytes()),
                Part::Query => {
                    add(&request.target.as_str().as_bytes()[request.target.path().len()..])
                }
                Part::Rest(skipped) => add(after_segments(&path(), *skipped).as_bytes()),
                Part::Parameter(which) => add(which.capture(path().as_bytes()).unwrap_or_default()),
            }
        }
        HeaderValue::try_from(text).ok().filter(|value| !value.is_empty())
    }
}

impl Part {
    fn named(word: &str, route_path: &str) -> Result<Part, String> {
        if let Some((_, own)) =
            Parameter::all(route_path).into_iter().find(|(name, _)| name == word)
        {
            return Ok(Part::Parameter(own));
        }
        let segments: Vec<_> = route_path.split('/').filter(|text| !text.is_empty()).collect();
        Ok(match (word, segments.split_last()) {
            ("client", _) => Part::Client,
            ("scheme", _) => Part::Scheme,
            ("host", _) => Part::Host,
            ("path", _) => Part::Path,
            ("query", _) => Part::Query,
            ("rest", Some((&("*" | "**"), before))) => Part::Rest(before.len()),
            ("rest", _) => return Err("{rest} is for a route whose path ends in /*".to_owned()),
            _ => {
                return Err(format!(
                    "{{{word}}} is not known; write {{client}}, {{scheme}}, {{host}}, {{path}}, \
                     {{query}}, {{rest}}, or a parameter of the route's path"
                ));
            }
        })
    }
}

/// A normalised path as a URL has it. It begins with exactly one slash, so it can name no host.
pub(super) fn spell(path: &RequestPath<'_>) -> String {
    // A segment keeps an encoded slash as a NUL.
    path.with_other_slash().redirect(None).replace("%00", "%2F")
}

/// What follows the first `count` segments of a spelt path, without a leading slash.
pub(super) fn after_segments(path: &str, count: usize) -> &str {
    path.splitn(count + 2, '/').nth(count + 1).unwrap_or_default()
}

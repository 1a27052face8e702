//! Text with `{placeholders}` for parts of a request: a redirect's target, or a header's value.

use std::cell::LazyCell;

use forestall_site::RequestPath;
use http::HeaderValue;

use super::path::{segments, skip_segments};
use super::pattern::{Parameter, is_parameter_name};
use crate::message::Request;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// As the operator wrote it.
    pub(crate) text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(String),
    ClientAddress,
    Scheme,
    Host,
    Path,
    /// With its `?`.
    Query,
    /// What a final `*` matches: all that follows this many segments.
    Rest(usize),
    Parameter(Parameter),
}

impl Template {
    /// Braces around anything but a name, as in JSON, are literal.
    pub(crate) fn new(text: &str, route_path: &str) -> Result<Template, String> {
        check_header_value(text)?;
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after_brace)) = rest.split_once('{') {
            parts.push(Part::Literal(before.to_owned()));
            if let Some((name, after)) = after_brace.split_once('}')
                && is_parameter_name(name.as_bytes())
            {
                parts.push(Part::placeholder(name, route_path)?);
                rest = after;
            } else {
                parts.push(Part::Literal("{".to_owned()));
                rest = after_brace;
            }
        }
        parts.push(Part::Literal(rest.to_owned()));
        Ok(Template { text: text.to_owned(), parts })
    }

    /// The text for one request, or `None` if that is empty.
    pub(crate) fn render(&self, request: &Request, client_address: &str) -> Option<Vec<u8>> {
        let target = &request.target;
        // The target of `OPTIONS *` has no path.
        let path = target.normal_path().unwrap_or(RequestPath::from_parts(b"", true));
        let encoded_path = LazyCell::new(|| path.encode());
        let mut text = Vec::new();
        for part in &self.parts {
            let rest;
            text.extend_from_slice(match part {
                Part::Literal(literal) => literal.as_bytes(),
                Part::ClientAddress => client_address.as_bytes(),
                Part::Scheme => request.scheme().as_bytes(),
                Part::Host => request.authority.as_bytes(),
                Part::Path => encoded_path.as_bytes(),
                Part::Query => &target.as_str().as_bytes()[target.path().len()..],
                Part::Rest(count) => {
                    rest = skip_segments(&path, *count).encode();
                    &rest.as_bytes()[1..]
                }
                Part::Parameter(parameter) => {
                    parameter.capture(encoded_path.as_bytes()).unwrap_or_default()
                }
            });
        }
        if text.is_empty() { None } else { Some(text) }
    }

    /// Whether it has `{client}`.
    pub(super) fn has_client_address(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::ClientAddress))
    }

    /// The decoded path of a redirect's target, unless it depends on the request.
    pub(crate) fn fixed_path(&self) -> Option<Vec<u8>> {
        let url = self.text.replace("{query}", "");
        let url = url.split(['?', '#']).next().unwrap_or_default();
        let path = match url.split_once("://") {
            Some((_, rest)) if rest.contains("{path}") => return None,
            Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
            None => url,
        };
        if path.contains('{') {
            return None;
        }
        RequestPath::parse(path).ok().map(|path| path.as_bytes().to_vec())
    }
}

impl Part {
    /// A parameter of the route's path hides a built-in placeholder of the same name.
    fn placeholder(name: &str, route_path: &str) -> Result<Part, String> {
        let parameters = Parameter::all(route_path);
        if let Some(&(_, parameter)) = parameters.iter().find(|(other, _)| other == name) {
            return Ok(Part::Parameter(parameter));
        }
        match name {
            "client" => Ok(Part::ClientAddress),
            "scheme" => Ok(Part::Scheme),
            "host" => Ok(Part::Host),
            "path" => Ok(Part::Path),
            "query" => Ok(Part::Query),
            "rest" => {
                let mut segments = segments(route_path.as_bytes());
                match segments.next_back() {
                    Some(b"*" | b"**") => Ok(Part::Rest(segments.count())),
                    _ => Err("{rest} is for a route whose path ends in /*".to_owned()),
                }
            }
            _ => Err(format!(
                "{{{name}}} is not known; write {{client}}, {{scheme}}, {{host}}, {{path}}, \
                 {{query}}, {{rest}}, or a parameter of the route's path"
            )),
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

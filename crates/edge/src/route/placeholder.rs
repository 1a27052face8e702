//! The `{placeholders}` of a template, and their values in one request.

use std::borrow::Cow;
use std::sync::Arc;

use forestall_policy::Time;
use regex::bytes::Regex;

use super::condition::Condition;
use super::field::{Field, RequestInfo, decode_value};
use super::path::{script_splits, segments};
use super::path_matcher::PathMatcher;
use super::pattern::Parameter;
use crate::message::{Outcome, RequestId, without_port};

/// What a route's placeholders can refer to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope<'a> {
    /// The route's `path` or `path_regex`, as it was written.
    pub(crate) path_text: &'a str,
    pub(crate) path: &'a PathMatcher,
    pub(crate) conditions: &'a [Condition],
}

/// What placeholders are filled from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inputs<'a> {
    pub(crate) info: RequestInfo<'a>,
    pub(crate) now: Time,
    /// There is one once there is a response.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) request_id: Option<&'a RequestId>,
}

impl Inputs<'_> {
    /// For text that becomes part of a cache key. There `{request_id}` is empty.
    pub(crate) fn for_key(self) -> Self {
        Inputs { request_id: None, ..self }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Placeholder {
    Client,
    Host,
    Hostname,
    Port,
    Url,
    /// With its `?`.
    Query,
    Time,
    User,
    Subject,
    Script,
    PathInfo,
    CacheStatus,
    RequestId,
    /// What a final `*` matches: all that follows this many segments.
    Rest(usize),
    Parameter(Parameter),
    Field(Field),
    /// A group of a regular expression that a field matches.
    Capture(Field, Arc<Regex>, usize),
}

/// A placeholder's text. Its kind says how it must be encoded in a URL.
pub(super) struct Value<'a> {
    pub(super) text: Cow<'a, [u8]>,
    pub(super) kind: ValueKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueKind {
    /// The edge made it or has checked it, and it is inserted as it is.
    Safe,
    /// Part of a decoded path, whose slashes separate segments.
    Path,
    /// The request's own URL.
    WholeUrl,
    /// Part of a URL, as the client encoded it.
    Url,
    /// Part of a query, as the client encoded it.
    Query,
    /// Any other text from the client.
    Text,
}

impl Placeholder {
    /// A parameter or a named group hides a built-in placeholder of the same name.
    pub(super) fn new(name: &str, scope: Scope<'_>) -> Result<Placeholder, String> {
        if let Some(captured) = Placeholder::captured(name, scope) {
            return Ok(captured);
        }
        let field = match name.split_once('.') {
            Some(("header", name)) => name.parse().ok().map(Field::Header),
            Some(("query", name)) => Some(Field::Query(name.to_owned())),
            Some(("cookie", name)) => Some(Field::Cookie(name.to_owned())),
            _ => None,
        };
        Ok(match name {
            _ if let Some(field) = field => Placeholder::Field(field),
            "method" => Placeholder::Field(Field::Method),
            "scheme" => Placeholder::Field(Field::Scheme),
            "path" => Placeholder::Field(Field::Path),
            "target" => Placeholder::Field(Field::Target),
            "args" => Placeholder::Field(Field::QueryString),
            "client" => Placeholder::Client,
            "host" => Placeholder::Host,
            "hostname" => Placeholder::Hostname,
            "port" => Placeholder::Port,
            "url" => Placeholder::Url,
            "query" => Placeholder::Query,
            "time" => Placeholder::Time,
            "user" => Placeholder::User,
            "subject" => Placeholder::Subject,
            "script" => Placeholder::Script,
            "path_info" => Placeholder::PathInfo,
            "cache_status" => Placeholder::CacheStatus,
            "request_id" => Placeholder::RequestId,
            "rest" => {
                let mut segments = segments(scope.path_text.as_bytes());
                match (scope.path.pattern(), segments.next_back()) {
                    (Some(_), Some(b"*" | b"**")) => Placeholder::Rest(segments.count()),
                    _ => return Err("{rest} is for a route whose path ends in /*".to_owned()),
                }
            }
            _ => {
                return Err(format!(
                    "{{{name}}} is not known; write {{client}}, {{scheme}}, {{host}}, {{path}}, \
                     {{query}}, {{rest}}, {{header.NAME}} or another placeholder, or a parameter \
                     or a group of the route's path. For the braces themselves, write \
                     {{{{{name}}}}}"
                ));
            }
        })
    }

    fn captured(name: &str, scope: Scope<'_>) -> Option<Placeholder> {
        let mut regexes = Vec::new();
        match scope.path {
            PathMatcher::Pattern(_) => {
                let parameters = Parameter::all(scope.path_text);
                if let Some(&(_, parameter)) = parameters.iter().find(|(other, _)| other == name) {
                    return Some(Placeholder::Parameter(parameter));
                }
            }
            PathMatcher::Regex(regex) => match name.parse() {
                Ok(group) if group < regex.captures_len() => {
                    return Some(Placeholder::Capture(Field::Path, Arc::clone(regex), group));
                }
                _ => regexes.push((&Field::Path, regex)),
            },
        }
        regexes.extend(scope.conditions.iter().flat_map(Condition::regexes));
        regexes.into_iter().find_map(|(field, regex)| {
            let group = regex.capture_names().position(|other| other == Some(name))?;
            Some(Placeholder::Capture(field.clone(), Arc::clone(regex), group))
        })
    }

    /// The field that its value comes from, if it is one.
    pub(super) fn field(&self) -> Option<&Field> {
        match self {
            Placeholder::Field(field) | Placeholder::Capture(field, ..) => Some(field),
            _ => None,
        }
    }

    /// `path` is the request's, decoded and normalised.
    pub(super) fn value<'a>(&self, inputs: &Inputs<'a>, path: &'a [u8]) -> Value<'a> {
        let request = inputs.info.request;
        let annotations = request.annotations();
        let value = |kind, text: &'a [u8]| Value { text: text.into(), kind };
        let owned = |kind, text: String| Value { text: text.into_bytes().into(), kind };
        let optional = |text: &'a Option<String>| text.as_deref().unwrap_or_default().as_bytes();
        match self {
            Placeholder::Client => value(ValueKind::Safe, inputs.info.client_text.as_bytes()),
            Placeholder::Host => value(ValueKind::Safe, request.authority.as_bytes()),
            Placeholder::Hostname => {
                value(ValueKind::Safe, without_port(&request.authority).as_bytes())
            }
            Placeholder::Port => owned(ValueKind::Safe, inputs.info.local.port().to_string()),
            Placeholder::Url => {
                let origin = format!("{}://{}", request.scheme(), request.authority);
                owned(ValueKind::WholeUrl, origin + request.client_target().as_str())
            }
            Placeholder::Query => {
                let target = &request.target;
                value(ValueKind::Safe, &target.as_str().as_bytes()[target.path().len()..])
            }
            Placeholder::Time => {
                let Time(millis) = inputs.now;
                owned(ValueKind::Safe, format!("{}.{:03}", millis / 1000, millis % 1000))
            }
            Placeholder::User => value(ValueKind::Text, optional(&annotations.user)),
            Placeholder::Subject => value(ValueKind::Text, optional(&annotations.subject)),
            Placeholder::Script | Placeholder::PathInfo => {
                let (name, path_info) = match &annotations.script {
                    Some(script) => (script.name.clone(), script.path_info.clone()),
                    None => {
                        let rewritten = annotations.rewritten.as_ref();
                        let rewritten = rewritten.and_then(|target| target.decoded_path().ok());
                        let path = rewritten.as_deref().unwrap_or(path);
                        let (name, path_info) = script_splits(path).next().unwrap_or((path, b""));
                        (name.to_vec(), path_info.to_vec())
                    }
                };
                let text = if matches!(self, Placeholder::Script) { name } else { path_info };
                Value { text: text.into(), kind: ValueKind::Path }
            }
            Placeholder::CacheStatus => {
                value(ValueKind::Safe, inputs.outcome.map_or("", Outcome::in_a_word).as_bytes())
            }
            Placeholder::RequestId => {
                value(ValueKind::Text, inputs.request_id.map_or(b"", RequestId::get))
            }
            Placeholder::Rest(count) => {
                let start = memchr::memchr_iter(b'/', path).nth(*count);
                value(ValueKind::Path, start.map_or(b"", |start| &path[start + 1..]))
            }
            Placeholder::Parameter(parameter) => {
                value(ValueKind::Path, parameter.capture(path).unwrap_or_default())
            }
            Placeholder::Field(field) => {
                Value { text: field.values(request, path).swap_remove(0), kind: kind_of(field) }
            }
            Placeholder::Capture(field, regex, group) => {
                let values = field.values(request, path);
                let captures = values.iter().find_map(|value| regex.captures(value));
                let text = captures.and_then(|captures| captures.get(*group));
                let text = text.map_or(Vec::new(), |text| text.as_bytes().to_vec());
                Value { text: text.into(), kind: kind_of(field) }
            }
        }
    }
}

impl Value<'_> {
    /// The text that part of a query stands for.
    pub(super) fn decoded_query(&self) -> Vec<u8> {
        decode_value(&String::from_utf8_lossy(&self.text)).into_owned()
    }
}

fn kind_of(field: &Field) -> ValueKind {
    match field {
        Field::Scheme | Field::Host => ValueKind::Safe,
        Field::Path => ValueKind::Path,
        Field::Target => ValueKind::Url,
        Field::QueryString => ValueKind::Query,
        Field::Method | Field::Header(_) | Field::Query(_) | Field::Cookie(_) => ValueKind::Text,
    }
}

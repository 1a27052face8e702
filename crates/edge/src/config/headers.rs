//! The `headers` tables of the file, of a site and of a route. Each adds to the one before.

use std::collections::BTreeMap;

use forestall_http1::{Headers, Name};
use forestall_setup::Problem;
use serde::Deserialize;
use toml::Spanned;

use super::parse::List;
use super::values::{FieldValue, StripName};
use crate::message::HOP_BY_HOP;
use crate::route::{LIFETIME_HEADERS, Template, check_header_value};

/// How many headers a route may set on a request, and how many on a response.
const SET_MAX: usize = 256;

type Fields = BTreeMap<String, Spanned<FieldValue>>;

/// The file, a site and a route may each have [these rules](../routes.md#headers). All three apply,
/// and for one name the nearest wins. Names to remove may end in `*`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of header rules")]
pub(super) struct HeadersTable {
    /// [Internal headers](../proxy.md#stripping), to remove from requests and responses. [flag:
    /// --strip]
    pub(super) strip: List<StripName>,
    /// Headers to remove from requests.
    remove_request: List<StripName>,
    /// Headers to remove from responses.
    remove_response: List<StripName>,
    /// Headers for the origin, in place of the client's. A value may have
    /// [placeholders](../routes.md#placeholders); one that comes to nothing removes the header.
    set_request: Fields,
    /// Headers for the client. `Cache-Control`, `CDN-Cache-Control` and `Expires` are not set on
    /// errors.
    set_response: Fields,
}

/// The merged rules for one route.
#[derive(Debug)]
pub(super) struct HeaderRules {
    /// The names to strip from requests, sorted.
    pub(super) request_strip: Vec<String>,
    /// The names to strip from responses, sorted.
    pub(super) response_strip: Vec<String>,
    pub(super) set_request: Vec<(String, Template)>,
    pub(super) set_response: Headers,
}

impl HeadersTable {
    /// Whether it has any rule but a lifetime for browsers.
    pub(super) fn restricts(&self) -> bool {
        let is_lifetime = |name: &String| {
            LIFETIME_HEADERS.iter().any(|lifetime| name.trim().eq_ignore_ascii_case(lifetime))
        };
        let removals = [&self.strip, &self.remove_request, &self.remove_response];
        removals.iter().any(|names| !names.0.is_empty())
            || !self.set_request.is_empty()
            || !self.set_response.keys().all(is_lifetime)
    }
}

impl HeaderRules {
    /// `tables` are those of the file, the site and the route. `strip` has further names to strip.
    pub(super) fn new(
        tables: [&HeadersTable; 3],
        strip: Vec<String>,
        route_path: &str,
    ) -> Result<HeaderRules, Problem> {
        let mut request_strip = strip.clone();
        let mut response_strip = strip;
        let mut set_request = Vec::new();
        let mut set_response = Vec::new();
        for table in tables {
            // A nearer table can remove what a wider one sets.
            for name in &table.remove_request.0 {
                unset(&mut set_request, &name.0);
            }
            for name in &table.remove_response.0 {
                unset(&mut set_response, &name.0);
            }
            request_strip.extend(table.strip.names().chain(table.remove_request.names()));
            response_strip.extend(table.strip.names().chain(table.remove_response.names()));
            set(&mut set_request, &table.set_request, |text| Template::new(text, route_path))?;
            set(&mut set_response, &table.set_response, |text| {
                check_header_value(text).map(|()| text.to_owned())
            })?;
        }
        for names in [&mut request_strip, &mut response_strip] {
            names.sort();
            names.dedup();
        }
        let set_response = set_response
            .iter()
            .map(|(name, value)| (Name::parse(name.as_bytes()).expect("`set` checked it"), value))
            .collect();
        Ok(HeaderRules { request_strip, response_strip, set_request, set_response })
    }
}

/// Adds a table's `fields` to `headers`, each in place of any with the same name.
fn set<T>(
    headers: &mut Vec<(String, T)>,
    fields: &Fields,
    parse_value: impl Fn(&str) -> Result<T, String>,
) -> Result<(), Problem> {
    for (key, value) in fields {
        let problem = |why: String| Problem::at(value, why);
        let name = key.trim();
        if Name::parse(name.as_bytes()).is_none() {
            let why = format!("{key:?} is not a header's name; write one such as X-Frame-Options");
            return Err(problem(why));
        }
        let lowercase = name.to_ascii_lowercase();
        if lowercase == "host" {
            return Err(problem("set the origin's Host with `origin_host`".to_owned()));
        }
        if HOP_BY_HOP.contains(&lowercase.as_str()) || lowercase == "content-length" {
            let why = format!("the edge sets {lowercase} itself, WebSockets' too; remove it");
            return Err(problem(why));
        }
        unset(headers, name);
        if headers.len() == SET_MAX {
            return Err(problem(format!("a route may set {SET_MAX} headers at most; remove some")));
        }
        headers.push((name.to_owned(), parse_value(&value.get_ref().0).map_err(problem)?));
    }
    Ok(())
}

fn unset<T>(headers: &mut Vec<(String, T)>, name: &str) {
    headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
}

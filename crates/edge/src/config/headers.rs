//! The `headers` tables of the file, of a site and of a route, each of which adds to the last.

use std::collections::BTreeMap;

use forestall_setup::Problem;
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use toml::Spanned;

use super::reading::List;
use super::values::{StripName, Text};
use crate::route::{LIFETIMES, Template};
use crate::strip::HOP_BY_HOP;

/// What a route may set on a request, and on a response.
const SET_MAX: usize = 256;

type Fields = BTreeMap<String, Spanned<Text>>;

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

/// All that applies to one route.
#[derive(Debug, Default)]
pub(super) struct HeaderRules {
    /// Names that no request keeps, and that no response does.
    pub(super) request_names: Vec<String>,
    pub(super) response_names: Vec<String>,
    pub(super) set_request: Vec<(HeaderName, Template)>,
    pub(super) set_response: Vec<(HeaderName, HeaderValue)>,
}

impl HeadersTable {
    /// Whether it has any rule but a lifetime for browsers.
    pub(super) fn restricts(&self) -> bool {
        let is_lifetime =
            |name: &String| LIFETIMES.iter().any(|it| name.trim().eq_ignore_ascii_case(it));
        let removals = [&self.strip, &self.remove_request, &self.remove_response];
        removals.iter().any(|names| !names.0.is_empty())
            || !self.set_request.is_empty()
            || !self.set_response.keys().all(is_lifetime)
    }
}

impl HeaderRules {
    /// `strip` has the names from elsewhere than the `tables`, of which the last is the route's.
    pub(super) fn new(
        tables: [&HeadersTable; 3],
        strip: Vec<String>,
        route_path: &str,
    ) -> Result<HeaderRules, Problem> {
        let mut rules = HeaderRules { request_names: strip.clone(), ..HeaderRules::default() };
        rules.response_names = strip;
        for table in tables {
            let names = |own: &List<StripName>| {
                table.strip.0.iter().chain(&own.0).map(|name| name.0.clone()).collect::<Vec<_>>()
            };
            // A nearer table can remove what a wider one sets.
            for name in &table.remove_request.0 {
                rules.set_request.retain(|(set, _)| !name.0.eq_ignore_ascii_case(set.as_str()));
            }
            for name in &table.remove_response.0 {
                rules.set_response.retain(|(set, _)| !name.0.eq_ignore_ascii_case(set.as_str()));
            }
            rules.request_names.extend(names(&table.remove_request));
            rules.response_names.extend(names(&table.remove_response));
            set(&mut rules.set_request, &table.set_request, |text| {
                Template::new(text, route_path)
            })?;
            set(&mut rules.set_response, &table.set_response, Template::literal)?;
        }
        for names in [&mut rules.request_names, &mut rules.response_names] {
            names.sort();
            names.dedup();
        }
        Ok(rules)
    }
}

fn set<T>(
    all: &mut Vec<(HeaderName, T)>,
    fields: &Fields,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<(), Problem> {
    for (text, value) in fields {
        let here = |why: String| Problem::at(value, why);
        let name: HeaderName = text.trim().parse().map_err(|_| {
            here(format!("{text:?} is not a header's name; write one such as X-Frame-Options"))
        })?;
        if name == "host" {
            return Err(here("set the origin's Host with `origin_host`".to_owned()));
        }
        if HOP_BY_HOP.contains(&name.as_str()) || name == "content-length" {
            return Err(here(format!("the edge sets {name} itself, WebSockets' too; remove it")));
        }
        all.retain(|(other, _)| *other != name);
        if all.len() == SET_MAX {
            return Err(here(format!("a route may set {SET_MAX} headers at most; remove some")));
        }
        all.push((name, read(&value.get_ref().0).map_err(here)?));
    }
    Ok(())
}

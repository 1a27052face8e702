//! A route's caching keys, as the policy's rules, and the settings that shape what it stores.

use std::collections::BTreeMap;
use std::time::Duration;

use forestall_policy::generation::{Affects, Setting};
use forestall_policy::{Patterns, Rules, Statuses, TRACKING_PARAMETERS};
use forestall_setup::Problem;
use toml::Spanned;

use super::Settings;
use super::file::RouteTable;
use super::reading::List;
use super::values::{Lifetime, NamePattern, StatusKey, Switch};
use crate::route::Route;

pub(super) fn rules(table: &RouteTable) -> Result<Rules, Problem> {
    type Names = Option<Spanned<List<NamePattern>>>;
    fn names(list: &Names) -> impl Iterator<Item = &str> {
        list.iter().flat_map(|list| &list.get_ref().0).map(|name| name.0.as_str())
    }
    let patterns = |list: &Names| names(list).collect::<Patterns>();
    let headers = |list: &Names| {
        names(list).map(|name| name.to_ascii_lowercase().replace(['_', '.'], "-")).collect()
    };
    let time = |set: &Option<Spanned<Lifetime>>| set.as_ref().map(|time| time.get_ref().0);
    let is_on =
        |set: &Option<Spanned<Switch>>| set.as_ref().is_some_and(|switch| switch.get_ref().0);
    if let (Some(_), Some(second)) = (&table.ttl, &table.override_ttl) {
        return Err(Problem::at(second, "`override_ttl` leaves `ttl` nothing to do; remove one"));
    }
    let lasting = time(&table.override_ttl).or(time(&table.ttl)).map(|t| (Statuses::Lasting, t));
    let mut lifetimes: Vec<_> = by_status(&table.status_ttl).chain(lasting).collect();
    let mut overrides: Vec<_> = by_status(&table.override_status_ttl).collect();
    if table.override_ttl.is_some() {
        overrides.append(&mut lifetimes);
    }
    let tracking = if is_on(&table.ignore_tracking) { TRACKING_PARAMETERS } else { &[] };
    Ok(Rules {
        disabled: table.cache.is_some() && !is_on(&table.cache),
        lifetimes,
        overrides,
        guess_ttl: is_on(&table.guess_ttl),
        share_credentialed: is_on(&table.share_credentialed),
        stale_while_revalidate: time(&table.stale_while_revalidate),
        stale_if_error: time(&table.stale_if_error),
        ignore_query: names(&table.ignore_query).chain(tracking.iter().copied()).collect(),
        keep_query: table.keep_query.is_some().then(|| patterns(&table.keep_query)),
        key_headers: headers(&table.key_headers),
        key_cookies: patterns(&table.key_cookies),
        remove_cookies: patterns(&table.remove_cookies),
        keep_cookies: table.keep_cookies.is_some().then(|| patterns(&table.keep_cookies)),
        bypass_cookies: names(&table.bypass_cookies).map(without_regex_dot).collect(),
        bypass_headers: headers(&table.bypass_headers),
        ignore_client_no_cache: is_on(&table.ignore_client_no_cache),
        store_without_set_cookie: is_on(&table.store_without_set_cookie),
    })
}

/// `SESS.*` may be meant as a regular expression. As `SESS*` it matches all that either reading does,
/// so no login is missed.
fn without_regex_dot(pattern: &str) -> String {
    pattern.strip_suffix(".*").map_or_else(|| pattern.to_owned(), |start| format!("{start}*"))
}

fn by_status(
    table: &Option<Spanned<BTreeMap<StatusKey, Lifetime>>>,
) -> impl Iterator<Item = (Statuses, Duration)> {
    table.iter().flat_map(Spanned::get_ref).map(|(statuses, time)| (statuses.0, time.0))
}

impl Settings {
    /// All that shapes a route's stored responses. `removed` are the request headers it strips.
    pub(super) fn shaping(
        &self,
        route: &Route,
        origin: String,
        removed: &[String],
    ) -> Vec<Setting> {
        let host = route.origin_host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or("");
        let tags: Vec<_> = self.purge.tag_headers.iter().map(|name| name.as_str()).collect();
        let prefix = route.prefix.as_ref().map(|prefix| prefix.0.to_string());
        let set = route.set_request_headers.iter();
        let set = set.map(|(name, value)| format!("{name}: {}\n", value.text));
        let edges = [
            ("origin", origin),
            ("origin_host", host.to_owned()),
            ("compress", route.compress.to_string()),
            ("purge.tag_headers", tags.join(" ")),
            ("strip_prefix", prefix.unwrap_or_default()),
            ("headers.strip or headers.remove_request", removed.join(" ")),
            ("headers.set_request", set.collect()),
            ("clients.child_edges", self.clients.has_children().to_string()),
        ];
        let edges = edges.map(|(key, value)| Setting { key, value, affects: Affects::All });
        edges.into_iter().chain(route.rules.settings()).collect()
    }
}

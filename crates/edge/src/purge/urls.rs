//! Finds the cache keys under which a URL may be stored.

use forestall_cache::Scope;

use crate::edge::Edge;
use crate::message::Target;
use crate::route::{Backend, Route, Router};

/// What to purge for `names`, in which each URL is as a client would write it.
pub(crate) fn scopes_of(edge: &Edge, names: &[Scope]) -> Vec<Scope> {
    let scopes = |name: &Scope| match name {
        Scope::Url { authority, target } => scopes_of_url(edge, authority.as_deref(), target),
        Scope::Prefix { authority, target } => scopes_of_prefix(edge, authority.as_deref(), target),
        Scope::Tag(_) | Scope::All => vec![name.clone()],
    };
    names.iter().flat_map(scopes).collect()
}

/// What to purge for one URL: its host and target as each route that could serve it would key them.
pub(crate) fn scopes_of_url(edge: &Edge, authority: Option<&str>, target: &str) -> Vec<Scope> {
    let router = edge.router();
    let mut urls = Vec::new();
    for route in possible_routes(&router, authority, target) {
        let host = authority.map(|own| route.key_host.as_deref().unwrap_or(own));
        urls.push((host, route.rules.normalise_query(target)));
    }
    if urls.is_empty() {
        urls.push((authority, target.into()));
    }
    urls.sort();
    urls.dedup();
    let scope = |(host, target): (Option<&str>, _)| Scope::Url {
        authority: host.map(str::to_owned),
        target: String::from(target),
    };
    urls.into_iter().map(scope).collect()
}

/// The same for all URLs that begin so.
fn scopes_of_prefix(edge: &Edge, authority: Option<&str>, target: &str) -> Vec<Scope> {
    let router = edge.router();
    let mut hosts = vec![authority];
    if authority.is_some() {
        let routes = router.sites_of(authority).into_iter().flat_map(|site| &site.distinct_keys);
        hosts
            .extend(routes.filter_map(|&route| router.routes[route].key_host.as_deref().map(Some)));
        hosts.sort();
        hosts.dedup();
    }
    let scope = |host: Option<&str>| Scope::Prefix {
        authority: host.map(str::to_owned),
        target: target.to_owned(),
    };
    hosts.into_iter().map(scope).collect()
}

fn possible_routes<'a>(
    router: &'a Router,
    authority: Option<&str>,
    target: &str,
) -> Vec<&'a Route> {
    // Routes differ only in their host, and in what they keep of a query.
    if authority.is_none() && !target.contains('?') {
        return Vec::new();
    }
    let target = Target::new(target);
    let Ok(path) = target.decoded_path() else { return Vec::new() };
    let mut routes = Vec::new();
    for site in router.sites_of(authority) {
        for entry in site.routes.possible(&path) {
            let route = &*router.routes[entry.route];
            routes.push(route);
            // It may end on any other route of its site.
            let may_reroute = matches!(route.backend, Backend::Reroute(_))
                || !route.error_routes.is_empty()
                || route.search.as_ref().is_some_and(|search| search.reroutes_index);
            if may_reroute {
                routes.extend(site.distinct_keys.iter().map(|&other| &*router.routes[other]));
            }
        }
    }
    routes
}

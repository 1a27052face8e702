//! Validates the file's sites, and builds the router from them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use forestall_policy::Patterns;
use forestall_policy::settings_hash::SettingsHashes;
use forestall_setup::Problem;
use forestall_tls::server::CertificateRequest;
use toml::Spanned;

use super::access_tables::AuthServer;
use super::error_pages::error_pages;
use super::file::{File, SiteTable};
use super::flags::Flags;
use super::origins::Origins;
use super::route_table::{RouteTable, unspanned};
use super::routes::{Shared, SiteContext, SiteDraft};
use super::settings::Settings;
use crate::message::StripList;
use crate::route::{Backend, Guards, Route, RouteList, Site, SiteLog, Template};

const ROUTES_MAX: usize = 100_000;
/// How many hosts a site's name lists, since every route's name repeats it.
const HOSTS_NAMED_MAX: usize = 8;

impl Settings {
    pub(super) fn add_sites(
        &mut self,
        file: &File,
        base: &Path,
        flags: &Flags,
    ) -> Result<(), Problem> {
        if file.site.is_empty() {
            return Err(Problem::new(
                "there is nothing to serve; add a [[site]], and under it a [[site.route]] with a \
                 `path` and an `origin`, a `dir` or a `deployment`",
            ));
        }
        check_route_count(file)?;
        let listeners = self.listen.iter().chain(&self.tls.listen).copied().collect();
        let origins = &Origins::new(&file.origins, base, listeners)?;
        let common_pages = error_pages(&file.error_pages, base)?;
        let stripped = StripList::for_arriving_requests(&self.strip);
        let stripped = &stripped.map_err(|error| Problem::new(error.to_string()))?;
        let mut shared = Shared::default();
        for spanned in &file.site {
            let site = spanned.get_ref();
            let site_name = self.add_hosts(spanned)?;
            let routes = || site.route.iter().map(Spanned::get_ref);
            if !routes().any(|route| route.name.is_none() && !route.only_guards()) {
                let why = "this site has no route; add a [[site.route]] below it";
                return Err(Problem::at(spanned, why));
            }
            let context = SiteContext {
                file,
                base,
                flags,
                origins,
                stripped,
                site,
                site_name,
                has_origin: routes().any(RouteTable::has_origin),
                has_script_route: routes().any(RouteTable::runs_scripts),
                has_internal_route: routes()
                    .any(|route| route.is_internal() || route.name.is_some()),
                route_names: routes()
                    .filter_map(|route| Some(route.name.as_ref()?.get_ref().trim()))
                    .collect(),
                error_pages: [error_pages(&site.error_pages, base)?, common_pages.clone()].concat(),
            };
            let mut draft = SiteDraft::default();
            for route in &site.route {
                let count_before = draft.routes.len();
                self.add_route(route, &context, &mut draft, &mut shared)?;
                if draft.routes[count_before..].iter().any(has_request_id_in_target) {
                    let why = "{request_id} cannot be in a path or a query, which the cache keys \
                               on; send it in a header";
                    return Err(Problem::at(route, why));
                }
            }
            self.add_auth_routes(&context, &mut draft, &mut shared)?;
            let first_host = site.hosts.as_ref().and_then(|hosts| hosts.get_ref().0.first());
            let log = SiteLog {
                label: first_host.map_or("default", |host| &host.0).to_owned(),
                log: self.log.for_site(site.log.as_ref(), base)?,
            };
            self.finish_site(draft, context.site_name, log);
        }
        self.empty_lists = std::mem::take(&mut shared.access_files.empty_lists);
        self.password_files = shared.access_files.into_password_files();
        self.identity_headers.sort();
        self.identity_headers.dedup();
        Ok(())
    }

    /// Returns the site's name.
    fn add_hosts(&mut self, spanned: &Spanned<SiteTable>) -> Result<String, Problem> {
        let site = spanned.get_ref();
        let listed: Vec<_> = site.ports.0.iter().map(|port| Some(port.0)).collect();
        let ports = if listed.is_empty() { &[None][..] } else { &listed };
        let mut add = |host| ports.iter().all(|&port| self.router.add_host(port, host));
        if site.takes_any_host() && !add(None) {
            let why = "only one site may leave out `hosts` or be the `default`; give this one hosts or `ports` of its own";
            return Err(Problem::at(spanned, why));
        }
        let mut name = "any host".to_owned();
        if let Some(hosts) = &site.hosts {
            let names: Vec<_> = hosts.get_ref().0.iter().map(|host| host.0.as_str()).collect();
            if names.is_empty() {
                return Err(Problem::at(hosts, "name a host, or leave `hosts` out to match any"));
            }
            if let Some(taken) = names.iter().find(|name| !add(Some(name))) {
                return Err(Problem::at(hosts, format!("another site has {taken}; remove one")));
            }
            name = names[..names.len().min(HOSTS_NAMED_MAX)].join(", ");
            if names.len() > HOSTS_NAMED_MAX {
                name += " and more";
            }
        }
        if !site.ports.0.is_empty() {
            let ports: Vec<_> = site.ports.0.iter().map(|port| port.0.to_string()).collect();
            name += &format!(" at {}", ports.join(", "));
        }
        Ok(name)
    }

    /// Gives each forward authentication service that is named by a URL a route to it. None of the
    /// file's or the site's header rules apply to that.
    fn add_auth_routes(
        &mut self,
        context: &SiteContext<'_>,
        draft: &mut SiteDraft,
        shared: &mut Shared,
    ) -> Result<(), Problem> {
        let rules = draft.all_access_rules();
        let urls = rules
            .filter_map(|rules| rules.forward_auth.as_ref())
            .filter(|it| it.route_name.is_some());
        let urls: Vec<_> = urls.map(|rule| rule.url.clone()).collect();
        for url in urls {
            let server = AuthServer::parse(&url).map_err(Problem::new)?;
            if draft.entries.contains_key(&Some(server.route_name())) {
                continue;
            }
            let file = &File::default();
            let site = &SiteTable::default();
            let flags = &Flags::default();
            let context =
                SiteContext { file, site, flags, has_internal_route: false, ..context.clone() };
            let table = unspanned(RouteTable::for_auth_server(&server).map_err(Problem::new)?);
            self.add_route(&table, &context, draft, shared)?;
        }
        Ok(())
    }

    /// Tells each route what it needs to know of the others, and adds the site to the router.
    fn finish_site(&mut self, mut draft: SiteDraft, name: String, log: SiteLog) {
        let identity_headers = identity_headers(&draft);
        let gates = draft.routes.iter().filter_map(|route| route.gate.as_ref());
        let site_sets: Arc<[usize]> =
            BTreeSet::from_iter(gates.map(|gate| gate.set)).into_iter().collect();
        let mut certificate_request = None::<CertificateRequest>;
        for rule in draft.all_access_rules().filter_map(|rules| rules.certificate.as_ref()) {
            certificate_request.get_or_insert_default().add(&rule.authority);
        }
        let routes = RouteList::new(draft.entries.remove(&None).unwrap_or_default());
        let named = draft
            .entries
            .into_iter()
            .filter_map(|(name, entries)| Some((name?, RouteList::new(entries))));
        let named: HashMap<_, _> = named.collect();

        self.deployments.add_applications(&draft.routes);
        let mut keys = HashSet::new();
        let mut distinct_keys = Vec::new();
        for mut route in draft.routes {
            route.site_sets = Arc::clone(&site_sets);
            route.has_rules |= routes.depends_on_client || !draft.guards.is_empty();
            set_identity_headers(&mut route, &identity_headers);
            if let Backend::Origin(origin) = route.backend {
                route.shaping =
                    self.shaping(&route, self.origins[origin].identity(), &identity_headers);
                route.settings_hashes = SettingsHashes::of(&route.shaping);
                if keys.insert((route.rules.query_settings(), route.key_host.clone())) {
                    distinct_keys.push(route.index);
                }
            }
            self.router.routes.push(Arc::new(route));
        }
        // A client may send these two, which the edge replaces only where a rule sets them.
        let is_stripped = |name: &String| !matches!(name.as_str(), "authorization" | "cookie");
        self.identity_headers.extend(identity_headers.into_iter().filter(is_stripped));
        let guards = Guards::new(draft.guards);
        self.router.sites.push(Site {
            routes,
            named,
            guards,
            certificate_request,
            distinct_keys,
            name,
            log: Arc::new(log),
        });
    }
}

fn has_request_id_in_target(route: &Route) -> bool {
    let reroute = if let Backend::Reroute(reroute) = &route.backend { Some(reroute) } else { None };
    let reroutes = route.error_routes.iter().map(|it| &it.reroute).chain(reroute);
    reroutes.flat_map(|it| &it.target).chain(&route.rewrite).any(Template::has_request_id)
}

fn check_route_count(file: &File) -> Result<(), Problem> {
    let mut count = 0;
    for route in file.site.iter().flat_map(|site| &site.get_ref().route) {
        count += route.get_ref().path_texts().count().max(1);
        if count > ROUTES_MAX {
            let advice = "put redirects in a _redirects file, and many sites in one store";
            return Err(Problem::at(route, format!("an edge takes {ROUTES_MAX} routes; {advice}")));
        }
    }
    Ok(())
}

/// The request headers in which the edge tells any of a site's origins who the user is, in lower case.
fn identity_headers(draft: &SiteDraft) -> Vec<String> {
    let services = draft.all_access_rules().filter_map(|rules| rules.forward_auth.as_ref());
    let copied = services.flat_map(|it| &it.copy_headers).map(|(_, name)| name.as_str().to_owned());
    let set = draft.routes.iter().flat_map(|route| &route.identity_headers);
    let names = copied.chain(set.map(|(name, _)| name.to_ascii_lowercase()));
    BTreeSet::from_iter(names).into_iter().collect()
}

fn set_identity_headers(route: &mut Route, names: &[String]) {
    // Cookies count one by one.
    let patterns: Patterns = names.iter().filter(|name| *name != "cookie").collect();
    for caching in route.response_rules.iter_mut().filter_map(|rule| rule.caching.as_mut()) {
        caching.identity_headers = patterns.clone();
    }
    route.rules.identity_headers = patterns;
}

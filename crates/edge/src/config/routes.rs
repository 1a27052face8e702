//! Validates a route's table, and builds a route for each of its paths.

mod proxy;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use forestall_policy::settings_hash::SettingsHashes;
use forestall_setup::Problem;
use toml::Spanned;
use twox_hash::XxHash3_64;

use super::access::AccessFiles;
use super::conditions::conditions;
use super::error_pages::error_pages;
use super::file::{File, SiteTable};
use super::flags::Flags;
use super::gate::gate;
use super::headers::{HeaderRules, StripNames};
use super::origins::Origins;
use super::route_limits::SharedLimits;
use super::route_table::{RouteTable, is_on};
use super::rules::rules;
use super::settings::Settings;
use super::values::Timeout;
use crate::message::StripList;
use crate::route::{
    AccessRules, Backend, Condition, ErrorPage, Fixed, Guard, PathMatcher, Pattern, Precedence,
    ResponseRule, Route, RouteEntry, RouteKind, Scope, StripLists, Template, Timeouts,
    compile_regex,
};

/// What the routes of one site are built from, beside their own tables.
#[derive(Clone)]
pub(super) struct SiteContext<'a> {
    pub(super) file: &'a File,
    pub(super) base: &'a Path,
    pub(super) flags: &'a Flags,
    pub(super) origins: &'a Origins<'a>,
    /// What is stripped from every request as it arrives.
    pub(super) stripped: &'a StripList,
    pub(super) site: &'a SiteTable,
    pub(super) site_name: String,
    /// Some route of the site leads to an origin.
    pub(super) has_origin: bool,
    /// One of its routes sends scripts, such as `/**/*.php`, to an origin.
    pub(super) has_script_route: bool,
    pub(super) has_internal_route: bool,
    pub(super) route_names: HashSet<&'a str>,
    /// The site's, and then the file's.
    pub(super) error_pages: Vec<ErrorPage>,
}

/// A site's routes so far.
#[derive(Default)]
pub(super) struct SiteDraft {
    pub(super) routes: Vec<Route>,
    /// By the routes' `name`.
    pub(super) entries: HashMap<Option<String>, Vec<RouteEntry>>,
    pub(super) guards: Vec<Guard>,
    /// The requests that each route takes, as text, to find two that take the same.
    taken: HashSet<(Option<Pattern>, String)>,
}

/// What the routes of all sites share.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) access_files: AccessFiles,
    strip_lists: HashMap<StripNames, Arc<StripLists>>,
    limits: SharedLimits,
}

impl SiteDraft {
    /// Some may come more than once.
    pub(super) fn all_access_rules(&self) -> impl Iterator<Item = &Arc<AccessRules>> {
        let of_routes = self.routes.iter().filter_map(|route| route.access.as_ref());
        self.guards.iter().map(|guard| &guard.rules).chain(of_routes)
    }
}

impl Settings {
    pub(super) fn add_route(
        &mut self,
        spanned: &Spanned<RouteTable>,
        context: &SiteContext<'_>,
        draft: &mut SiteDraft,
        shared: &mut Shared,
    ) -> Result<(), Problem> {
        let table = spanned.get_ref();
        let conditions: Arc<[Condition]> =
            conditions(&table.methods, &table.when, &table.unless, context.stripped)?.into();
        let list_name = table.name.as_ref().map(|name| name.get_ref().trim().to_owned());
        let mut access = None;
        for (path_text, path) in paths(spanned)? {
            let scope =
                Scope { path_text: path_text.get_ref(), path: &path, conditions: &conditions };
            let name = route_name(list_name.as_deref(), scope, &context.site_name);
            if access.is_none() {
                access = shared.access_files.rules(table, &name, scope, context.base)?;
            }
            let precedence =
                || Precedence::new(table.priority.unwrap_or(0), &path, path_text.span().start);
            if let (Some(rules), None) = (&access, &list_name) {
                let precedence = table.only_guards().then(precedence);
                draft.guards.push(Guard::new(path.clone(), Arc::clone(rules), precedence));
            }
            if table.only_guards() {
                continue;
            }

            let mut texts: Vec<_> = conditions.iter().map(Condition::to_string).collect();
            texts.sort();
            let regex = if path.pattern().is_some() { "" } else { scope.path_text };
            let requests =
                format!("{list_name:?} {} {regex} {texts:?}", table.priority.unwrap_or(0));
            let id =
                format!("{:016x}", XxHash3_64::oneshot(format!("{name} {requests}").as_bytes()));
            if !draft.taken.insert((path.pattern().cloned(), requests)) {
                return Err(Problem::at(
                    &path_text,
                    "an earlier route matches the same paths; remove one",
                ));
            }
            let identity =
                RouteIdentity { name, id, index: self.router.routes.len() + draft.routes.len() };
            let mut route = self.build_route(spanned, identity, scope, context, shared)?;
            route.access = access.clone();
            route.access_exemption = table.inherit_access.is_some_and(|it| !it.0).then(precedence);
            route.has_rules = needs_rule_steps(&route);
            let entry = entry(&route, table, &conditions);
            if entry.kind == RouteKind::Deny {
                route.closed_text = path.first_text();
            }
            draft.entries.entry(list_name.clone()).or_default().push(entry);
            draft.routes.push(route);
            self.route_lines.push(path_text.span().start);
        }
        if table.dir.is_some() || table.deployment.is_some() {
            self.add_proxy_routes(table, context, draft, shared)?;
        }
        Ok(())
    }

    fn build_route(
        &mut self,
        spanned: &Spanned<RouteTable>,
        RouteIdentity { name, id, index }: RouteIdentity,
        scope: Scope<'_>,
        context: &SiteContext<'_>,
        shared: &mut Shared,
    ) -> Result<Route, Problem> {
        let table = spanned.get_ref();
        let handler = self.handler(spanned, scope, context)?;
        let origin = if let Backend::Origin(index) = handler.backend {
            Some(&self.origins[index])
        } else {
            None
        };
        let origin_host =
            context.origin_host(table).or(origin.and_then(|origin| origin.host.as_ref()));
        let origin_host = origin_host.map(|host| host.value().to_owned());

        let tables = [&context.file.headers, &context.site.headers, &table.headers];
        let strip = self.strip.iter().cloned().chain(table.strip.names()).collect();
        let headers = HeaderRules::new(tables, strip, scope)?;
        let strip_names = StripNames::new(
            &headers,
            table.key_headers.iter().chain(&table.bypass_headers),
            origin.is_some(),
        )?;
        if !shared.strip_lists.contains_key(&strip_names) {
            let lists = strip_names.compile(&self.strip, &self.purge.tag_headers);
            let lists = lists.map_err(|error| Problem::at(spanned, error.to_string()))?;
            shared.strip_lists.insert(strip_names.clone(), Arc::new(lists));
        }

        let caching = rules(table)?;
        let mut response_rules = Vec::from_iter(headers.response_rule);
        for rule in
            context.file.response.iter().chain(&context.site.response).chain(&table.response)
        {
            response_rules.push(rule.rule(scope, &caching)?);
        }
        let error_routes = context.error_routes(table, scope)?;
        let follows_internal_redirects = origin.is_some() && context.has_internal_route;
        let has_files = table.dir.is_some() || table.deployment.is_some();
        let may_proxy = has_files && context.site.allow_proxy.is_some();
        let sent_values =
            headers.set_request.iter().chain(&handler.cgi_params).map(|(_, value)| value);
        let is_keyed = |value: &&Template| value.headers().next().is_some() || value.has_identity();
        let keyed_values: Vec<_> = sent_values.filter(is_keyed).cloned().collect();
        let mut vary = handler.request_headers();
        vary.extend(keyed_values.iter().flat_map(Template::headers));

        Ok(Route {
            rate: shared.limits.rate(table, &name, &id, &self.limits)?,
            request_limit: shared.limits.requests(table),
            bandwidth: table.bandwidth()?,
            body_bytes_max: self.limits.route_body_bytes(table.max_body),
            name,
            index,
            site: self.router.sites.len(),
            id,
            path: scope.path.clone(),
            shares_urls: !scope.conditions.is_empty() || !context.site.ports.0.is_empty(),
            has_rules: false,
            may_proxy,
            keeps_request: follows_internal_redirects
                || may_proxy
                || !error_routes.is_empty()
                || response_rules.iter().any(ResponseRule::has_placeholders),
            is_internal: table.is_internal(),
            closed_text: None,
            access: None,
            access_exemption: None,
            withheld: context.withheld(table, scope.path),
            key_host: context.key_host(table, origin, origin_host.as_deref())?,
            origin_host,
            timeouts: timeouts(table),
            upgrades: table
                .upgrade
                .iter()
                .flat_map(|list| &list.get_ref().0)
                .map(|it| it.0.clone())
                .collect(),
            is_cgi: origin.is_some_and(|origin| origin.is_cgi()),
            sticky_cookie: origin.and_then(|origin| origin.sticky_cookie.clone()),
            follows_internal_redirects,
            backend: handler.backend,
            files_first: handler.files_first,
            search: handler.search,
            prefix: handler.prefix,
            rewrite: handler.rewrite,
            cgi_params: handler.cgi_params,
            rules: caching,
            keyed_values,
            vary,
            shaping: Vec::new(),
            settings_hashes: SettingsHashes::default(),
            // A route's own policy is the more specific, even beside a flag.
            admit: table.admit.as_ref().map_or(self.cache.admit, |admit| admit.get_ref().0),
            gate: gate(table, scope, &self.sets, context.base)?,
            site_sets: Arc::default(),
            compress: table.compress.is_none_or(|switch| switch.0),
            buffers_requests: table.buffer_requests.as_ref().is_none_or(|it| it.get_ref().0),
            buffers_responses: table.buffer_responses.as_ref().is_none_or(|it| it.get_ref().0),
            strip: Arc::clone(&shared.strip_lists[&strip_names]),
            set_request_headers: headers.set_request,
            identity_headers: headers.set_identity,
            set_response_headers: headers.set_response,
            response_rules,
            error_pages: [
                error_pages(&table.error_pages, context.base)?,
                context.error_pages.clone(),
            ]
            .concat(),
            error_routes,
            replaces_origin_errors: is_on(&table.replace_origin_errors),
        })
    }
}

struct RouteIdentity {
    name: String,
    id: String,
    index: usize,
}

/// Each of a route's paths as it is written, and its matcher. A named route may leave its path out.
fn paths(spanned: &Spanned<RouteTable>) -> Result<Vec<(Spanned<&str>, PathMatcher)>, Problem> {
    let table = spanned.get_ref();
    let mut paths = Vec::new();
    for (text, is_regex) in table.path_texts() {
        let matcher = if is_regex {
            compile_regex(text.get_ref(), false).map(PathMatcher::Regex)
        } else {
            text.get_ref().parse().map(PathMatcher::Pattern)
        };
        let matcher = matcher.map_err(|why| Problem::at(&text, why))?;
        paths.push((text, matcher));
    }
    if paths.is_empty() && table.name.is_some() {
        let every_path = PathMatcher::Pattern("/*".parse().expect("it is a pattern"));
        paths.push((Spanned::new(spanned.span(), "/*"), every_path));
    }
    if paths.is_empty() {
        return Err(Problem::at(spanned, "this route has no `path`; \"/*\" matches every one"));
    }
    Ok(paths)
}

fn route_name(list_name: Option<&str>, scope: Scope<'_>, site_name: &str) -> String {
    let mut name = list_name.map(|name| format!("@{name} ")).unwrap_or_default();
    if scope.path.pattern().is_none() {
        name += "~ ";
    }
    name += scope.path_text;
    if !scope.conditions.is_empty() {
        let keys: Vec<_> = scope.conditions.iter().map(Condition::key).collect();
        name += &format!(" ({})", keys.join(", "));
    }
    format!("{name} on {site_name}")
}

/// Whether its own settings need any of the steps in `rules`.
fn needs_rule_steps(route: &Route) -> bool {
    route.shares_urls
        || route.keeps_request
        || route.is_internal
        || route.access.is_some()
        || matches!(route.backend, Backend::Reroute(_))
        || route.search.is_some()
        || route.rewrite.is_some()
        || route.is_cgi
        || route.sticky_cookie.is_some()
        || !route.keyed_values.is_empty()
        || !route.identity_headers.is_empty()
        || !route.response_rules.is_empty()
        || route.request_limit.is_some()
        || route.bandwidth.is_some()
}

fn entry(route: &Route, table: &RouteTable, conditions: &Arc<[Condition]>) -> RouteEntry {
    let kind = match &route.backend {
        _ if route.is_internal && table.name.is_none() => RouteKind::Deny,
        Backend::Origin(index) if table.php.is_some() => RouteKind::Origin(*index, route.files()),
        Backend::Origin(index) => RouteKind::Origin(*index, None),
        Backend::Files(_) => RouteKind::Files,
        Backend::Reroute(_) => RouteKind::Reroute,
        Backend::Fixed(Fixed::Redirect(_, target)) => {
            RouteKind::Fixed { redirect_path: target.fixed_path() }
        }
        Backend::Fixed(Fixed::Text(status, _)) if status.as_u16() >= 400 => RouteKind::Deny,
        Backend::Fixed(Fixed::Text(..)) => RouteKind::Fixed { redirect_path: None },
    };
    let is_restricting = table.restricts() && !matches!(kind, RouteKind::Fixed { .. });
    RouteEntry {
        route: route.index,
        folded_path: if is_restricting { Some(route.path.folded()) } else { None },
        path: route.path.clone(),
        conditions: Arc::clone(conditions),
        priority: table.priority.unwrap_or(0),
        rank: 0,
        kind,
        files: route.files(),
        has_file_aliases: route.files().is_some()
            && route.search.as_ref().is_none_or(|search| search.keeps_folder_rules)
            && route.rewrite.is_none(),
        prefix: route.prefix.clone(),
        reads_path: route.gate.is_some() || route.rewrite.is_some(),
    }
}

fn timeouts(table: &RouteTable) -> Timeouts {
    let timeout = |key: &Option<Spanned<Timeout>>, default_seconds| {
        Timeout::or_seconds(key.as_ref().map(|timeout| *timeout.get_ref()), default_seconds)
    };
    Timeouts {
        connect: timeout(&table.connect_timeout, 5),
        response: timeout(&table.response_timeout, 60),
        idle: timeout(&table.idle_timeout, 60),
        websocket: timeout(&table.websocket_timeout, 3600),
    }
}

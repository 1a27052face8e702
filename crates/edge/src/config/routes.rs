//! Checks the file's sites and routes, and turns them into the router's.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use forestall_headers::NameSet;
use forestall_policy::generation::Generations;
use forestall_setup::Problem;
use forestall_site::Folder;
use toml::Spanned;

use super::answers::{error_pages, fixed};
use super::file::{File, RouteTable, SiteTable};
use super::headers::HeaderRules;
use super::origins::Origins;
use super::rules::rules;
use super::values::Timeout;
use super::{Flags, FolderSettings, Settings, ids};
use crate::local::Fixed;
use crate::route::{
    Backend, ErrorPage, Files, Handler, Pattern, Prefix, ReservedNames, Route, RouteEntry,
    Timeouts, Withheld,
};
use crate::strip;

/// A site's routes are compared with each other as they load, and tried in turn for a request.
const ROUTES_MAX: usize = 10_000;
/// Each route has its site's name in its own.
const HOSTS_NAMED_MAX: usize = 8;

/// What a route is read against.
struct Context<'a> {
    file: &'a File,
    base: &'a Path,
    flags: &'a Flags,
    origins: &'a Origins<'a>,
    site: &'a SiteTable,
    site_name: String,
    /// Some route of the site leads to an origin.
    has_origin: bool,
    /// One of its routes sends scripts, such as `/**/*.php`, to an origin.
    has_script_route: bool,
    /// The site's, and then the file's.
    error_pages: Vec<ErrorPage>,
}

/// Tells each route of a site of the id sets that any of them names.
fn share_sets(routes: &mut [Route]) {
    let named = routes.iter().filter_map(|route| Some(route.gate.as_ref()?.set));
    let sets: Arc<[usize]> = BTreeSet::from_iter(named).into_iter().collect();
    routes.iter_mut().for_each(|route| route.site_sets = Arc::clone(&sets));
}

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
        if let Some(route) = file.site.iter().flat_map(|it| &it.get_ref().route).nth(ROUTES_MAX) {
            let advice = "put redirects in a _redirects file, and many sites in one store";
            return Err(Problem::at(route, format!("an edge takes {ROUTES_MAX} routes; {advice}")));
        }
        let own = self.listen.iter().chain(&self.tls.listen).copied().collect();
        let origins = &Origins::new(&file.origins, base, own)?;
        let common_pages = error_pages(&file.error_pages, base)?;
        for placed in &file.site {
            self.router.add_site();
            let (site_name, site) = (self.add_hosts(placed)?, placed.get_ref());
            if site.route.is_empty() {
                let why = "this site has no route; add a [[site.route]] below it";
                return Err(Problem::at(placed, why));
            }
            let error_pages =
                [error_pages(&site.error_pages, base)?, common_pages.clone()].concat();
            let has_origin = site.route.iter().any(|route| route.get_ref().origin.is_some());
            let has_script_route = site.route.iter().map(Spanned::get_ref).any(|route| {
                let pattern = route.path.as_ref().and_then(|path| path.get_ref().parse().ok());
                route.origin.is_some() && pattern.is_some_and(|it: Pattern| it.names_a_script())
            });
            let context = Context {
                file,
                base,
                flags,
                origins,
                site,
                site_name,
                has_origin,
                has_script_route,
                error_pages,
            };
            let first = self.routes.len();
            for route in &site.route {
                self.add_route(route, &context)?;
            }
            share_sets(&mut self.routes[first..]);
            self.router.finish_site();
        }
        Ok(())
    }

    /// Returns the site's name.
    fn add_hosts(&mut self, site: &Spanned<SiteTable>) -> Result<String, Problem> {
        let Some(hosts) = &site.get_ref().hosts else {
            let twice =
                || Problem::at(site, "only one site may leave out `hosts`; give this one some");
            return self.router.add_host(None).then(|| "any host".to_owned()).ok_or_else(twice);
        };
        let names: Vec<_> = hosts.get_ref().0.iter().map(|host| host.0.as_str()).collect();
        if names.is_empty() {
            return Err(Problem::at(hosts, "name a host, or leave `hosts` out to match any"));
        }
        match names.iter().find(|name| !self.router.add_host(Some(name))) {
            Some(name) => Err(Problem::at(hosts, format!("another site has {name}; remove one"))),
            None if names.len() > HOSTS_NAMED_MAX => {
                Ok(names[..HOSTS_NAMED_MAX].join(", ") + " and more")
            }
            None => Ok(names.join(", ")),
        }
    }

    fn add_route(&mut self, placed: &Spanned<RouteTable>, at: &Context<'_>) -> Result<(), Problem> {
        let table = placed.get_ref();
        let no_path = || Problem::at(placed, "this route has no `path`; \"/*\" matches every one");
        let path = table.path.as_ref().ok_or_else(no_path)?;
        let pattern = path.get_ref().parse().map_err(|why: String| Problem::at(path, why))?;
        let (backend, files_first) = self.add_backend(placed, path.get_ref(), at)?;
        check_keys(table)?;

        let own = table.strip.0.iter().map(|name| name.0.clone());
        let tables = [&at.file.headers, &at.site.headers, &table.headers];
        let headers = HeaderRules::new(
            tables,
            self.strip.iter().cloned().chain(own).collect(),
            path.get_ref(),
        )?;
        let invalid = |error: forestall_headers::Error| Problem::at(placed, error.to_string());
        check_visible(table, &strip::on_entry(&headers.request_names).map_err(invalid)?)?;
        let child_strip = strip::toward_child(&headers.response_names, &self.purge.tag_headers)
            .map_err(invalid)?;
        let response_strip = match backend {
            Backend::Origin(_) => strip::on_exit(&headers.response_names, &self.purge.tag_headers),
            _ => NameSet::new(&headers.response_names),
        };

        let name = format!("{} on {}", path.get_ref(), at.site_name);
        let (body_bytes_max, rate) = self.limits.of_route(table, &name)?;
        let prefix = table.strip_prefix.as_ref().map(|text| {
            Prefix::new(text.get_ref().trim(), path.get_ref()).map_err(|why| Problem::at(text, why))
        });
        let timeout = |set: &Option<Spanned<Timeout>>, seconds| {
            set.as_ref().map_or(Duration::from_secs(seconds), |time| time.get_ref().0)
        };
        let origin = if let Backend::Origin(at) = backend { Some(&self.origins[at]) } else { None };
        let origin_host = at.origin_host(table).or(origin.and_then(|origin| origin.host.as_ref()));
        let mut route = Route {
            name,
            backend,
            files_first,
            withheld: at.withheld(table, &pattern),
            prefix: prefix.transpose()?,
            origin_host: origin_host.map(|host| host.value()),
            timeouts: Timeouts {
                connect: timeout(&table.connect_timeout, 5),
                response: timeout(&table.response_timeout, 60),
                idle: timeout(&table.idle_timeout, 60),
                websocket: timeout(&table.websocket_timeout, 3600),
            },
            rules: rules(table)?,
            shaping: Vec::new(),
            generations: Generations::default(),
            // A route's own policy is the more specific, even beside a flag.
            admit: table.admit.as_ref().map_or(self.cache.admit, |admit| admit.get_ref().0),
            gate: ids::gate(table, path, &self.sets, at.base)?,
            site_sets: Arc::default(),
            compress: table.compress.is_none_or(|switch| switch.0),
            body_bytes_max,
            rate,
            // Its names include the global ones, each once.
            has_own_strip: headers.request_names.len() > HashSet::<_>::from_iter(&self.strip).len(),
            request_strip: NameSet::new(&headers.request_names).map_err(invalid)?,
            response_strip: response_strip.map_err(invalid)?,
            child_strip,
            reserved_names: reserved_names(table, &headers).map_err(invalid)?,
            set_request_headers: headers.set_request,
            set_response_headers: headers.set_response,
            error_pages: [error_pages(&table.error_pages, at.base)?, at.error_pages.clone()]
                .concat(),
            replaces_origin_errors: (table.replace_origin_errors.as_ref())
                .is_some_and(|it| it.get_ref().0),
        };
        if let Some(origin) = origin {
            route.shaping = self.shaping(&route, origin.identity(), &headers.request_names);
            route.generations = Generations::of(&route.shaping);
        }
        if !self.router.add_route(self.router_entry(&route, table, pattern)) {
            return Err(Problem::at(path, "an earlier route matches the same paths; remove one"));
        }
        self.routes.push(route);
        Ok(())
    }

    /// For the route that is about to be added.
    fn router_entry(&self, route: &Route, table: &RouteTable, pattern: Pattern) -> RouteEntry {
        let (handler, files) = match route.backend {
            Backend::Origin(at) => (Handler::Origin(at), route.files_first),
            Backend::Files(files) => (Handler::Files, Some(files)),
            Backend::Fixed(at) => match &self.fixed[at] {
                Fixed::Redirect(_, target) => (Handler::Redirect(target.fixed_path()), None),
                Fixed::Text(status, _) if status.as_u16() >= 400 => (Handler::Respond, None),
                Fixed::Text(..) => (Handler::Redirect(None), None),
            },
        };
        let restricts = table.restricts() && !matches!(handler, Handler::Redirect(_));
        RouteEntry {
            route: self.routes.len(),
            restricts: restricts.then(|| pattern.folded()),
            pattern,
            handler,
            files,
            prefix: route.prefix.clone(),
            has_gate: route.gate.is_some(),
        }
    }

    /// Where the route leads, and the files that are tried before an origin.
    fn add_backend(
        &mut self,
        placed: &Spanned<RouteTable>,
        path: &str,
        at: &Context<'_>,
    ) -> Result<(Backend, Option<Files>), Problem> {
        let table = placed.get_ref();
        let served = [span(&table.origin), span(&table.dir), span(&table.deployment)];
        let served = served.into_iter().flatten().next();
        let mut kinds = [served, span(&table.redirect), span(&table.respond)].into_iter().flatten();
        if let Some(second) = kinds.nth(1).or(span(&table.dir).and(span(&table.deployment))) {
            let why = "a route has one of `origin`, `dir`, `deployment`, `redirect` and `respond`, \
                       or files and then an `origin`; remove the other";
            return Err(Problem::at(&Spanned::new(second, ()), why));
        }
        if let Some(answer) = fixed(table, path)? {
            self.fixed.push(answer);
            return Ok((Backend::Fixed(self.fixed.len() - 1), None));
        }
        let files = match (&table.dir, &table.deployment) {
            (Some(dir), _) => Some(self.add_folder(table, dir, at.base, at.flags)?),
            (_, Some(it)) => Some(Files::Deployment(self.deployments.add(it, at.base)?)),
            (None, None) => None,
        };
        match (&table.origin, files) {
            (Some(items), _) => {
                let origin = at.origins.of_route(items, table, at.origin_host(table))?;
                Ok((Backend::Origin(index_of(origin, &mut self.origins)), files))
            }
            (None, Some(files)) => Ok((Backend::Files(files), None)),
            (None, None) => Err(Problem::at(
                placed,
                "this route leads nowhere; give it an `origin`, a `dir`, a `deployment`, a \
                 `redirect` or a `respond`",
            )),
        }
    }

    fn add_folder(
        &mut self,
        table: &RouteTable,
        dir: &Spanned<PathBuf>,
        base: &Path,
        flags: &Flags,
    ) -> Result<Files, Problem> {
        if dir.get_ref().as_os_str().is_empty() {
            return Err(Problem::at(
                dir,
                "the folder's name is empty; write \".\" for this folder",
            ));
        }
        let root = base.join(dir.get_ref());
        Folder::check(&root).map_err(|error| Problem::at(dir, error.to_string()))?;
        Folder::check_rules(&root).map_err(|error| Problem::new(error.to_string()))?;
        let mut allow_link = flags.allow_link.clone();
        for folder in &allow_link {
            Folder::check(folder).map_err(|error| Problem::new(error.to_string()))?;
        }
        if let Some(links) = &table.allow_link {
            for folder in links.get_ref().0.iter().map(|folder| base.join(folder)) {
                Folder::check(&folder).map_err(|error| Problem::at(links, error.to_string()))?;
                allow_link.push(folder);
            }
        }
        let compress = table.compress.is_none_or(|switch| switch.0);
        Ok(Files::Folder(index_of(
            FolderSettings { root, allow_link, compress },
            &mut self.folders,
        )))
    }
}

impl Context<'_> {
    fn withheld(&self, table: &RouteTable, pattern: &Pattern) -> Withheld {
        if table.dir.is_none() && table.deployment.is_none() {
            Withheld::Nothing
        } else if table.origin.is_some() {
            Withheld::ServerSide
        } else if self.has_script_route && !pattern.names_an_ending() {
            // The usual layout of a PHP application, whose files lie beside its scripts.
            Withheld::ServerSide
        } else if self.has_origin && !pattern.names_a_script() {
            Withheld::Scripts
        } else {
            Withheld::Nothing
        }
    }

    fn origin_host<'t>(&'t self, table: &'t RouteTable) -> Option<&'t super::HostName> {
        self.flags.origin_host.as_ref().or(table.origin_host.as_ref().map(Spanned::get_ref))
    }
}

/// Refuses the keys that would do nothing on this kind of route.
fn check_keys(table: &RouteTable) -> Result<(), Problem> {
    if let (None, Some((key, span))) = (&table.origin, table.origin_key()) {
        let why = format!("`{key}` is for a route with an `origin`; remove it");
        return Err(Problem::at(&Spanned::new(span, ()), why));
    }
    if let (None, Some(links)) = (&table.dir, &table.allow_link) {
        return Err(Problem::at(links, "`allow_link` is for a route with a `dir`; remove it"));
    }
    if let (Some(_), None, Some(admit)) = (&table.dir, &table.origin, &table.admit) {
        return Err(Problem::at(admit, "a folder's files are on disk already; remove `admit`"));
    }
    match (&table.strip_prefix, table.redirect.is_some() || table.respond.is_some()) {
        (Some(prefix), true) => Err(Problem::at(prefix, "remove this; a redirect can use {rest}")),
        _ => Ok(()),
    }
}

fn check_visible(table: &RouteTable, unseen: &NameSet) -> Result<(), Problem> {
    for list in [&table.key_headers, &table.bypass_headers].into_iter().flatten() {
        let mut names = list.get_ref().0.iter().map(|name| &name.0);
        if let Some(name) = names.find(|name| unseen.contains(name.trim_end_matches('*'))) {
            let why = format!("{name} is stripped before this rule could see it; remove it here");
            return Err(Problem::at(list, why));
        }
    }
    Ok(())
}

/// The request headers that a route sets, or by which it decides what is shared.
fn reserved_names(
    table: &RouteTable,
    headers: &HeaderRules,
) -> Result<ReservedNames, forestall_headers::Error> {
    let lists = [&table.key_headers, &table.bypass_headers].into_iter().flatten();
    let deciding = lists.flat_map(|list| &list.get_ref().0).map(|name| name.0.as_str());
    ReservedNames::new(headers.set_request.iter().map(|(name, _)| name.as_str()).chain(deciding))
}

fn span<T>(value: &Option<Spanned<T>>) -> Option<Range<usize>> {
    value.as_ref().map(Spanned::span)
}

pub(super) fn index_of<T: PartialEq>(item: T, items: &mut Vec<T>) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

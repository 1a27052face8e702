//! Checks the file's sites and routes, and turns them into the router's.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use forestall_headers::NameSet;
use forestall_policy::{Patterns, Rules, Statuses, TRACKING_PARAMETERS};
use forestall_setup::{Problem, read_certificates};
use forestall_site::Folder;
use toml::Spanned;
use twox_hash::XxHash64;

use super::file::{RouteTable, SiteTable};
use super::values::{Lifetime, List, NamePattern, OriginUrl, Switch, Timeout};
use super::{Flags, FolderSettings, OriginSettings, Settings, ids};
use crate::route::{Backend, Route, Timeouts};
use crate::strip;

impl Settings {
    pub(super) fn add_sites(
        &mut self,
        sites: Vec<Spanned<SiteTable>>,
        base: &Path,
        flags: &Flags,
    ) -> Result<(), Problem> {
        if sites.is_empty() {
            return Err(Problem::new(
                "there is nothing to serve; add a [[site]], and under it a [[site.route]] with a \
                 `path` and an `origin`, a `dir` or a `deployment`",
            ));
        }
        for site in &sites {
            self.router.add_site();
            let name = self.add_hosts(site)?;
            if site.get_ref().route.is_empty() {
                return Err(Problem::at(
                    site,
                    "this site has no route; add a [[site.route]] below it",
                ));
            }
            for route in &site.get_ref().route {
                self.add_route(route, &name, base, flags)?;
            }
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
            None => Ok(names.join(", ")),
        }
    }

    fn add_route(
        &mut self,
        placed: &Spanned<RouteTable>,
        site: &str,
        base: &Path,
        flags: &Flags,
    ) -> Result<(), Problem> {
        let table = placed.get_ref();
        let no_path = || Problem::at(placed, "this route has no `path`; \"/*\" matches every one");
        let path = table.path.as_ref().ok_or_else(no_path)?;
        let pattern = path.get_ref().parse().map_err(|why: String| Problem::at(path, why))?;
        if !self.router.add_route(pattern, self.routes.len()) {
            return Err(Problem::at(path, "an earlier route matches the same paths; remove one"));
        }
        let origin_host =
            flags.origin_host.as_ref().or(table.origin_host.as_ref().map(Spanned::get_ref));
        let compress = table.compress.is_none_or(|switch| switch.0);
        let twice = "a route has one of `origin`, `dir` and `deployment`; remove the other";
        let backend = match (&table.origin, &table.dir, &table.deployment) {
            (Some(url), None, None) => {
                self.add_origin(table, url, origin_host.map(|h| h.name()), base)?
            }
            (None, Some(dir), None) => self.add_folder(table, dir, base, flags)?,
            (None, None, Some(deployment)) => {
                Backend::Deployment(self.deployments.add(deployment, base)?)
            }
            (None, None, None) => {
                let why =
                    "this route leads nowhere; give it an `origin`, a `dir` or a `deployment`";
                return Err(Problem::at(placed, why));
            }
            (Some(_), Some(dir), _) => return Err(Problem::at(dir, twice)),
            (.., Some(deployment)) => return Err(Problem::at(deployment, twice)),
        };
        if let (None, Some((key, span))) = (&table.origin, table.origin_key()) {
            let why = format!("`{key}` is for a route with an `origin`; remove it");
            return Err(Problem::at(&Spanned::new(span, ()), why));
        }
        if let (None, Some(links)) = (&table.dir, &table.allow_link) {
            return Err(Problem::at(links, "`allow_link` is for a route with a `dir`; remove it"));
        }
        if let (Some(_), Some(admit)) = (&table.dir, &table.admit) {
            return Err(Problem::at(admit, "a folder's files are on disk already; remove `admit`"));
        }
        let own = table.strip.0.iter().map(|name| name.0.clone());
        let names: Vec<_> = self.strip.iter().cloned().chain(own).collect();
        let invalid = |error: forestall_headers::Error| Problem::at(placed, error.to_string());
        let unseen = strip::on_entry(&names).map_err(invalid)?;
        for list in [&table.key_headers, &table.bypass_headers].into_iter().flatten() {
            if let Some(name) =
                list.get_ref().0.iter().find(|name| unseen.contains(name.0.trim_end_matches('*')))
            {
                return Err(Problem::at(
                    list,
                    format!("{} is stripped before this rule could see it; remove it here", name.0),
                ));
            }
        }
        let timeout = |set: &Option<Spanned<Timeout>>, seconds| {
            set.as_ref().map_or(Duration::from_secs(seconds), |time| time.get_ref().0)
        };
        let rules = rules(table)?;
        let generation = table.origin.as_ref().map_or(0, |url| {
            let host = origin_host.map_or("", |host| host.0.to_str().unwrap_or_default());
            let tags: Vec<_> = self.purge.tag_headers.iter().map(|name| name.as_str()).collect();
            let (url, tags, rules) = (url.get_ref(), tags.join(" "), rules.shaping_text());
            XxHash64::oneshot(0, format!("{url}\n{host}\n{compress}\n{tags}\n{rules}").as_bytes())
        });
        // A route's own policy is the more specific, even beside a flag.
        let admit = table.admit.as_ref().map_or(self.cache.admit, |admit| admit.get_ref().0);
        self.routes.push(Route {
            name: format!("{} on {site}", path.get_ref()),
            backend,
            origin_host: origin_host.map(|host| host.0.clone()),
            timeouts: Timeouts {
                connect: timeout(&table.connect_timeout, 5),
                response: timeout(&table.response_timeout, 60),
                idle: timeout(&table.idle_timeout, 60),
            },
            rules,
            generation,
            admit,
            gate: ids::gate(table, path, &self.sets, base)?,
            compress,
            request_strip: NameSet::new(&names).map_err(invalid)?,
            response_strip: match backend {
                Backend::Origin(_) => strip::on_exit(&names, &self.purge.tag_headers),
                Backend::Folder(_) | Backend::Deployment(_) => NameSet::new(&names),
            }
            .map_err(invalid)?,
            has_own_strip: !table.strip.0.is_empty(),
        });
        Ok(())
    }

    fn add_origin(
        &mut self,
        table: &RouteTable,
        placed: &Spanned<OriginUrl>,
        origin_host: Option<&str>,
        base: &Path,
    ) -> Result<Backend, Problem> {
        let url = placed.get_ref().clone();

        let address = url.host.parse::<IpAddr>().ok();
        let is_local = url.host == "localhost" || address.is_some_and(|ip| ip.is_loopback());
        let is_us = |us: &std::net::SocketAddr| {
            let is_everywhere =
                us.ip().is_unspecified() || url.host == "localhost" && us.ip().is_loopback();
            us.port() == url.port && (Some(us.ip()) == address || is_local && is_everywhere)
        };
        if self.listen.iter().any(is_us) {
            let why = format!("{url} is the edge's own address; choose another with --listen");
            return Err(Problem::at(placed, why));
        }
        let mut ca = None;
        if let Some(file) = &table.origin_ca {
            if !url.is_secure {
                return Err(Problem::at(file, "`origin_ca` is for an https origin; remove it"));
            }
            let path = ca.insert(base.join(file.get_ref()));
            read_certificates(path).map_err(|why| Problem::at(file, why))?;
        }
        // Certificates seldom name an address.
        let tls_name = origin_host.filter(|_| address.is_some()).unwrap_or(&url.host).to_owned();
        Ok(Backend::Origin(index_of(OriginSettings { url, ca, tls_name }, &mut self.origins)))
    }

    fn add_folder(
        &mut self,
        table: &RouteTable,
        dir: &Spanned<std::path::PathBuf>,
        base: &Path,
        flags: &Flags,
    ) -> Result<Backend, Problem> {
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
        Ok(Backend::Folder(index_of(
            FolderSettings { root, allow_link, compress },
            &mut self.folders,
        )))
    }
}

fn rules(table: &RouteTable) -> Result<Rules, Problem> {
    type Names = Option<Spanned<List<NamePattern>>>;
    fn names(list: &Names) -> impl Iterator<Item = &str> {
        list.iter().flat_map(|list| &list.get_ref().0).map(|name| name.0.as_str())
    }
    let patterns = |list: &Names| names(list).collect::<Patterns>();
    let headers = |list: &Names| {
        names(list).map(|name| name.to_ascii_lowercase().replace('_', "-")).collect()
    };
    let time = |set: &Option<Spanned<Lifetime>>| set.as_ref().map(|time| time.get_ref().0);
    let is_on =
        |set: &Option<Spanned<Switch>>| set.as_ref().is_some_and(|switch| switch.get_ref().0);
    if let (Some(_), Some(second)) = (&table.ttl, &table.override_ttl) {
        return Err(Problem::at(second, "`override_ttl` leaves `ttl` nothing to do; remove one"));
    }
    let by_status = table.status_ttl.iter().flat_map(|table| table.get_ref());
    let lasting = time(&table.override_ttl).or(time(&table.ttl)).map(|t| (Statuses::Lasting, t));
    let tracking = if is_on(&table.ignore_tracking) { TRACKING_PARAMETERS } else { &[] };
    Ok(Rules {
        disabled: table.cache.is_some() && !is_on(&table.cache),
        lifetimes: by_status.map(|(statuses, time)| (statuses.0, time.0)).chain(lasting).collect(),
        override_origin: table.override_ttl.is_some(),
        stale_while_revalidate: time(&table.stale_while_revalidate),
        stale_if_error: time(&table.stale_if_error),
        ignore_query: names(&table.ignore_query).chain(tracking.iter().copied()).collect(),
        keep_query: table.keep_query.is_some().then(|| patterns(&table.keep_query)),
        key_headers: headers(&table.key_headers),
        key_cookies: patterns(&table.key_cookies),
        remove_cookies: patterns(&table.remove_cookies),
        keep_cookies: table.keep_cookies.is_some().then(|| patterns(&table.keep_cookies)),
        bypass_cookies: patterns(&table.bypass_cookies),
        bypass_headers: headers(&table.bypass_headers),
        ignore_client_no_cache: is_on(&table.ignore_client_no_cache),
        store_without_set_cookie: is_on(&table.store_without_set_cookie),
    })
}

pub(super) fn index_of<T: PartialEq>(item: T, items: &mut Vec<T>) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

//! A route's `deployment`, and the `[deployments]` table.

use std::collections::HashMap;
use std::path::Path;

use forestall_setup::Problem;
use forestall_site::{SiteName, StoreUrl};
use serde::Deserialize;
use toml::Spanned;

use super::Size;
use super::intern::index_of;
use crate::route::{Backend, Files, Route};

/// Enough for the filter of a hundred thousand paths, however small the cache is.
const DEFAULT_MEMORY_BYTES_MIN: u64 = 16 << 20;

/// See [deployments](../deployments.md#on-the-edge).
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { store = \"s3://sites\", site = \"shop\" }"
)]
pub(super) struct DeploymentTable {
    /// A folder, `s3://…`, `gs://…` or `az://…`. [flag: --store]
    store: String,
    /// A site's name; `{host}` for the request's host, or `{subdomain}` for its first label.
    /// [default: `{host}`] [flag: --site]
    site: Option<String>,
    /// Serves [previews](../deployments.md#previews) in place of what is live: each deployment at
    /// `ID--SITE.DOMAIN`, and with a `site` also at `ID.DOMAIN`.
    preview_domain: Option<String>,
}

/// See [many sites](../deployments.md#many-sites).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [deployments] table")]
pub(super) struct DeploymentsTable {
    /// For the filters, rules and 404 pages of all sites together: at least `64KiB`. [default: a
    /// quarter of `cache.memory`, and at least 16 MiB]
    memory: Option<Size>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deployments {
    pub(crate) stores: Vec<StoreUrl>,
    pub(crate) sources: Vec<Source>,
    /// By a route's index, the source that stands before its origin, on that route or on another of
    /// its site. It ends with the last route that has one.
    pub(crate) source_of_route: Vec<Option<usize>>,
    /// For the filters, rules and 404 pages of all sites together.
    pub(crate) memory_bytes: u64,
}

/// What one route serves.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    /// An index into the stores.
    pub(crate) store: usize,
    pub(crate) naming: Naming,
    /// In lower case. With one, the host names a deployment, and what is live does not matter.
    pub(crate) preview_domain: Option<String>,
}

/// Which site a request is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Naming {
    Fixed(SiteName),
    /// The one that has its host's name.
    Host,
    /// The one that has the first label of that.
    Subdomain,
}

impl DeploymentTable {
    pub(super) fn from_flags(store: &str, site: Option<&str>) -> DeploymentTable {
        DeploymentTable {
            store: store.to_owned(),
            site: site.map(str::to_owned),
            preview_domain: None,
        }
    }
}

impl Deployments {
    pub(super) fn new(table: DeploymentsTable, memory_bytes: u64) -> Result<Deployments, Problem> {
        let default = (memory_bytes / 4).max(DEFAULT_MEMORY_BYTES_MIN);
        let memory_bytes = table.memory.map_or(default, |size| size.0);
        if memory_bytes < 64 << 10 {
            return Err(Problem::new(
                "`memory` in [deployments] holds no site; give it at least 64KiB",
            ));
        }
        Ok(Deployments {
            stores: Vec::new(),
            sources: Vec::new(),
            source_of_route: Vec::new(),
            memory_bytes,
        })
    }

    /// Returns the index for `Backend::Deployment`.
    pub(super) fn add(
        &mut self,
        table: &Spanned<DeploymentTable>,
        base: &Path,
    ) -> Result<usize, Problem> {
        let DeploymentTable { store, site, preview_domain } = table.get_ref();
        let at = |why: String| Problem::at(table, why);
        let url = store.parse::<StoreUrl>().map_err(at)?.relative_to(base);
        let naming = match site.as_deref().map(str::trim) {
            None | Some("{host}") => Naming::Host,
            Some("{subdomain}") => Naming::Subdomain,
            Some(other) if other.contains('{') => {
                return Err(at(format!(
                    "{other:?} is not a site; write a name, {{host}} or {{subdomain}}"
                )));
            }
            Some(name) => Naming::Fixed(name.parse().map_err(at)?),
        };
        let preview_domain = preview_domain.as_deref().map(parse_domain).transpose().map_err(at)?;
        let store = index_of(url, &mut self.stores);
        Ok(index_of(Source { store, naming, preview_domain }, &mut self.sources))
    }

    /// Records which of one site's `routes` lead to an origin that stands behind a deployment.
    pub(super) fn add_applications(&mut self, routes: &[Route]) {
        let own_source = |route: &Route| match route.files_first {
            Some(Files::Deployment(source)) => Some(source),
            _ => None,
        };
        let mut source_of_origin = HashMap::new();
        for route in routes {
            if let (Backend::Origin(origin), Some(source)) = (&route.backend, own_source(route)) {
                source_of_origin.entry(*origin).or_insert(source);
            }
        }
        for route in routes {
            if let Backend::Origin(origin) = &route.backend
                && let Some(&shared) = source_of_origin.get(origin)
            {
                let length = self.source_of_route.len().max(route.index + 1);
                self.source_of_route.resize(length, None);
                self.source_of_route[route.index] = Some(own_source(route).unwrap_or(shared));
            }
        }
    }

    /// What tells this edge's deployments from another's, for the name of its cache folder.
    pub(super) fn names(&self) -> Vec<String> {
        let name = |source: &Source| match &source.naming {
            Naming::Fixed(site) => format!("{}/{site}", self.stores[source.store]),
            Naming::Host | Naming::Subdomain => self.stores[source.store].to_string(),
        };
        self.sources.iter().map(name).collect()
    }
}

fn parse_domain(text: &str) -> Result<String, String> {
    let domain = text.trim().trim_start_matches('*').trim_matches('.');
    match domain.parse::<SiteName>() {
        Ok(name) => Ok(name.to_string()),
        Err(_) => Err(format!(
            "{text:?} is not a domain; write one such as preview.example, without a scheme or a port"
        )),
    }
}

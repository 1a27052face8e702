//! One configuration with its handlers' state, which all workers share.

use std::mem;
use std::sync::Arc;

use arc_swap::ArcSwap;
use forestall_cache::Scope;
use forestall_fleet::{PurgeOrder, PurgeTarget};

use crate::config::Settings;
use crate::config::ids::SetSettings;
use crate::context::Context;
use crate::edge::{Edge, ProcessState};
use crate::error::StartError;
use crate::handlers::files::FileHandlers;
use crate::handlers::id_filter::Sets;
use crate::handlers::proxy::Fetches;
use crate::message::Request;
use crate::purge;
use crate::route::Backend;
use crate::upstream::Origin;

/// An [`Edge`], with the origins, files and id sets that its routes lead to.
#[derive(Debug)]
pub(crate) struct Services {
    pub(crate) origins: Vec<Arc<Origin>>,
    pub(crate) files: FileHandlers,
    pub(crate) id_sets: Arc<Sets>,
    /// What `sets` was made from.
    set_settings: Vec<SetSettings>,
    pub(crate) fetches: Arc<Fetches>,
    pub(crate) edge: Arc<Edge>,
}

/// The newest configuration.
#[derive(Debug)]
pub(crate) struct Current(ArcSwap<Services>);

impl Services {
    /// Whatever has the same settings as in the `previous` configuration is shared with that.
    pub(crate) fn new(
        mut settings: Settings,
        process: &Arc<ProcessState>,
        tls_port: Option<u16>,
        previous: Option<&Services>,
    ) -> Result<Services, StartError> {
        let mut origins = Vec::new();
        for new in mem::take(&mut settings.origins) {
            let mut old_origins = previous.iter().flat_map(|previous| &previous.origins);
            origins.push(match old_origins.find(|old| old.settings == new) {
                Some(old) => Arc::clone(old),
                None => Arc::new(Origin::new(new, process.workers)?),
            });
        }
        let folders = mem::take(&mut settings.folders);
        let deployments = settings.deployments.clone();
        let set_settings = mem::take(&mut settings.sets);

        let has_parents = origins.iter().any(|origin| origin.settings.are_parents);
        let old_edge = previous.map(|previous| &*previous.edge);
        let edge = Arc::new(Edge::new(settings, process, tls_port, has_parents, old_edge)?);
        let files = FileHandlers::new(folders, deployments, &edge, previous.map(|it| &it.files))?;
        let id_sets = match previous {
            Some(previous) if previous.set_settings == set_settings => {
                Arc::clone(&previous.id_sets)
            }
            _ => Arc::new(Sets::new(set_settings.clone(), process.workers)?),
        };
        Ok(Services { origins, files, id_sets, set_settings, fetches: Arc::default(), edge })
    }

    /// In a dry run, records the request's route and where that leads.
    #[inline]
    pub(crate) fn explain_route(&self, cx: &Context, request: &Request) {
        let Some(trace) = cx.dry_run() else { return };
        let route = cx.route();
        let mut destination = match route.backend {
            Backend::Origin(index) => format!("the origin {}", self.origins[index]),
            Backend::Files(source) => self.files.describe(source),
            Backend::Fixed(index) => self.edge.fixed[index].describe(),
        };
        if let Some(source) = route.files_first {
            destination = format!("{}, and then {destination}", self.files.describe(source));
        }
        trace.step("route", format_args!("{}, to {destination}", route.name));
        if let Some(prefix) = &route.prefix {
            trace.step("sent on as", prefix.strip(&request.target));
        }
    }
}

impl Current {
    pub(crate) fn new(services: Services) -> Current {
        Current(ArcSwap::from_pointee(services))
    }

    pub(crate) fn load(&self) -> Arc<Services> {
        self.0.load_full()
    }

    /// Each connection takes the new configuration with its next request.
    pub(crate) fn replace(&self, services: Services) {
        self.0.swap(Arc::new(services)).edge.retire();
    }
}

impl PurgeTarget for Current {
    fn scopes(&self, order: &PurgeOrder) -> Result<Vec<Scope>, String> {
        purge::scopes(order, &self.load().edge)
    }

    fn after_purge(&self) {
        self.load().edge.cache_folders.mark_soon();
    }
}

//! One configuration with its handlers' state, which all workers share.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use arc_swap::ArcSwap;
use forestall_cache::Scope;
use forestall_fleet::{PurgeOrder, PurgeTarget};
use forestall_tls::server::{AcmeSettings, CertificateFiles};

use crate::config::Settings;
use crate::config::ids::SetSettings;
use crate::edge::{Edge, ProcessState};
use crate::error::StartError;
use crate::handlers::files::FileHandlers;
use crate::handlers::id_filter::Sets;
use crate::handlers::proxy::Fetches;
use crate::metrics::RouteMetrics;
use crate::purge;
use crate::route::{PasswordFile, Router};
use crate::upstream::Origin;

/// An [`Edge`], with its routes and the origins, files and id sets that they lead to.
#[derive(Debug)]
pub(crate) struct Services {
    pub(crate) router: Arc<Router>,
    pub(crate) certificate_files: Vec<CertificateFiles>,
    pub(crate) acme: Option<AcmeSettings>,
    pub(crate) password_files: Vec<Arc<PasswordFile>>,
    pub(crate) origins: Vec<Arc<Origin>>,
    pub(crate) files: FileHandlers,
    pub(crate) id_sets: Arc<Sets>,
    /// What `sets` was made from.
    set_settings: Vec<SetSettings>,
    pub(crate) fetches: Arc<Fetches>,
    pub(crate) route_metrics: RouteMetrics,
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
        settings.file_warnings().for_each(|warning| tracing::warn!("{warning}"));
        let old_origins = previous.iter().flat_map(|previous| &previous.origins);
        let old_origins: HashMap<_, _> = old_origins.map(|old| (&old.settings, old)).collect();
        let mut origins = Vec::new();
        for new in mem::take(&mut settings.origins) {
            origins.push(match old_origins.get(&new) {
                Some(old) => Arc::clone(old),
                None => Arc::new(Origin::new(new, process.workers)?),
            });
        }
        let folders = mem::take(&mut settings.folders);
        let deployments = settings.deployments.clone();
        let set_settings = mem::take(&mut settings.sets);

        let has_parents = origins.iter().any(|origin| origin.settings.are_parents);
        let mut router = mem::take(&mut settings.router);
        if let Some(previous) = previous {
            keep_rate_counts(&mut router, &previous.router);
        }
        let router = Arc::new(router);
        let certificate_files = mem::take(&mut settings.tls.files);
        let acme = settings.tls.acme.take();
        let password_files = mem::take(&mut settings.password_files);
        let edge = Arc::new(Edge::new(settings, &router, process, tls_port, has_parents)?);
        let files = FileHandlers::new(folders, deployments, &edge, previous.map(|it| &it.files))?;
        let id_sets = match previous {
            Some(previous) if previous.set_settings == set_settings => {
                Arc::clone(&previous.id_sets)
            }
            _ => Arc::new(Sets::new(set_settings.clone(), process.workers)?),
        };
        let labels = router
            .routes
            .iter()
            .map(|route| (router.sites[route.site].log.label.as_str(), router.label_of(route)));
        let old_metrics = previous.map(|previous| &previous.route_metrics);
        let route_metrics = RouteMetrics::new(labels, process.workers, old_metrics);
        Ok(Services {
            router,
            certificate_files,
            acme,
            password_files,
            origins,
            files,
            id_sets,
            set_settings,
            fetches: Arc::default(),
            route_metrics,
            edge,
        })
    }
}

/// A rate limit that is the same as in the `previous` configuration keeps its counts.
fn keep_rate_counts(router: &mut Router, previous: &Router) {
    let old_rates = previous.routes.iter().flat_map(|route| &route.rate);
    let old_rates: HashMap<_, _> = old_rates.map(|rate| (rate.settings(), rate)).collect();
    for route in router.routes.iter_mut().filter_map(Arc::get_mut) {
        if let Some(rate) = &mut route.rate
            && let Some(old) = old_rates.get(&rate.settings())
        {
            *rate = Arc::clone(old);
        }
    }
}

impl Current {
    pub(crate) fn new(services: Services) -> Current {
        services.edge.newest_router.store(Arc::clone(&services.router));
        Current(ArcSwap::from_pointee(services))
    }

    pub(crate) fn load(&self) -> Arc<Services> {
        self.0.load_full()
    }

    /// Each connection takes the new configuration with its next request.
    pub(crate) fn replace(&self, services: Services) {
        services.edge.newest_router.store(Arc::clone(&services.router));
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

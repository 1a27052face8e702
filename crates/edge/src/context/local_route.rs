//! One worker's handle on a route.

use std::sync::Arc;

use crate::metrics::RouteCounters;
use crate::route::{Route, SiteLog};

/// It is held in an `Rc`, which is cloned without an atomic operation.
#[derive(Debug)]
pub(crate) struct LocalRoute {
    pub(crate) route: Arc<Route>,
    pub(crate) site_log: Arc<SiteLog>,
    /// The route's name without its site's.
    pub(crate) label: String,
    pub(crate) counters: Arc<RouteCounters>,
}

impl std::ops::Deref for LocalRoute {
    type Target = Route;

    #[inline]
    fn deref(&self) -> &Route {
        &self.route
    }
}

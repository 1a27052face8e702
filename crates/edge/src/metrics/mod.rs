//! What the edge counts. This module imports nothing that it counts: the admin port collects the
//! other figures from their owners.

mod counters;
mod histogram;
mod limits;
mod origin_costs;
mod routes;

pub(crate) use counters::{Counter, Counters};
pub(crate) use histogram::CoarseHistogram;
pub(crate) use limits::{Limit, LimitCounts};
pub(crate) use origin_costs::OriginCosts;
pub(crate) use routes::{RouteCounters, RouteMetrics};

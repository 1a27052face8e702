//! What the edge counts. This module imports nothing that it counts: the admin port collects the
//! other figures from their owners.

mod counters;
mod limits;

pub(crate) use counters::{Counter, Counters};
pub(crate) use limits::{Limit, LimitCounts};

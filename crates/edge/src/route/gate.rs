//! A route's id filter, as configured. `handlers::id_filter` applies it.

use bytes::Bytes;
use forestall_http1::Headers;
use regex::bytes::Regex;

use super::id_place::IdPlace;

/// Which id set a route uses, and how.
#[derive(Debug)]
pub(crate) struct Gate {
    /// An index into the configuration's id sets.
    pub(crate) set: usize,
    /// Without one, the route refuses nothing, and only announces the ids that requests create.
    pub(crate) place: Option<IdPlace>,
    /// Only text that matches is treated as an id.
    pub(crate) pattern: Option<Regex>,
    /// The headers of the 404 for an absent id.
    pub(crate) headers: Headers,
    /// The body of that 404.
    pub(crate) body: Bytes,
}

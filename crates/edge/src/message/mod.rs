//! Requests, responses and bodies, in the one form that every protocol is converted to.

mod annotations;
mod body;
mod miss_reason;
mod outcome;
mod request;
mod request_id;
mod response;
mod sources;
mod strip;
mod target;

pub(crate) use annotations::Script;
pub(crate) use body::{Body, Frame, Source, Tunnel};
pub(crate) use miss_reason::MissReason;
pub(crate) use outcome::{
    CACHE_RESULTS, CacheResult, ForwardInfo, ForwardReason, Outcome, STALE_IF_ERROR,
};
pub(crate) use request::{Request, without_port};
pub(crate) use request_id::{RequestId, to_hex};
pub(crate) use response::{CLOSE_CONNECTION, PLAIN_TEXT, Response, X_ACCEL_REDIRECT, X_ROBOTS_TAG};
pub(crate) use strip::{HOP_BY_HOP, StripList};
pub(crate) use target::{Target, ascii_str, resolve_reference};

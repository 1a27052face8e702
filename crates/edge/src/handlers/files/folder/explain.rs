//! What `explain` says about a folder.

use std::io;

use forestall_site::{FilterState, Folder};
use http::StatusCode;

use crate::context::Trace;
use crate::edge::Edge;
use crate::message::Response;

pub(super) fn path_filter(trace: &Trace, edge: &Edge, folder: &Folder, may_exist: bool) {
    if !may_exist {
        trace.step("path filter", "absent");
        trace.set_verdict("A 404 from the path filter, without touching storage.");
    } else if !edge.filters {
        trace.step("path filter", "maybe, since filters are off");
    } else if let FilterState::Maybe(why) = folder.filter_state() {
        trace.step("path filter", format_args!("maybe, since {why}"));
    } else {
        trace.step("path filter", "maybe");
    }
}

pub(super) fn stored(trace: &Trace, is_cached: bool) {
    trace.step("stored", if is_cached { "in memory, until the folder changes" } else { "nothing" });
}

pub(super) fn file(trace: &Trace, name: &[u8], is_cached: bool) -> Response {
    let name = String::from_utf8_lossy(name);
    let source = if is_cached { "memory" } else { "storage" };
    trace.conclude(StatusCode::OK, format_args!("The file {name}, from {source}."))
}

pub(super) fn not_in_storage(trace: &Trace) {
    trace.set_verdict("A 404, after one look in storage.");
}

pub(super) fn storage_error(trace: &Trace, error: &io::Error) -> Response {
    let verdict = format!("A 503: storage cannot be read: {error}.");
    trace.conclude(StatusCode::SERVICE_UNAVAILABLE, verdict)
}

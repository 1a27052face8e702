//! What `explain` says about a deployment. A dry run loads the site as a request would, but caches
//! no object.

use forestall_site::{Deployment, Indexed, StorageError};
use http::StatusCode;

use super::site::{Site, SiteState};
use crate::context::Trace;
use crate::message::Response;

pub(super) fn refusal(trace: &Trace, response: &Response) {
    trace.set_verdict(format_args!("A {}.", String::from_utf8_lossy(&response.text()).trim()));
}

pub(super) fn site_state(trace: &Trace, site: &Site, state: &SiteState) {
    if let Some(why) = &state.poll_error {
        trace.step("storage", why);
    }
    if let Some(active) = &state.active {
        trace.step("deployment", format_args!("{} of {}", active.live.id(), site.store.name()));
    }
}

pub(super) fn path_filter(trace: &Trace, live: &Deployment, may_exist: bool) {
    match live.filter_error() {
        Some(why) => trace.step("path filter", format_args!("maybe, since {why}")),
        None => trace.step("path filter", if may_exist { "maybe" } else { "absent" }),
    }
}

pub(super) fn file(trace: &Trace, found: &Indexed) -> Response {
    let name = String::from_utf8_lossy(&found.name);
    let dropped = if found.file.until == 0 { "" } else { ", which was dropped but is still kept" };
    trace.conclude(StatusCode::OK, format_args!("The file {name}{dropped}."))
}

pub(super) fn not_found(trace: &Trace, has_read_index: bool) {
    trace.set_verdict(if has_read_index {
        "A 404, after one look in the index."
    } else {
        "A 404 from the path filter, without reading the index."
    });
}

pub(super) fn unconfirmed_not_found(trace: &Trace) {
    trace.set_verdict("A 503: a newer deployment may have this path, and storage cannot say.");
}

pub(super) fn index_error(trace: &Trace, error: &StorageError) {
    trace.set_verdict(format_args!("A 503, unless it is cached: {error}."));
}

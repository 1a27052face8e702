//! What `explain` says about any site, whether it is a folder or a deployment.

use forestall_site::{HeaderEdits, RequestPath, ResolvedRule};
use http::StatusCode;

use crate::context::Trace;
use crate::message::{Request, Response};
use crate::route::Route;

pub(super) fn routed_by_file(trace: &Trace, file: &[u8]) {
    let file = String::from_utf8_lossy(file);
    trace.step("path", format_args!("the route below has another name of {file}"));
}

/// The files gave a 404. If the route withholds the path, that is the reason to name.
pub(super) fn not_found(trace: &Trace, route: &Route, request: &Request) {
    if is_withheld(route, request) {
        trace.set_verdict("A 404: a site with an origin does not serve scripts as files.");
    }
}

/// The files gave a 404, so their verdict becomes a step on the way to the origin.
pub(super) fn passed_to_origin(trace: &Trace, route: &Route, request: &Request) {
    let verdict = trace.take_verdict();
    if is_withheld(route, request) {
        trace.step("files", "skipped, since this is the name of a server-side file");
    } else {
        trace.step("files", verdict);
    }
}

fn is_withheld(route: &Route, request: &Request) -> bool {
    request.target.normal_path().is_ok_and(|path| route.withholds(&path))
}

pub(super) fn file_wins(trace: &Trace, rule: &ResolvedRule) {
    let line = format!("line {}", rule.line);
    let place = rule.source.as_deref().unwrap_or(&line);
    trace.step("_redirects", format_args!("{place} matches, but a file wins"));
}

pub(super) fn header_edits(trace: &Trace, edits: &HeaderEdits) {
    let names: Vec<_> = edits.names().map(|name| name.as_str()).collect();
    if !names.is_empty() {
        trace.step("_headers", names.join(", "));
    }
}

pub(super) fn too_many_headers(trace: &Trace, why: &str) {
    trace.set_verdict(format_args!("A 500: {why}."));
}

pub(super) fn method_not_allowed(trace: &Trace) {
    trace.set_verdict("A 405: a site answers only GET and HEAD.");
}

pub(super) fn rule_applies(trace: &Trace, rule: &ResolvedRule) -> Response {
    let ResolvedRule { status, target, .. } = rule;
    let what = if status.is_redirection() { "to" } else { "with the file at" };
    let verdict = format!("A {} {what} {target}, by {}.", status.as_str(), rule.place());
    trace.conclude(*status, verdict)
}

pub(super) fn proxy_rule(trace: &Trace, rule: &ResolvedRule) {
    trace.step("_redirects", format_args!("{} proxies to {}", rule.place(), rule.target));
}

pub(super) fn refused_proxy(trace: &Trace, origin: &str) {
    trace.set_verdict(format_args!("A 502: the site's `allow_proxy` does not have {origin}."));
}

/// The path lacks its trailing slash, or has one too many.
pub(super) fn slash_redirect(trace: &Trace, request: &Request, path: &RequestPath<'_>) -> Response {
    let location = path.redirect(request.target.query());
    trace.conclude(StatusCode::MOVED_PERMANENTLY, format_args!("A 301 to {location}."))
}

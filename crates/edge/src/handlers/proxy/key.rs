//! Builds a request's cache key, and takes from the request what the key leaves out.
//!
//! The key starts with the client's URL, so that a purge finds it. All else that shapes the request
//! to the origin follows, a line each. Being wrong here serves one user's page to another.

use std::borrow::Cow;

use forestall_http1::Buffer;
use forestall_policy::key::SEPARATOR;

use crate::context::Context;
use crate::message::{Request, Target};

#[inline]
pub(super) fn prepare(cx: &Context, request: &mut Request) -> Buffer {
    let route = cx.route();
    let rules = &route.rules;
    rules.filter_cookies(&mut request.headers);
    if rules.changes_query() || route.key_host.is_some() {
        remove_ignored_parts(cx, request);
    }
    let target = request.client_target().as_str();
    let mut key = rules.key(request.scheme(), &request.authority, target, &request.headers);
    if route.has_rules || request.has_annotations() {
        append_what_rules_change(cx, request, &mut key);
    }
    key
}

#[inline(never)]
fn remove_ignored_parts(cx: &Context, request: &mut Request) {
    let route = cx.route();
    if let Some(host) = &route.key_host {
        request.authority = host.as_str().into();
    }
    request.edit_targets(|target| match route.rules.normalise_query(target.as_str()) {
        // A borrowed result may still be shorter than the original.
        Cow::Borrowed(same) if same.len() == target.as_str().len() => None,
        changed => Some(Target::new(&changed)),
    });
    // The rewritten path has passed the access rules, so only its query is made again.
    if let Some(template) = &route.rewrite
        && let Some(before) = &request.annotations().rewritten
        && let Ok(after) = template.render_target(&cx.inputs(request))
    {
        let rewritten = after.with_path(before.path());
        request.annotate().rewritten = Some(rewritten);
    }
}

#[inline(never)]
fn append_what_rules_change(cx: &Context, request: &Request, key: &mut Vec<u8>) {
    let route = cx.route();
    let annotations = request.annotations();
    let mut append = |label: &str, value: &[u8]| {
        key.push(SEPARATOR);
        key.extend_from_slice(label.as_bytes());
        // Escaped, since a decoded value may hold a line break.
        key.extend(value.escape_ascii());
    };
    if annotations.is_rerouted || route.shares_urls {
        append("route ", route.id.as_bytes());
    }
    if annotations.client_target.is_some() {
        append("rerouted ", request.target.as_sent());
    }
    if let Some(rewritten) = &annotations.rewritten {
        append("rewritten ", rewritten.as_sent());
    }
    if let Some(script) = &annotations.script {
        append("script ", &script.name);
        append("path info ", &script.path_info);
    }
    if let (Some(user), true) = (&annotations.user, route.is_cgi) {
        append("user ", user.as_bytes());
    }
    if let Some(switch) = &annotations.deployment_switch {
        append("switch ", switch.to_string().as_bytes());
    }
    for template in &route.keyed_values {
        append("value ", &template.render(&cx.inputs(request).for_key()));
    }
}

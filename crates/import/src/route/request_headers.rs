//! `proxy_set_header`.

use super::{Route, or_left_out};
use crate::condition::Test;
use crate::nginx::Directive;
use crate::origins::split_authority;
use crate::script::Run;
use crate::toml::subkey;

/// The edge frames messages and passes WebSockets on by itself.
const OF_THE_CONNECTION: &str = "connection upgrade keep-alive te transfer-encoding expect \
    content-length proxy-connection proxy-authorization http2-settings";

/// Whether a rule may name it.
pub(crate) fn is_header_name(name: &str) -> bool {
    name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        && !name.eq_ignore_ascii_case("host")
        && !is_of_the_connection(name)
}

pub(super) fn is_of_the_connection(name: &str) -> bool {
    let name = name.replace('_', "-");
    OF_THE_CONNECTION.split(' ').any(|it| it.eq_ignore_ascii_case(&name))
}

/// `own_host` is what nginx sends as `Host` unless it is told otherwise.
pub(super) fn add(run: &mut Run<'_, '_>, own_host: &str, route: &mut Route) {
    route.keys.set("origin_host", own_host);
    for directive in run.scope.all("proxy_set_header") {
        let added = add_header(run, directive, route);
        or_left_out(run, directive, added);
    }
}

fn add_header(
    run: &mut Run<'_, '_>,
    directive: &Directive,
    route: &mut Route,
) -> Result<(), String> {
    let name = directive.arg(0);
    let word = directive.arg(1);
    let lowercase = name.to_ascii_lowercase();
    if lowercase == "host" {
        return set_host(run, directive, route);
    }
    let passes_its_own = word.strip_prefix("$http_") == Some(&lowercase.replace('-', "_"));
    if is_of_the_connection(name)
        || copied_header(run, directive).is_some()
        || passes_its_own && !lowercase.starts_with("x-")
    {
        return Ok(());
    }
    if !is_header_name(name) {
        return Err(format!("`{name}` is not a header's name"));
    }
    // The client's own header must not arrive in place of one that cannot be written.
    let key = subkey("headers.set_request", name);
    let value = run.expand(word).inspect_err(|_| route.keys.set(&key, ""))?;
    let template = value.header_template().inspect_err(|_| route.keys.set(&key, ""))?;
    let is_https = run.facts.known(&Test::equals("scheme", "https"));
    match (lowercase.as_str(), template.as_str()) {
        ("x-forwarded-for", "{client}") | ("x-forwarded-host", "{host}") => {}
        ("x-forwarded-proto", "{scheme}") | ("proxy", "") => {}
        ("x-request-id", "{request_id}") => {}
        ("x-forwarded-proto", "https") if is_https == Some(true) => {}
        ("x-forwarded-proto", "http") if is_https == Some(false) => {}
        _ if name.contains(['_', '.'])
            && value.placeholders().any(|it| matches!(it, "user" | "subject")) =>
        {
            route.keys.set(&key, "");
            return Err("write the name of a header for the user with dashes".to_owned());
        }
        _ => route.keys.set(&key, template),
    }
    Ok(())
}

fn set_host(run: &mut Run<'_, '_>, directive: &Directive, route: &mut Route) -> Result<(), String> {
    if directive.arg(1).starts_with("$proxy_host") {
        return Ok(());
    }
    let host = run.expand(directive.arg(1))?;
    match host.constant() {
        Some(host) if split_authority(host).is_some() => route.keys.set("origin_host", host),
        Some("" | "_") => route.keys.remove("origin_host"),
        None if host.start().is_empty()
            && matches!(host.placeholders().next(), Some("host" | "hostname")) =>
        {
            route.keys.remove("origin_host");
        }
        _ => return Err("the origin gets either the client's Host or a fixed one".to_owned()),
    }
    Ok(())
}

/// The header of an `auth_request`'s answer that this `proxy_set_header` passes on.
pub(super) fn copied_header(run: &Run<'_, '_>, directive: &Directive) -> Option<String> {
    run.scope.get("auth_request").filter(|it| it.arg(0) != "off")?;
    let name = directive.arg(0);
    if !is_header_name(name) || name.contains(['_', '.']) {
        return None;
    }
    let sets = run.scope.all("auth_request_set");
    let set = sets.iter().find(|set| set.arg(0) == directive.arg(1))?;
    Some(set.arg(1).strip_prefix("$upstream_http_")?.replace('_', "-"))
}

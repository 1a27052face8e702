//! `PURGE` and `BAN`, as applications send them to Varnish.
//!
//! Their regular expressions are parsed, never run: a purge costs the same however much is stored.
//! One that is more than a list of tags or a prefix is refused, so nothing stays stale unnoticed.

use std::net::SocketAddr;
use std::sync::Arc;

use forestall_fleet::PurgeOrder;
use forestall_http1::name::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderName, Method, StatusCode, Version};

use crate::config::PurgeSettings;
use crate::context::{Client, Context};
use crate::message::{Request, Response};
use crate::purge::{self, Purged};

/// Headers that proxies add, or that only browsers send, start with one of these.
const RELAY_HEADER_PREFIXES: [&str; 9] = [
    "cdn-loop",
    "cf-connecting-ip",
    "forwarded",
    "sec-fetch-site",
    "true-client-ip",
    "via",
    "x-client-ip",
    "x-forwarded-",
    "x-real-ip",
];

/// Plugins such as Proxy Cache Purge say in this header whether the URL is a regular expression.
const PURGE_METHOD: &str = "x-purge-method";

/// A header with one of these words in its name may select what to purge, for some plugin.
const SELECTOR_WORDS: [&str; 20] = [
    "ban",
    "host",
    "invalidate",
    "invalidation",
    "keys",
    "path",
    "pattern",
    "prefix",
    "purge",
    "regex",
    "regexp",
    "softpurge",
    "surrogate",
    "tag",
    "tags",
    "uri",
    "url",
    "urls",
    "xkey",
    "ykey",
];
/// A header whose name ends in one of these selects nothing. A hard purge can replace a soft one.
const HARMLESS_SUFFIXES: [&str; 4] = ["-auth", "-secret", "-token", "soft-purge"];
/// FOSHttpCache sends these beside tags. They can only narrow what the tags cover.
const NARROWING_HEADERS: [&str; 2] = ["x-host", "x-url"];

/// Whether [`handle`] answers this method. Such a request never reaches an origin, which might
/// trust whatever comes from our address.
#[inline]
pub(crate) fn is_purge(method: &Method) -> bool {
    // Only the first two are supported. The rest are here to be refused, since an origin that
    // answers any method would give them a 200.
    matches!(
        method.as_str(),
        "PURGE" | "BAN" | "PURGEALL" | "PURGEKEYS" | "SOFTPURGE" | "FULLBAN" | "URIBAN"
    )
}

/// `request` must not have been stripped, since its tags may be in an internal header.
pub(crate) async fn handle(cx: &Context, request: &Request) -> Response {
    if let Some(trace) = cx.dry_run() {
        // A dry run has no real client to check.
        let verdict = "A purge, if the client is in `allow` under [purge], and else a 405. It \
                       reaches no route.";
        return trace.conclude(StatusCode::OK, verdict);
    }
    if let Err(why) = check_sender(&cx.client, request) {
        return Response::message(StatusCode::METHOD_NOT_ALLOWED, why);
    }
    let order = match parse_order(&cx.edge().purge, request) {
        Ok(order) => order,
        Err(why) => return Response::message(StatusCode::BAD_REQUEST, why),
    };

    // It runs in its own task, since some applications disconnect without waiting for the response.
    let edge = Arc::clone(cx.edge());
    let task = tokio::task::spawn_local(async move { purge::execute(&order, &edge).await });
    match task.await {
        Ok(Ok(Purged { warning: None, .. })) => Response::message(StatusCode::OK, "purged"),
        Ok(Ok(Purged { warning: Some(warning), .. })) => {
            Response::message(StatusCode::OK, format!("purged; {warning}"))
        }
        Ok(Err(error)) => error.to_response(),
        Err(_) => Response::message(StatusCode::SERVICE_UNAVAILABLE, "the edge is stopping"),
    }
}

/// A proxy on an allowed address would let every visitor purge, so any sign of one is refused.
fn check_sender(client: &Client, request: &Request) -> Result<(), String> {
    let settings = &client.edge.purge;
    if !settings.allow.iter().any(|network| network.contains(&client.address)) {
        return Err(format!("{} is not in `allow` under [purge]", client.address));
    }
    for name in lowercase_names(request) {
        let is_relay_header = name == "x-varnish"
            || RELAY_HEADER_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix));
        if name == client.edge.clients.address_header
            || (is_relay_header && !settings.ignore_headers.contains(&name))
        {
            return Err(format!(
                "{name} shows that a proxy relayed this; send it straight to the edge, or if the \
                 application sets that header, add it to `ignore_headers` under [purge]"
            ));
        }
    }
    match settings.listen {
        Some(listener) if !is_on_listener(client.local, listener) => {
            Err("this port takes no purges; send them to `listen` under [purge]".to_owned())
        }
        // By default nginx adds no header, and only the version shows that it is there.
        None if request.version == Version::HTTP_10 => {
            Err("HTTP/1.0 suggests that a proxy relayed this; send HTTP/1.1 straight to the edge, \
                 or set `listen` under [purge]"
                .to_owned())
        }
        _ => Ok(()),
    }
}

/// Whether a connection to the address `local` came through `listener`.
fn is_on_listener(local: SocketAddr, listener: SocketAddr) -> bool {
    let is_wildcard = listener.ip().is_unspecified() && listener.is_ipv4() == local.is_ipv4();
    local == listener || (is_wildcard && local.port() == listener.port())
}

fn parse_order(settings: &PurgeSettings, request: &Request) -> Result<PurgeOrder, String> {
    if !matches!(request.method.as_str(), "PURGE" | "BAN") {
        return Err(format!("{} is not supported; send PURGE or BAN", request.method));
    }
    let has_body = request.headers.get(CONTENT_LENGTH).is_some_and(|length| length != b"0")
        || request.headers.contains(TRANSFER_ENCODING);
    if has_body {
        return Err("a body is not read; name a URL in the path, or tags in a header".to_owned());
    }

    // Literal, since these requests have their own escapes, and their names are checked here.
    let mut order = PurgeOrder { literal: true, ..PurgeOrder::default() };
    for name in &settings.request_headers {
        for value in request.headers.get_all(name) {
            let text = str::from_utf8(value).ok();
            if text.and_then(|text| purge::parse_tag_list(text, &mut order)).is_none() {
                return Err(format!(
                    "{name} is not a list of tags or `.*`; other expressions and URLs are not \
                     supported. In a tag that only looks like one, put `\\` before each sign"
                ));
            }
        }
    }
    let has_tags = order.all || !order.tags.is_empty();
    for name in lowercase_names(request) {
        if is_unsupported_selector(settings, &name, has_tags) {
            return Err(format!(
                "{name} seems to name what to purge, and is not read. Under [purge], add it to \
                 `request_headers` if it lists tags, or to `ignore_headers` if it names nothing"
            ));
        }
    }
    if !has_tags {
        add_target(settings, request, &mut order)?;
    }
    Ok(order)
}

/// Whether a header may select something that the purge would not cover.
fn is_unsupported_selector(settings: &PurgeSettings, name: &HeaderName, has_tags: bool) -> bool {
    let text = name.as_str();
    let is_understood = matches!(text, "host" | PURGE_METHOD)
        || settings.request_headers.contains(name)
        || settings.ignore_headers.contains(name)
        || HARMLESS_SUFFIXES.iter().any(|suffix| text.ends_with(suffix))
        || text.starts_with("x-datadog-")
        || (has_tags && NARROWING_HEADERS.contains(&text));
    if is_understood {
        return false;
    }
    text == "key"
        || text.ends_with("cache-key")
        || text.split(['-', '_']).any(|word| SELECTOR_WORDS.contains(&word))
}

/// Adds the request's own URL to `order`. It is a prefix if it ends in `*` or `.*`.
fn add_target(
    settings: &PurgeSettings,
    request: &Request,
    order: &mut PurgeOrder,
) -> Result<(), String> {
    let target = request.target.as_str();
    let is_ban = request.method.as_str() == "BAN";
    if is_ban && target == "/" {
        return Err(
            "the BAN names no tags; add its header to `request_headers` under [purge]".into()
        );
    }
    let before_wildcard = target.strip_suffix(".*").or(target.strip_suffix('*'));
    let has_wildcard = before_wildcard.is_some();
    let target = before_wildcard.unwrap_or(target);
    // Varnish's usual ban matches its path as an expression, so it covers all that starts with it.
    let is_prefix = has_wildcard || is_ban;
    if purge::check_url(target).is_err() || (is_prefix && target.contains(['+', '(', '$'])) {
        return Err("the path is an expression or a list; only a URL, or a prefix and `.*`, can \
                    be purged. In a URL that only looks like one, percent-encode the signs"
            .into());
    }
    check_purge_method(settings, request, has_wildcard)?;

    // On the visitors' port, a proxy that adds no header may have sent it, with its address as
    // Host.
    let is_for_every_host = settings.listen.is_some() && purge::is_address(&request.authority);
    let url = if is_for_every_host {
        target.to_owned()
    } else {
        format!("http://{}{target}", request.authority)
    };
    if is_prefix {
        order.prefixes.push(url);
    } else {
        order.urls.push(url);
    }
    Ok(())
}

fn check_purge_method(
    settings: &PurgeSettings,
    request: &Request,
    has_wildcard: bool,
) -> Result<(), String> {
    if settings.ignore_headers.iter().any(|name| name == PURGE_METHOD) {
        return Ok(());
    }
    let Some(method) = request.headers.get(PURGE_METHOD) else { return Ok(()) };
    match method.to_ascii_lowercase().as_slice() {
        b"default" | b"exact" => Ok(()),
        b"regex" if has_wildcard => Ok(()),
        _ => Err(format!(
            "{PURGE_METHOD} must be `default` or `exact`, or `regex` with a path that ends in `.*`"
        )),
    }
}

fn lowercase_names(request: &Request) -> impl Iterator<Item = HeaderName> {
    request.headers.names().map(|name| name.to_header_name())
}

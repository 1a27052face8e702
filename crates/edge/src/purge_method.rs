//! `PURGE` and `BAN`, as applications send them to Varnish.
//!
//! Their regular expressions are read, never run: a purge costs the same however much is stored.
//! One that is more than a list of tags or a prefix is refused, so nothing stays stale in silence.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderName, Method, StatusCode, Version};

use crate::admin::{PurgeOrder, Purged, carry_out};
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::purge_names;
use crate::reply::{Reply, Step};

/// How the names of headers begin that proxies add, or that only browsers send.
const RELAYED: [&str; 9] = [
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

/// Proxy Cache Purge and its like say here how the URL is to be read.
const PURGE_METHOD: &str = "x-purge-method";

/// A header with one of these words in its name says what to purge, in some plugin's way.
const NAMING_WORDS: [&str; 20] = [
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
/// Unless its name ends so. A hard purge does for a soft one.
const HARMLESS_ENDINGS: [&str; 4] = ["-auth", "-secret", "-token", "soft-purge"];
/// Beside tags, FOSHttpCache sends these. They can only narrow what the tags cover.
const NARROWING: [&str; 2] = ["x-host", "x-url"];

/// What applications put around a tag so that it matches only as a whole.
const OPENINGS: [&str; 5] = ["(^|,)", "(^|\\s)", "(^| )", "(\\s|^)", "\\b"];
const CLOSINGS: [&str; 5] = ["(,|$)", "(\\s|$)", "( |$)", "($|\\s)", "\\b"];

#[inline]
pub(crate) fn is_purge(method: &Method) -> bool {
    // The others are refused. An origin that answers any method would say 200 to them.
    matches!(
        method.as_str(),
        "PURGE" | "BAN" | "PURGEALL" | "PURGEKEYS" | "SOFTPURGE" | "FULLBAN" | "URIBAN"
    )
}

/// These never reach an origin, which might trust whatever comes from our address.
pub(crate) fn answer(client: &Arc<Client>, head: Parts) -> Step {
    let (order, client) = match read(client, head) {
        Ok(order) => (order, Arc::clone(client)),
        Err(refusal) => return Step::Now(*refusal),
    };
    // A task of its own, since some applications hang up without waiting for the answer.
    let purge = tokio::spawn(async move { carry_out(&order, client.edge()).await });
    Step::later(async {
        match purge.await {
            Ok(Ok(Purged { warning: None, .. })) => Reply::refuse(StatusCode::OK, "purged"),
            Ok(Ok(Purged { warning: Some(why), .. })) => {
                Reply::refuse(StatusCode::OK, format!("purged; {why}"))
            }
            Ok(Err(refusal)) => *refusal,
            Err(_) => Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, "the edge is stopping"),
        }
    })
}

fn read(client: &Client, head: Parts) -> Result<PurgeOrder, Box<Reply>> {
    // Nothing is stripped, since the tags may lie in an internal header.
    let request = &Inbound::clean(head, None, &client.local)?;
    let refuse = |status, why| Box::new(Reply::refuse(status, why));
    check_sender(client, request).map_err(|why| refuse(StatusCode::METHOD_NOT_ALLOWED, why))?;
    order(client.edge(), request).map_err(|why| refuse(StatusCode::BAD_REQUEST, why))
}

/// A proxy on a listed address would lend that address to every visitor, so any sign of one counts.
fn check_sender(client: &Client, request: &Inbound) -> Result<(), String> {
    let edge = client.edge();
    if !edge.purge.allow.iter().any(|network| network.contains(&client.address)) {
        return Err(format!("{} is not in `allow` under [purge]", client.address));
    }
    let shows_proxy = |name: &&HeaderName| {
        let is_usual =
            *name == "x-varnish" || RELAYED.iter().any(|start| name.as_str().starts_with(start));
        *name == edge.clients.address_header
            || (is_usual && !edge.purge.ignore_headers.contains(name))
    };
    if let Some(name) = request.headers.keys().find(shows_proxy) {
        return Err(format!(
            "{name} shows that a proxy relayed this; send it straight to the edge, or if the \
             application sets that header, add it to `ignore_headers` under [purge]"
        ));
    }
    match edge.purge.listen {
        Some(address) if !has_connected_to(client, address) => {
            Err("this port takes no purges; send them to `listen` under [purge]".to_owned())
        }
        // With no settings, nginx adds no header, and only this gives it away.
        None if request.version == Version::HTTP_10 => {
            Err("HTTP/1.0 suggests that a proxy relayed this; send HTTP/1.1 straight to the edge, \
                 or set `listen` under [purge]"
                .to_owned())
        }
        _ => Ok(()),
    }
}

fn has_connected_to(client: &Client, listener: SocketAddr) -> bool {
    let local = client.local.to_str().ok().and_then(|text| text.parse::<SocketAddr>().ok());
    local.is_some_and(|local| {
        let is_on_any = listener.ip().is_unspecified() && listener.is_ipv4() == local.is_ipv4();
        local == listener || (is_on_any && local.port() == listener.port())
    })
}

fn order(edge: &Edge, request: &Inbound) -> Result<PurgeOrder, String> {
    if !matches!(request.method.as_str(), "PURGE" | "BAN") {
        return Err(format!("{} is not supported; send PURGE or BAN", request.method));
    }
    let length = request.headers.get(CONTENT_LENGTH);
    if length.is_some_and(|length| length != "0") || request.headers.contains_key(TRANSFER_ENCODING)
    {
        return Err("a body is not read; name a URL in the path, or tags in a header".to_owned());
    }
    // Names are checked here, since these requests have their own ways to escape a character.
    let mut order = PurgeOrder { literal: true, ..PurgeOrder::default() };
    for name in &edge.purge.request_headers {
        for line in request.headers.get_all(name) {
            let text = str::from_utf8(line.as_bytes()).ok();
            text.and_then(|text| read_tags(text, &mut order)).ok_or_else(|| {
                format!(
                    "{name} is not a list of tags or `.*`; other expressions and URLs are not \
                     supported. In a tag that only looks like one, put `\\` before each sign"
                )
            })?;
        }
    }
    let has_tags = order.all || !order.tags.is_empty();
    if let Some(name) = request.headers.keys().find(|name| is_unread(edge, name, has_tags)) {
        return Err(format!(
            "{name} seems to name what to purge, and is not read. Under [purge], add it to \
             `request_headers` if it lists tags, or to `ignore_headers` if it names nothing"
        ));
    }
    if !has_tags {
        read_target(edge, request, &mut order)?;
    }
    Ok(order)
}

/// Whether a header may name something that the purge would then not cover.
fn is_unread(edge: &Edge, name: &HeaderName, has_tags: bool) -> bool {
    let text = name.as_str();
    let is_known = matches!(text, "host" | PURGE_METHOD)
        || edge.purge.request_headers.contains(name)
        || edge.purge.ignore_headers.contains(name)
        || HARMLESS_ENDINGS.iter().any(|ending| text.ends_with(ending))
        || text.starts_with("x-datadog-")
        || (has_tags && NARROWING.contains(&text));
    let names_a_key = text == "key" || text.ends_with("cache-key");
    !is_known && (names_a_key || text.split(['-', '_']).any(|word| NAMING_WORDS.contains(&word)))
}

/// Reads the request's own URL, which may end in `*` or `.*`.
fn read_target(edge: &Edge, request: &Inbound, order: &mut PurgeOrder) -> Result<(), String> {
    let target = request.target.as_str();
    let is_ban = request.method.as_str() == "BAN";
    if is_ban && target == "/" {
        return Err(
            "the BAN names no tags; add its header to `request_headers` under [purge]".into()
        );
    }
    let prefix = target.strip_suffix(".*").or(target.strip_suffix('*'));
    let name = prefix.unwrap_or(target);
    let is_expression = prefix.is_some() || is_ban;
    if purge_names::check_url(name).is_err() || (is_expression && name.contains(['+', '(', '$'])) {
        return Err("the path is an expression or a list; only a URL, or a prefix and `.*`, can \
                    be purged. In a URL that only looks like one, percent-encode the signs"
            .into());
    }
    let ignores_method = edge.purge.ignore_headers.iter().any(|name| name == PURGE_METHOD);
    if let Some(method) = request.headers.get(PURGE_METHOD).filter(|_| !ignores_method) {
        let is = |word: &str| method.as_bytes().eq_ignore_ascii_case(word.as_bytes());
        if !(is("default") || is("exact") || (is("regex") && prefix.is_some())) {
            return Err(format!(
                "{PURGE_METHOD} must be `default` or `exact`, or `regex` with a path that ends in \
                 `.*`"
            ));
        }
    }
    // On the visitors' port, a proxy that adds no header may have sent it, with its address as Host.
    let is_for_every_host = edge.purge.listen.is_some() && purge_names::is_address(request.host());
    let url = if is_for_every_host {
        name.to_owned()
    } else {
        format!("http://{}{name}", request.host())
    };
    // Varnish's usual ban matches its path as an expression, so it covers all that begins so.
    if is_expression {
        order.prefixes.push(url);
    } else {
        order.urls.push(url);
    }
    Ok(())
}

/// Reads `a b`, `a,b`, Drupal's `a|b`, and Magento's `((^|,)a(,|$))|((^|,)b(,|$))`.
pub(crate) fn read_tags(text: &str, order: &mut PurgeOrder) -> Option<()> {
    let mut text = text.to_owned();
    for boundary in OPENINGS.iter().chain(&CLOSINGS) {
        text = text.replace(boundary, " ");
    }
    let words = text.split([' ', '\t', ',', '|', '(', ')']).filter(|word| !word.is_empty());
    let mut words = words.peekable();
    words.peek()?;
    for word in words {
        match word {
            ".*" | ".+" | "." => order.all = true,
            _ if purge_names::is_url(word) => return None,
            _ => order.tags.push(unescape(word)?),
        }
    }
    Some(())
}

/// A bare dot is taken as itself, since Drupal's tags have them.
fn unescape(word: &str) -> Option<String> {
    let (mut tag, mut letters) = (String::new(), word.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => tag.push(letters.next().filter(|escaped| !escaped.is_alphanumeric())?),
            '*' | '+' | '?' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            _ => tag.push(letter),
        }
    }
    Some(tag)
}

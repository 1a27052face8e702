//! `PURGE` and `BAN`, as applications send them to Varnish.
//!
//! Their regular expressions are read, never run: a purge costs the same however much is stored.
//! One that is more than a list of tags or a prefix is refused, so nothing stays stale in silence.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};

use crate::admin::PurgeOrder;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::reply::{Reply, Step};

const RELAYED: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// What applications put around a tag so that it matches only as a whole.
const OPENINGS: [&str; 5] = ["(^|,)", "(^|\\s)", "(^| )", "(\\s|^)", "\\b"];
const CLOSINGS: [&str; 5] = ["(,|$)", "(\\s|$)", "( |$)", "($|\\s)", "\\b"];

pub(crate) fn is_purge(method: &Method) -> bool {
    matches!(method.as_str(), "PURGE" | "BAN")
}

/// These never reach an origin, which might trust whatever comes from our address.
pub(crate) fn answer(client: &Arc<Client>, head: Parts) -> Step {
    let (order, client) = match read(client, head) {
        Ok(order) => (order, Arc::clone(client)),
        Err(refusal) => return Step::Now(*refusal),
    };
    // A task of its own, since some applications hang up without waiting for the answer.
    let purge = tokio::spawn(async move { order.carry_out(client.edge()).await });
    Step::later(async {
        match purge.await {
            Ok(Ok(_)) => Reply::refuse(StatusCode::OK, "purged"),
            Ok(Err(refusal)) => *refusal,
            Err(_) => Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, "the edge is stopping"),
        }
    })
}

fn read(client: &Client, head: Parts) -> Result<PurgeOrder, Box<Reply>> {
    let edge = client.edge();
    // Nothing is stripped, since the tags may lie in an internal header.
    let request = &Inbound::clean(head, None, &client.local)?;
    if !edge.purge.allow.iter().any(|network| network.contains(&client.address)) {
        let why = format!("{} is not in `allow` under [purge]", client.address);
        return Err(Box::new(Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, why)));
    }
    // A proxy on a listed address would lend that address to every visitor.
    if let Some(name) = RELAYED.iter().find(|&&name| request.headers.contains_key(name)) {
        let why = format!("{name} shows that a proxy relayed this; send it straight to the edge");
        return Err(Box::new(Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, why)));
    }
    order(edge, request).map_err(|why| Box::new(Reply::refuse(StatusCode::BAD_REQUEST, why)))
}

fn order(edge: &Edge, request: &Inbound) -> Result<PurgeOrder, String> {
    let mut order = PurgeOrder::default();
    for name in &edge.purge.request_headers {
        for line in request.headers.get_all(name) {
            let text = str::from_utf8(line.as_bytes()).ok();
            text.and_then(|text| read_tags(text, &mut order)).ok_or_else(|| {
                format!("{name} is not a list of tags or `.*`; other expressions are not supported")
            })?;
        }
    }
    if order.all || !order.tags.is_empty() {
        return Ok(order);
    }
    let (host, target) = (request.host(), request.target.as_str());
    let prefix = target.strip_suffix(".*").or(target.strip_suffix('*'));
    let is_pattern = prefix.is_some() || request.method.as_str() == "BAN" || target.contains(".*");
    if is_pattern
        && prefix.unwrap_or(target).contains(['*', '+', '[', '(', '|', '^', '$', '\\', '{'])
    {
        return Err(
            "the path is an expression; only a URL, or a prefix and `.*`, can be purged".into()
        );
    }
    if let Some(prefix) = prefix {
        return Ok(PurgeOrder { prefixes: vec![format!("http://{host}{prefix}")], ..order });
    }
    if request.method.as_str() == "BAN" && target == "/" {
        return Err(
            "the BAN names no tags; add its header to `request_headers` under [purge]".into()
        );
    }
    Ok(PurgeOrder { urls: vec![format!("http://{host}{target}")], ..order })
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

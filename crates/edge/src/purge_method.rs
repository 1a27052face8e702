//! `PURGE` and `BAN`, as applications send them to Varnish.
//!
//! Their regular expressions are read, never run: a purge costs the same however much is stored.
//! One that is more than a list of tags or a prefix is refused, so nothing stays stale in silence.

use forestall_cache::{Purge, Scope};
use http::request::Parts;
use http::{Method, StatusCode};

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
pub(crate) fn answer(client: &Client, head: Parts) -> Step {
    let receipt = match read(client, head) {
        Ok(scopes) => client.edge().cache.purge(&scopes, Purge::Hard),
        Err(refusal) => return Step::Now(*refusal),
    };
    Step::later(async {
        match receipt.synced().await {
            Ok(()) => Reply::refuse(StatusCode::OK, "purged"),
            Err(why) => Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    })
}

fn read(client: &Client, head: Parts) -> Result<Vec<Scope>, Box<Reply>> {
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
    scopes(edge, request).map_err(|why| Box::new(Reply::refuse(StatusCode::BAD_REQUEST, why)))
}

fn scopes(edge: &Edge, request: &Inbound) -> Result<Vec<Scope>, String> {
    let mut scopes = Vec::new();
    for name in &edge.purge.request_headers {
        for line in request.headers.get_all(name) {
            let tags = str::from_utf8(line.as_bytes()).ok().and_then(read_tags);
            scopes.extend(tags.ok_or_else(|| {
                format!("{name} is not a list of tags or `.*`; other expressions are not supported")
            })?);
        }
    }
    if !scopes.is_empty() {
        return Ok(scopes);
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
        return Ok(vec![Scope::Prefix { authority: Some(host.into()), target: prefix.into() }]);
    }
    if request.method.as_str() == "BAN" && target == "/" {
        return Err(
            "the BAN names no tags; add its header to `request_headers` under [purge]".into()
        );
    }
    Ok(edge.scopes_of_url(Some(host), target))
}

/// Reads `a b`, `a,b`, Drupal's `a|b`, and Magento's `((^|,)a(,|$))|((^|,)b(,|$))`.
fn read_tags(text: &str) -> Option<Vec<Scope>> {
    let mut text = text.to_owned();
    for boundary in OPENINGS.iter().chain(&CLOSINGS) {
        text = text.replace(boundary, " ");
    }
    let words = text.split([' ', '\t', ',', '|', '(', ')']).filter(|word| !word.is_empty());
    let scope = |word: &str| match word {
        ".*" | ".+" | "." => Some(Scope::All),
        _ => unescape(word).map(Scope::Tag),
    };
    words.map(scope).collect::<Option<Vec<_>>>().filter(|scopes| !scopes.is_empty())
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

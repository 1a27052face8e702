//! Recognises names that a purge would take literally, though their sender means more: patterns,
//! lists, and URLs given as tags. Such a purge would succeed and cover nothing.

use std::net::IpAddr;

use crate::message::without_port;

/// How much of a name an error quotes.
const QUOTED_CHARS_MAX: usize = 100;

/// Refuses a URL that looks like a pattern, or like several URLs.
pub(crate) fn check_url(url: &str) -> Result<(), String> {
    let url = url.trim();
    if is_list(url) {
        let advice = "give each by itself, and write a space as %20";
        return Err(format!("{} looks like several URLs; {advice}", quoted(url)));
    }
    let (host, target) = split_host(url.split('#').next().unwrap_or_default());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Brackets and bars are common in queries, and an IPv6 address has brackets.
    if host.contains('*') || is_pattern(path) || query.contains('*') {
        let advice = "only a whole URL, or a plain prefix, can be purged";
        return Err(format!("{} looks like a pattern; {advice}", quoted(url)));
    }
    let is_parameter = |segment: &str| segment.starts_with(':') || segment.starts_with('<');
    if url.starts_with("//") || path.split('/').any(|it| it == ".." || is_parameter(it)) {
        let advice = "write http://host/path or /path, as a client asks for it";
        return Err(format!("{} has a leading `//`, a `..` or a parameter; {advice}", quoted(url)));
    }
    Ok(())
}

/// Whether an authority is only an address of the edge. Visitors use other names, so a purge that
/// names one is meant for every host.
pub(crate) fn is_address(authority: &str) -> bool {
    let host = without_port(authority);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// Refuses the same as [`check_url`] in a prefix, which may end in `*`.
pub(super) fn check_prefix(prefix: &str) -> Result<(), String> {
    let prefix = prefix.trim();
    if prefix.ends_with(".*") {
        let advice = "a prefix is plain text, so leave out the `.*`";
        return Err(format!("{} looks like a pattern; {advice}", quoted(prefix)));
    }
    check_url(prefix.strip_suffix('*').unwrap_or(prefix))
}

/// Refuses a tag that looks like a URL or a pattern.
pub(super) fn check_tag(tag: &str) -> Result<(), String> {
    if is_url(tag) {
        return Err(format!("the tag {} looks like a URL; purge it as one", quoted(tag)));
    }
    if is_pattern(tag) {
        return Err(format!("the tag {} looks like a pattern; name each tag", quoted(tag)));
    }
    Ok(())
}

pub(super) fn is_url(tag: &str) -> bool {
    tag.starts_with('/') || scheme_positions(tag).first() == Some(&0)
}

/// Whether it has the metacharacters of a glob or a regular expression. Parentheses and `+` do not
/// count, since they are common in real names.
fn is_pattern(text: &str) -> bool {
    text.contains(['*', '^', '\\', '|', '[', '{']) || text.contains(".+") || text.ends_with('$')
}

fn is_list(url: &str) -> bool {
    // A URL may hold another as a segment or a parameter, as those of image proxies do.
    let starts_another_url = |&at: &usize| at > 0 && !url[..at].ends_with(['/', '=', '?']);
    url.contains(char::is_whitespace)
        || url.contains(",/")
        || url.contains(";/")
        || scheme_positions(url).iter().any(starts_another_url)
}

fn scheme_positions(text: &str) -> Vec<usize> {
    let lower = text.to_ascii_lowercase();
    let found = lower.match_indices("http://").chain(lower.match_indices("https://"));
    let mut positions: Vec<_> = found.map(|(at, _)| at).collect();
    positions.sort_unstable();
    positions
}

/// A URL's authority, which is empty for a bare path, and the rest.
fn split_host(url: &str) -> (&str, &str) {
    match url.split_once("://") {
        Some((_, rest)) if !url.starts_with('/') => {
            rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()))
        }
        _ => ("", url),
    }
}

fn quoted(name: &str) -> String {
    let start: String = name.chars().take(QUOTED_CHARS_MAX).collect();
    let more = if start.len() < name.len() { "…" } else { "" };
    format!("{start:?}{more}")
}

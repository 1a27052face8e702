//! The right side of a rule: text in which placeholders stand for parts of the request.
//!
//! Those parts come from the client, so they are always percent-encoded.

use percent_encoding::AsciiSet;

use super::pattern::{Captures, PLACEHOLDERS_MAX, Pattern, split_name, split_url};
use crate::path::{IN_PATH, push_encoded};

const IN_QUERY: &AsciiSet = &IN_PATH.add(b'&').add(b'=').add(b'+').add(b';');

/// How many of `pattern`'s placeholders `template` uses, if that is not too many.
pub(super) fn count_used(template: &str, pattern: &Pattern) -> Result<usize, String> {
    let used = placeholders(template).filter(|(name, _)| pattern.names().any(|it| it == *name));
    match used.take(PLACEHOLDERS_MAX + 1).count() {
        count @ ..=PLACEHOLDERS_MAX => Ok(count),
        _ => Err(format!("a line may use at most {PLACEHOLDERS_MAX} placeholders")),
    }
}

/// `template` with each placeholder that `captures` has replaced.
pub(super) fn fill(template: &str, captures: &Captures<'_, '_>) -> String {
    let mut pieces = template.split(':');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = split_name(piece).and_then(|(name, after)| {
            Some((&captures.iter().find(|(known, _)| *known == name)?.1, after))
        });
        let Some((value, after)) = known else {
            text.extend([":", piece]);
            continue;
        };
        let set = if text.contains('?') { IN_QUERY } else { IN_PATH };
        push_encoded(&mut text, value, set);
        text.push_str(after);
    }
    text
}

/// Whether the placeholders in a URL's host stand for plain labels. Anything else, such as a slash
/// or a dot, would let a client choose the host that it is sent to.
pub(super) fn keeps_host(template: &str, captures: &Captures<'_, '_>) -> bool {
    let rest = template.strip_prefix("//").or(split_url(template).and_then(|(host, _)| host));
    let host = rest.unwrap_or_default().split(['/', '?', '#']).next().unwrap_or_default();
    let is_label = |value: &[u8]| value.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'-');
    placeholders(host)
        .all(|(name, _)| captures.iter().all(|(known, value)| *known != name || is_label(value)))
}

/// Each `:name`, and whether it begins a segment or a parameter's value, which a literal colon
/// seldom does.
pub(super) fn placeholders(template: &str) -> impl Iterator<Item = (&str, bool)> {
    template.match_indices(':').filter_map(|(at, _)| {
        let (name, _) = split_name(&template[at + 1..])?;
        Some((name, name == "splat" || template[..at].ends_with(['/', '='])))
    })
}

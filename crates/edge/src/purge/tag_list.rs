//! Parses the tags in a `PURGE` or a `BAN`, which may be written as a regular expression.

use forestall_fleet::PurgeOrder;

use super::names::is_url;

/// What applications put around a tag so that it matches only as a whole.
const TAG_STARTS: [&str; 5] = ["(^|,)", "(^|\\s)", "(^| )", "(\\s|^)", "\\b"];
const TAG_ENDS: [&str; 5] = ["(,|$)", "(\\s|$)", "( |$)", "($|\\s)", "\\b"];

/// Adds to `order` the tags in `a b`, `a,b`, Drupal's `a|b`, or Magento's
/// `((^|,)a(,|$))|((^|,)b(,|$))`. Returns `None` for an empty list, or for any other expression.
pub(crate) fn parse_tag_list(text: &str, order: &mut PurgeOrder) -> Option<()> {
    let mut text = text.to_owned();
    for boundary in TAG_STARTS.iter().chain(&TAG_ENDS) {
        text = text.replace(boundary, " ");
    }
    let words = text.split([' ', '\t', ',', '|', '(', ')']).filter(|word| !word.is_empty());
    let mut words = words.peekable();
    words.peek()?;
    for word in words {
        match word {
            ".*" | ".+" | "." => order.all = true,
            _ if is_url(word) => return None,
            _ => order.tags.push(unescape(word)?),
        }
    }
    Some(())
}

/// A bare dot is taken as itself, since Drupal's tags have them.
fn unescape(word: &str) -> Option<String> {
    let mut tag = String::new();
    let mut chars = word.chars();
    while let Some(character) = chars.next() {
        match character {
            '\\' => match chars.next()? {
                // A class, such as `\d`.
                escaped if escaped.is_alphanumeric() => return None,
                escaped => tag.push(escaped),
            },
            '*' | '+' | '?' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            _ => tag.push(character),
        }
    }
    Some(tag)
}

//! The left side of a rule: a host, a path with placeholders and a splat, and query parameters.
//!
//! Matching never backtracks, so it takes no longer than reading the path.

use std::borrow::Cow;
use std::cell::OnceCell;

use memchr::memchr;
use percent_encoding::percent_decode;

use super::{RuleInput, quoted};
use crate::is_asset;
use crate::path::{ENCODED_SLASH, nfc};

/// In a pattern, and in a target or a value, where each can stand for most of a URL.
pub(super) const PLACEHOLDERS_MAX: usize = 32;
/// Each may be looked up once for each segment.
const PARAMETERS_MAX: usize = 64;

#[derive(Debug)]
pub(super) struct Pattern {
    /// The leading literal segments, as a [`crate::RequestPath`] has them, in NFC.
    pub(super) literal: Box<[u8]>,
    /// An exact rule has no more than that.
    rest: Option<Box<Rest>>,
}

#[derive(Debug, Default, PartialEq)]
struct Rest {
    /// Empty for any host.
    labels: Vec<Part>,
    segments: Vec<Part>,
    /// What stands before the `*` in its segment, and all that follows it.
    splat: Option<(Vec<u8>, Vec<u8>)>,
    query: Vec<(Vec<u8>, Part)>,
}

/// A placeholder and what follows it, or just the text.
#[derive(Debug, PartialEq)]
struct Part {
    name: Option<String>,
    text: Vec<u8>,
}

/// A request, decoded and normalised for matching against patterns.
#[derive(Debug)]
pub(super) struct NormalisedRequest<'a> {
    pub(super) host: &'a str,
    pub(super) path: Cow<'a, [u8]>,
    pub(super) has_trailing_slash: bool,
    query: &'a str,
    /// Thousands of rules may need these two, so each is made once.
    parameters: OnceCell<Vec<[Cow<'a, [u8]>; 2]>>,
    slashed_path: OnceCell<Vec<u8>>,
}

/// What each placeholder stood for, decoded.
pub(super) type Captures<'p, 's> = Vec<(&'p str, &'s [u8])>;

impl Pattern {
    /// Reads a path or a URL, and conditions such as `id=:id`.
    pub(super) fn parse(source: &str, conditions: &[&str]) -> Result<Pattern, String> {
        let mut rest = Rest::default();
        let (host, path) = split_url(source).ok_or_else(|| {
            format!("{} is neither a path nor a URL; begin it with / or https://", quoted(source))
        })?;
        if path.contains('?') {
            let advice =
                "in _redirects, write each parameter after a space: /store id=:id /item/:id";
            return Err(format!(
                "{} has a query, which is no part of a path; {advice}",
                quoted(source)
            ));
        }
        if path.contains('#') {
            return Err(format!("browsers never send the # part of {}; remove it", quoted(source)));
        }
        if let Some(host) = host {
            rest.labels = labels(host)?;
        }
        let literal = rest.read_path(path)?;
        for condition in conditions {
            let (name, value) = condition.split_once('=').unwrap_or((condition, ""));
            let value = Part::parse(value, |text| decode_query(text).into_owned())?;
            rest.query.push((decode_query(name).into_owned(), value));
        }
        let rest = if rest == Rest::default() { None } else { Some(Box::new(rest)) };
        let pattern = Pattern { literal: literal.into(), rest };
        let mut names: Vec<_> = pattern.names().collect();
        if names.len() > PLACEHOLDERS_MAX {
            return Err(format!("a path may have at most {PLACEHOLDERS_MAX} placeholders"));
        }
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("the placeholder :{} stands twice; rename one", pair[0])),
            None => Ok(pattern),
        }
    }

    pub(super) fn matches<'s>(
        &self,
        request: &'s NormalisedRequest<'_>,
    ) -> Option<Captures<'_, 's>> {
        let mut path = request.path.strip_prefix(&*self.literal)?;
        let mut captures = Captures::new();
        let Some(rest) = &self.rest else {
            return if path.is_empty() { Some(captures) } else { None };
        };
        for part in &rest.segments {
            let inside = path.strip_prefix(b"/")?;
            let end = memchr(b'/', inside).unwrap_or(inside.len());
            part.take(&inside[..end], &mut captures)?;
            path = &inside[end..];
        }
        match &rest.splat {
            None if path.is_empty() => {}
            None => return None,
            Some((before, after)) => {
                let inside = if path.is_empty() { path } else { path.strip_prefix(b"/")? };
                let mut splat = inside.strip_prefix(&**before)?.strip_suffix(&**after)?;
                if request.has_trailing_slash && after.is_empty() && !inside.is_empty() {
                    let slashed =
                        request.slashed_path.get_or_init(|| [&*request.path, b"/"].concat());
                    splat = &slashed[request.path.len() - splat.len()..];
                }
                captures.push(("splat", splat));
            }
        }
        if !rest.labels.is_empty() {
            let mut labels = request.host.split('.');
            for part in &rest.labels {
                part.take(labels.next()?.as_bytes(), &mut captures)?;
            }
            if labels.next().is_some() {
                return None;
            }
        }
        for (name, part) in &rest.query {
            let mut values = request.parameters().filter(|(key, _)| **key == **name);
            values.find_map(|(_, value)| part.take(value, &mut captures))?;
        }
        Some(captures)
    }

    /// The placeholders that it defines.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.rest.iter().flat_map(|rest| {
            let values = rest.query.iter().map(|(_, part)| part);
            let parts = rest.labels.iter().chain(&rest.segments).chain(values);
            parts
                .filter_map(|part| part.name.as_deref())
                .chain(rest.splat.as_ref().map(|_| "splat"))
        })
    }

    /// A parameter and the one value that it must have.
    pub(super) fn fixed_parameter(&self) -> Option<(&[u8], &[u8])> {
        let (name, part) =
            self.rest.as_ref()?.query.iter().find(|(_, part)| part.name.is_none())?;
        Some((name, &part.text))
    }

    /// Whether it stands for one path, whatever the host and the query.
    pub(super) fn is_exact(&self) -> bool {
        self.rest.is_none()
    }

    pub(super) fn has_splat(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.splat.is_some())
    }

    /// Whether it could be meant for one page, and so for that page's other names. `/assets/*` is
    /// not meant for `/assets.html`, nor `/*.js` for `/a.js.html`.
    pub(super) fn may_name_a_page(&self) -> bool {
        let Some(rest) = &self.rest else { return !is_asset(&self.literal) };
        match (&rest.splat, rest.segments.last()) {
            (Some((_, after)), _) => !after.is_empty() && !is_asset(after),
            (None, Some(last)) => !is_asset(&last.text),
            (None, None) => !is_asset(&self.literal),
        }
    }

    pub(super) fn has_query(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| !rest.query.is_empty())
    }

    /// Higher for a pattern that is more specific.
    pub(super) fn specificity(&self) -> (bool, usize) {
        let literal_bytes = self.rest.as_ref().map_or(0, |rest| {
            let parts = rest.labels.iter().chain(&rest.segments);
            let around =
                rest.splat.as_ref().map_or(0, |(before, after)| before.len() + after.len());
            parts.map(|part| part.text.len() + 1).sum::<usize>() + around
        });
        (!self.has_splat(), self.literal.len() + literal_bytes)
    }
}

impl Rest {
    /// Returns the leading literal segments.
    fn read_path(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let (whole, splat) = match path.split_once('*') {
            Some((_, after)) if after.contains('*') => {
                return Err("more than one * is not supported; one matches any depth".to_owned());
            }
            Some((before, after)) => {
                let (whole, before) = before.rsplit_once('/').unwrap_or_default();
                if before.starts_with(':') || after.contains("/:") {
                    let advice = "give it a segment of its own before the *";
                    return Err(format!(
                        "a placeholder beside or after * is not supported; {advice}"
                    ));
                }
                (whole, Some((before, after.trim_end_matches('/'))))
            }
            None => (path, None),
        };
        self.splat = splat.map(|(before, after)| {
            let after: Vec<_> = after.split('/').map(decode_segment).collect();
            (decode_segment(before), after.join(&b'/'))
        });
        let mut literal = Vec::new();
        for segment in whole.split('/').filter(|segment| !segment.is_empty()) {
            match Part::parse(segment, decode_segment)? {
                Part { name: None, text } if text == b"." || text == b".." => {
                    return Err("no request's path has a . or .. segment; remove it".to_owned());
                }
                Part { name: None, text } if self.segments.is_empty() => {
                    literal.push(b'/');
                    literal.extend(text);
                }
                part => self.segments.push(part),
            }
        }
        Ok(literal)
    }
}

impl Part {
    fn parse(text: &str, decode: impl Fn(&str) -> Vec<u8>) -> Result<Part, String> {
        let Some((name, after)) = text.strip_prefix(':').and_then(split_name) else {
            return Ok(Part { name: None, text: decode(text) });
        };
        if after.split(':').skip(1).any(|piece| split_name(piece).is_some()) {
            return Err(format!("two placeholders in {} are not supported; use one", quoted(text)));
        }
        Ok(Part { name: Some(name.to_owned()), text: decode(after) })
    }

    fn take<'p, 's>(&'p self, found: &'s [u8], captures: &mut Captures<'p, 's>) -> Option<()> {
        let Some(name) = &self.name else {
            return if *found == *self.text { Some(()) } else { None };
        };
        let value = found.strip_suffix(&*self.text).filter(|value| !value.is_empty())?;
        captures.push((name, value));
        Some(())
    }
}

impl<'a> NormalisedRequest<'a> {
    pub(super) fn of(input: RuleInput<'a>) -> NormalisedRequest<'a> {
        NormalisedRequest {
            host: input.host,
            path: nfc(input.path.as_bytes()),
            has_trailing_slash: input.path.has_trailing_slash(),
            query: input.query.unwrap_or_default(),
            parameters: OnceCell::new(),
            slashed_path: OnceCell::new(),
        }
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let decoded = self.parameters.get_or_init(|| {
            let pairs = self.query.split('&').filter(|pair| !pair.is_empty()).take(PARAMETERS_MAX);
            let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
            pairs.map(|(name, value)| [name, value].map(decode_query)).collect()
        });
        decoded.iter().map(|[name, value]| (&**name, &**value))
    }
}

/// The host, if it is an HTTP URL, and the rest. `None` if it is not a path either.
pub(super) fn split_url(text: &str) -> Option<(Option<&str>, &str)> {
    if text.starts_with('/') {
        return Some((None, text));
    }
    let (scheme, rest) = text.split_once("://")?;
    let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    if is_http && !host.is_empty() { Some((Some(host), path)) } else { None }
}

/// A placeholder's name at the start of `text`, and what follows it.
pub(super) fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    if text.starts_with(|c: char| c.is_ascii_alphabetic()) {
        Some(text.split_at(end))
    } else {
        None
    }
}

fn labels(host: &str) -> Result<Vec<Part>, String> {
    let parts = host.trim_end_matches('.').split('.');
    let parts = parts.map(|label| Part::parse(label, |text| text.to_ascii_lowercase().into()));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    if parts.iter().all(|part| part.text.iter().all(is_plain)) {
        return Ok(parts);
    }
    let advice = "write it in ASCII without a port, and :name for a label that may be anything";
    Err(format!("the host {} is not supported; {advice}", quoted(host)))
}

fn decode_segment(text: &str) -> Vec<u8> {
    let bytes = percent_decode(text.as_bytes()).map(|b| if b == b'/' { ENCODED_SLASH } else { b });
    nfc(&bytes.collect::<Vec<_>>()).into_owned()
}

fn decode_query(text: &str) -> Cow<'_, [u8]> {
    if text.contains('+') {
        return percent_decode(text.replace('+', " ").as_bytes()).collect();
    }
    percent_decode(text.as_bytes()).into()
}

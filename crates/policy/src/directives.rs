//! Reads a response's cache directives from the most specific field that applies to us.

use std::time::Duration;

use forestall_http1::name::{CACHE_CONTROL, CDN_CACHE_CONTROL, SURROGATE_CONTROL};
use forestall_http1::{Headers, Name, split_list};
use http::HeaderName;
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use crate::Time;
use crate::fields::{cut, number, seconds};

/// The name by which `Surrogate-Control` addresses us.
const DEVICE: &[u8] = b"forestall";

const PROHIBITIONS: [&[u8]; 3] = [b"private", b"no-store", b"no-cache"];

pub(crate) const CACHE_CONTROL_NAME: &str = "Cache-Control";
const X_ACCEL_EXPIRES: Name<'_> = Name::from_static("X-Accel-Expires");

/// The directives of §5.2.2 and RFC 5861.
#[derive(Debug, Default)]
pub(crate) struct Directives {
    /// The field that they came from.
    pub(crate) field: &'static str,
    pub(crate) max_age: Option<Duration>,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    pub(crate) no_store: bool,
    pub(crate) no_cache: bool,
    /// Fields named by a qualified `no-cache` (§5.2.2.4).
    pub(crate) unshared_fields: Vec<HeaderName>,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
}

impl Directives {
    /// The first valid, non-empty targeted field replaces `Cache-Control` (RFC 9213 §2.2).
    pub(crate) fn of(headers: &Headers) -> Directives {
        let mut general = Directives { field: CACHE_CONTROL_NAME, ..Default::default() };
        for member in headers.members(CACHE_CONTROL) {
            let (name, argument) = cut(member, b'=');
            general.apply(name, argument.map(unquote));
            // `private; max-age=0` is malformed, but its author's meaning is plain.
            if !member.iter().any(|byte| matches!(byte, b';' | b' ' | b'\t' | b'"')) {
                continue;
            }
            let unquoted = member.split(|&byte| byte == b'"').next().unwrap_or_default();
            let forbids = |word: &&[u8]| PROHIBITIONS.iter().any(|p| word.eq_ignore_ascii_case(p));
            for word in unquoted.split(|byte| b"; \t".contains(byte)).filter(forbids) {
                general.apply(word, None);
            }
        }
        match Self::cdn(headers) {
            // Unless it gives a lifetime, it does not override `private` or `no-store`. Otherwise a
            // route's lifetime would have the response stored.
            Some(cdn)
                if cdn.max_age.or(cdn.s_maxage).is_none()
                    && (general.private || general.no_store) =>
            {
                general
            }
            Some(cdn) => cdn,
            None => Self::surrogate(headers, &general).unwrap_or(general),
        }
    }

    /// A Structured Fields dictionary, ignored whole if it does not parse (RFC 9213 §2.1).
    fn cdn(headers: &Headers) -> Option<Directives> {
        headers.get(CDN_CACHE_CONTROL)?;
        let text = headers.members(CDN_CACHE_CONTROL).collect::<Vec<_>>().join(&b',');
        // Keys must be lower case, but an origin that says `Private` surely means it.
        let dictionary: Dictionary = Parser::new(&text.to_ascii_lowercase()).parse().ok()?;
        let mut directives = Directives { field: "CDN-Cache-Control", ..Default::default() };
        for (name, entry) in &dictionary {
            let name = name.as_str().as_bytes();
            let ListEntry::Item(item) = entry else { return None };
            match &item.bare_item {
                BareItem::Boolean(false) => {}
                BareItem::Integer(n) => directives.apply(name, Some(n.to_string().as_bytes())),
                _ if directives.duration(name).is_some() => return None,
                BareItem::String(text) => directives.apply(name, Some(text.as_str().as_bytes())),
                _ => directives.apply(name, None),
            }
        }
        if dictionary.is_empty() { None } else { Some(directives) }
    }

    /// `Surrogate-Control`, of the W3C's Edge Architecture note. Directives targeted at us beat
    /// those with no target, and only the former can override `private` or `no-store`.
    fn surrogate(headers: &Headers, general: &Directives) -> Option<Directives> {
        headers.get(SURROGATE_CONTROL)?;
        let addressed_to = |device: Option<&[u8]>| {
            let mut found = Directives { field: "Surrogate-Control", ..Default::default() };
            for member in headers.members(SURROGATE_CONTROL) {
                let (directive, target) = cut(member, b';');
                if target == device {
                    let (name, argument) = cut(directive, b'=');
                    // `max-age=30+600` allows 600 more seconds of stale use.
                    let halves = argument.map(|argument| cut(argument, b'+'));
                    found.apply(name, halves.map(|(value, _)| unquote(value)));
                    if let Some((_, Some(extension))) = halves {
                        found.apply(b"stale-if-error", Some(extension));
                    }
                }
            }
            if found.max_age.is_some() || found.no_store { Some(found) } else { None }
        };
        if let Some(for_us) = addressed_to(Some(DEVICE)) {
            return Some(for_us);
        }
        if general.private || general.no_store {
            return None;
        }
        let for_all = addressed_to(None)?;
        Some(Directives { unshared_fields: general.unshared_fields.clone(), ..for_all })
    }

    fn apply(&mut self, name: &[u8], argument: Option<&[u8]>) {
        let mut buffer = [0; 24];
        let Some(lower) = buffer.get_mut(..name.len()) else { return };
        lower.copy_from_slice(name);
        lower.make_ascii_lowercase();
        if let Some(slot) = self.duration(lower) {
            // The first occurrence counts, and an invalid one means stale (§4.2.1).
            slot.get_or_insert(argument.and_then(seconds).unwrap_or_default());
            return;
        }
        match (&*lower, argument) {
            (b"no-store", _) => self.no_store = true,
            (b"no-cache", Some(names)) if !names.is_empty() => {
                for name in split_list(names) {
                    match HeaderName::from_bytes(name) {
                        Ok(name) => self.unshared_fields.push(name),
                        Err(_) => self.no_cache = true,
                    }
                }
            }
            (b"no-cache", _) => self.no_cache = true,
            // A qualified `private` is read as a plain one, as §5.2.2.7 allows.
            (b"private", _) => self.private = true,
            (b"public", _) => self.public = true,
            (b"must-revalidate", _) => self.must_revalidate = true,
            (b"proxy-revalidate", _) => self.proxy_revalidate = true,
            (b"must-understand", _) => self.must_understand = true,
            // Unknown directives are ignored (§5.2.3).
            _ => {}
        }
    }

    fn duration(&mut self, name: &[u8]) -> Option<&mut Option<Duration>> {
        match name {
            b"max-age" => Some(&mut self.max_age),
            b"s-maxage" => Some(&mut self.s_maxage),
            b"stale-while-revalidate" => Some(&mut self.stale_while_revalidate),
            b"stale-if-error" => Some(&mut self.stale_if_error),
            _ => None,
        }
    }
}

/// The lifetime in nginx's `X-Accel-Expires`: seconds, or `@` and a Unix time. Anything else, such
/// as `off`, is zero.
pub(crate) fn accel_expires(headers: &Headers, generated: Time) -> Option<Duration> {
    let value = headers.get(X_ACCEL_EXPIRES)?;
    let lifetime = match value.strip_prefix(b"@") {
        Some(time) => number(time).map(|time| Time(time.saturating_mul(1000)).since(generated)),
        None => seconds(value),
    };
    Some(lifetime.unwrap_or_default())
}

/// An argument may be a token or a quoted string (§5.2).
pub(crate) fn unquote(argument: &[u8]) -> &[u8] {
    match argument {
        [b'"', inside @ .., b'"'] => inside,
        _ => argument,
    }
}

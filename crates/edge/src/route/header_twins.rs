//! Removes a client's other spellings of the headers that a route sets, strips or keys on.
//!
//! WSGI, Rack and CGI read `X_Tenant` as `X-Tenant`, and PHP reads `X.Tenant` so too.

use forestall_headers::NameSet;
use forestall_policy::fields::is_everyday;
use http::{HeaderMap, HeaderName};

use super::Route;

/// What the edge sets on a request, beside those that it strips as one comes in.
const OURS: [&str; 4] = ["cdn-loop", "content-length", "host", "via"];

/// The headers of which an origin may get one spelling only.
#[derive(Debug)]
pub(crate) struct ReservedNames {
    /// In lower case. One that ends in `*` is a prefix.
    spellings: Vec<String>,
    /// The same with dashes between their words.
    dashed: NameSet,
    /// Some spelling has a sign other than a dash, so that the one with dashes may be a forgery.
    has_other_signs: bool,
}

impl ReservedNames {
    pub(crate) fn new<'a>(
        names: impl Iterator<Item = &'a str>,
    ) -> Result<ReservedNames, forestall_headers::Error> {
        let spellings: Vec<_> = names.chain(OURS).map(str::to_ascii_lowercase).collect();
        let dashed = spellings.iter().filter(|name| *name != "*").map(|name| {
            name.strip_suffix('*').map_or_else(|| dashed(name), |prefix| dashed(prefix) + "*")
        });
        let has_other_signs = spellings.iter().any(|name| !is_dashed(name.trim_end_matches('*')));
        Ok(ReservedNames { dashed: NameSet::new(dashed)?, has_other_signs, spellings })
    }

    fn is_misspelt(&self, name: &str, dashed: &str) -> bool {
        let spells = |spelling: &String| match spelling.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == spelling,
        };
        self.dashed.contains(dashed) && !self.spellings.iter().any(spells)
    }
}

impl Route {
    /// Removes what the origin could take for a header of the edge's. `entry_strip` has the names
    /// that no request brings in. The route's own headers are set after this.
    pub(crate) fn remove_forgeries(&self, entry_strip: &NameSet, headers: &mut HeaderMap) {
        let is_forged = |name: &&HeaderName| {
            let reserved = &self.reserved_names;
            if is_everyday(name) || is_dashed(name.as_str()) {
                return reserved.has_other_signs
                    && reserved.is_misspelt(name.as_str(), name.as_str());
            }
            let name = name.as_str();
            let dashed = dashed(name);
            entry_strip.contains(&dashed)
                || self.request_strip.contains(&dashed)
                || reserved.is_misspelt(name, &dashed)
        };
        let forged: Vec<_> = headers.keys().filter(is_forged).cloned().collect();
        for name in forged.iter().chain(self.set_request_headers.iter().map(|(name, _)| name)) {
            headers.remove(name);
        }
    }
}

/// Whether a header's name, which is in lower case, has only letters, digits and dashes.
fn is_dashed(name: &str) -> bool {
    const IS_PLAIN: [bool; 256] = {
        let (mut all, mut byte) = ([false; 256], 0);
        while byte < all.len() {
            all[byte] = matches!(byte as u8, b'a'..=b'z' | b'0'..=b'9' | b'-');
            byte += 1;
        }
        all
    };
    name.bytes().all(|byte| IS_PLAIN[usize::from(byte)])
}

fn dashed(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

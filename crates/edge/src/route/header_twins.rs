//! Removes a client's other spellings of the headers that a route sets, strips or keys on.
//!
//! WSGI, Rack and CGI read `X_Tenant` as `X-Tenant`, and PHP reads `X.Tenant` so too.

use forestall_headers::NameSet;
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
}

impl ReservedNames {
    pub(crate) fn new<'a>(
        names: impl Iterator<Item = &'a str>,
    ) -> Result<ReservedNames, forestall_headers::Error> {
        let spellings: Vec<_> = names.chain(OURS).map(str::to_ascii_lowercase).collect();
        let dashed = spellings.iter().filter(|name| *name != "*").map(|name| {
            name.strip_suffix('*').map_or_else(|| dashed(name), |prefix| dashed(prefix) + "*")
        });
        Ok(ReservedNames { dashed: NameSet::new(dashed)?, spellings })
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
            let name = name.as_str();
            if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
                return self.reserved_names.is_misspelt(name, name);
            }
            let dashed = dashed(name);
            entry_strip.contains(&dashed)
                || self.request_strip.contains(&dashed)
                || self.reserved_names.is_misspelt(name, &dashed)
        };
        let forged: Vec<_> = headers.keys().filter(is_forged).cloned().collect();
        for name in forged.iter().chain(self.set_request_headers.iter().map(|(name, _)| name)) {
            headers.remove(name);
        }
    }
}

fn dashed(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

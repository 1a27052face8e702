//! Removes a client's aliases of the headers that a route sets, strips or keys on.
//!
//! WSGI, Rack and CGI read `X_Tenant` as `X-Tenant`, and PHP reads `X.Tenant` so too. Two names are
//! aliases if they are equal in their dashed form, where all punctuation has become dashes.

use forestall_headers::{Error, NameSet};
use forestall_http1::{Headers, KnownNames, Name};

use crate::message::StripList;

/// The request headers that the edge sets, beside those that it strips as a request arrives.
const SET_BY_EDGE: [&str; 4] = ["cdn-loop", "content-length", "host", "via"];

/// The request headers that an origin may get under their configured name only.
#[derive(Debug)]
pub(crate) struct ReservedNames {
    /// As configured. One that ends in `*` is a prefix.
    names: Vec<String>,
    /// Their dashed forms.
    dashed: NameSet,
    /// Some name has punctuation other than dashes, so even a dashed name may be an alias.
    has_undashed_name: bool,
    /// The known names that are aliases. There are seldom any.
    known_aliases: KnownNames,
}

impl ReservedNames {
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Result<ReservedNames, Error> {
        let names: Vec<_> = names.chain(SET_BY_EDGE).map(str::to_owned).collect();
        let dashed = names.iter().filter(|name| *name != "*").map(|name| dashed_pattern(name));
        let mut reserved = ReservedNames {
            dashed: NameSet::new(dashed)?,
            has_undashed_name: names.iter().any(|name| !is_dashed(name.trim_end_matches('*'))),
            known_aliases: KnownNames::default(),
            names,
        };
        reserved.known_aliases = KnownNames::matching(|name| reserved.is_dashed_alias(name));
        Ok(reserved)
    }

    /// Removes the aliases of the reserved names, and of the names in the `stripped` lists.
    #[inline]
    pub(super) fn remove_aliases(&self, stripped: [&StripList; 2], headers: &mut Headers) {
        headers.remove_known(self.known_aliases);
        headers.remove_unknown(|name| {
            if is_dashed(name.as_bytes()) {
                return self.is_dashed_alias(name);
            }
            let mut dashed = name.to_lowercase();
            for byte in dashed.iter_mut().filter(|byte| !byte.is_ascii_alphanumeric()) {
                *byte = b'-';
            }
            stripped.iter().any(|list| list.contains(&dashed)) || self.is_alias(name, &dashed)
        });
    }

    /// [`Self::is_alias`] for a name that is its own dashed form.
    fn is_dashed_alias(&self, name: Name<'_>) -> bool {
        self.has_undashed_name && self.is_alias(name, name.as_bytes())
    }

    /// Whether `name` has the dashed form of a reserved name, but is none itself.
    fn is_alias(&self, name: Name<'_>, dashed: &[u8]) -> bool {
        let covers_name = |reserved: &String| match reserved.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name.is(reserved),
        };
        self.dashed.contains(dashed) && !self.names.iter().any(covers_name)
    }
}

/// Whether a header's name has only letters, digits and dashes.
fn is_dashed(name: impl AsRef<[u8]>) -> bool {
    const IS_ALLOWED: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < table.len() {
            table[byte] = (byte as u8).is_ascii_alphanumeric() || byte as u8 == b'-';
            byte += 1;
        }
        table
    };
    name.as_ref().iter().all(|&byte| IS_ALLOWED[usize::from(byte)])
}

/// The dashed form of a configured name, in lower case. A final `*` stays.
fn dashed_pattern(name: &str) -> String {
    let stem = name.strip_suffix('*').unwrap_or(name);
    let dashed = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_ascii_lowercase();
    dashed + &name[stem.len()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(reserved: &[&str], sent: &[&'static str]) -> Vec<String> {
        let reserved = ReservedNames::new(reserved.iter().copied()).unwrap();
        let stripped = StripList::new(["x-internal-*"]).unwrap();
        let mut headers = Headers::from_iter(sent.iter().map(|&name| (name, "1")));
        reserved.remove_aliases([&stripped, &stripped], &mut headers);
        headers.names().map(|name| name.to_string()).collect()
    }

    #[test]
    fn aliases_are_removed_in_any_letter_case() {
        let sent = ["X-TENANT", "X_Tenant", "x.TENANT", "X_Internal_Id", "CDN_Loop", "X_Other"];

        assert_eq!(kept(&["X-Tenant"], &sent), ["X-TENANT", "X_Other"]);
    }

    #[test]
    fn a_dashed_name_is_an_alias_of_one_that_is_configured_with_underscores() {
        let sent = ["X-Tenant", "x_TENANT", "User-Agent", "Accept"];

        assert_eq!(kept(&["X_Tenant", "User_Agent"], &sent), ["x_TENANT", "Accept"]);
    }
}

//! Gives a redirect back the query parameters that its route ignored.
//!
//! The origin never saw them, so it could not pass them on, and a campaign's link would lose its
//! campaign at the first redirect. They are added for each client, and never stored.

use crate::credentials::is_credential_name;
use crate::key::parameter_name;
use crate::{Rules, TRACKING_PARAMETERS};

impl Rules {
    /// `location` with the ignored parameters of `query`, which a client sent to `host`. `None` if
    /// there is nothing to add.
    pub fn location_for_client(&self, location: &str, host: &str, query: &str) -> Option<String> {
        let (url, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
        let (path, own_query) = url.split_once('?').unwrap_or((url, ""));
        let own_names: Vec<_> = own_query.split('&').map(parameter_name).collect();
        // One more parameter would break a signed URL.
        let is_signature = |name: &[u8]| {
            is_credential_name(String::from_utf8_lossy(name).to_lowercase().as_bytes())
        };
        if own_names.iter().any(|name| is_signature(name)) {
            return None;
        }
        let stays = leads_to(path, host);
        let is_added = |parameter: &&str| {
            let name = parameter_name(parameter);
            // Another host learns of the campaign, but of nothing else that the client sent.
            let is_tracking = || TRACKING_PARAMETERS.iter().any(|known| known.as_bytes() == &*name);
            !name.is_empty()
                && self.ignores(parameter)
                && !own_names.contains(&name)
                && (stays || is_tracking())
        };
        let added: Vec<_> = query.split('&').filter(is_added).collect();
        if added.is_empty() {
            return None;
        }
        let separator = if own_query.is_empty() { "" } else { "&" };
        Some(format!("{path}?{own_query}{separator}{}{fragment}", added.join("&")))
    }
}

/// Whether a reference stays on `host`. The scheme, the port and a leading `www.` do not count.
fn leads_to(reference: &str, host: &str) -> bool {
    fn name(authority: &str) -> &str {
        let name = authority.split([':', '/']).next().unwrap_or_default();
        name.strip_prefix("www.").unwrap_or(name)
    }
    let first_segment = reference.split('/').next().unwrap_or_default();
    if !reference.starts_with("//") && !first_segment.contains(':') {
        return true;
    }
    reference.split_once("//").is_some_and(|(_, rest)| name(rest).eq_ignore_ascii_case(name(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_parameters_follow_a_redirect_where_they_do_no_harm() {
        let rules =
            Rules { ignore_query: ["utm_*", "ref"].into_iter().collect(), ..Rules::default() };
        for (location, expected) in [
            ("/new", Some("/new?utm_source=a&ref=b")),
            ("/new?id=1#top", Some("/new?id=1&utm_source=a&ref=b#top")),
            ("/new?ref=own", Some("/new?ref=own&utm_source=a")),
            ("https://www.shop.test/", Some("https://www.shop.test/?utm_source=a&ref=b")),
            ("//other.test/", Some("//other.test/?utm_source=a")),
            ("https://bucket.test/a?X-Amz-Signature=1", None),
        ] {
            let given =
                rules.location_for_client(location, "shop.test:80", "id=1&utm_source=a&ref=b");
            assert_eq!(given.as_deref(), expected, "{location}");
        }
    }
}

//! Which of a response's fields are stored (§3.1), and how a newer response updates them (§3.2).

use std::collections::HashSet;

use forestall_http1::name::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    IF_RANGE, LAST_MODIFIED, RANGE, SET_COOKIE, TRAILER,
};
use forestall_http1::{Headers, KnownNames, Name};

use crate::Freshness;
use crate::conditional::Validators;
use crate::directives::Directives;

/// Takes out the fields that are only for the client whose request fetched the response.
pub fn take_private_headers(response: &mut Headers) -> Headers {
    let named = Directives::of(response).unshared_fields;
    let named: HashSet<&[u8]> = named.iter().map(|name| name.as_str().as_bytes()).collect();
    let is_unshared = |name: Name<'_>| {
        name == SET_COOKIE
            || name == AGE
            || (!named.is_empty() && named.contains(name.to_lowercase().as_slice()))
    };
    let unshared = response.iter().filter(|&(name, _)| is_unshared(name)).collect();
    // Trailers are discarded.
    response.retain(|name| name != TRAILER && !is_unshared(name));
    unshared
}

/// Makes `request` ask for the whole response, whatever its client already has.
pub fn remove_conditional_and_range_headers(request: &mut Headers) {
    const CONDITIONS: KnownNames =
        KnownNames::of(&[IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE]);
    request.remove_known(CONDITIONS);
}

/// Makes `request` ask whether `stored` is still current (§4.3.1), if a 304 would prove that.
pub fn add_validators(request: &mut Headers, stored: &Headers, freshness: &Freshness) {
    // Release 0.1 could store a part as the whole, or the empty body of an X-Accel-Redirect.
    let is_incomplete = stored.contains(CONTENT_RANGE) || stored.contains("x-accel-redirect");
    if freshness.is_from_release_0_1 && is_incomplete {
        return;
    }
    if let Some(tag) = stored.get(ETAG) {
        request.insert(IF_NONE_MATCH, tag);
    }
    // A date cannot tell one user's page from another's, nor two changes within one second.
    if !freshness.is_from_release_0_1
        && Validators::of(stored).strong_date().is_some()
        && let Some(date) = stored.get(LAST_MODIFIED)
    {
        request.insert(IF_MODIFIED_SINCE, date);
    }
}

/// Updates `stored` from a 304 or a response to `HEAD`, except for what describes the stored bytes.
pub fn freshen(stored: &mut Headers, newer: &Headers) {
    let has_etag = stored.contains(ETAG);
    let describes_bytes = |name: Name<'_>| {
        [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE].contains(&name)
            || name.is("content-md5")
            || (name == ETAG && has_etag)
    };
    let updates = newer.iter().filter(|&(name, _)| !describes_bytes(name));
    stored.remove_all(updates.clone().map(|(name, _)| name));
    stored.extend(updates);
}

//! Which of a response's fields are stored (§3.1), and how a newer response updates them (§3.2).

use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    IF_RANGE, LAST_MODIFIED, RANGE, SET_COOKIE, TRAILER,
};
use http::{HeaderMap, HeaderName};

use crate::Freshness;
use crate::conditional::Validators;
use crate::directives::{Directives, SURROGATE_CONTROL};

/// Takes out the fields that are only for the client whose request fetched the response.
pub fn take_unshared(response: &mut HeaderMap) -> HeaderMap {
    let mut unshared = HeaderMap::new();
    for name in Directives::of(response).unshared_fields.into_iter().chain([SET_COOKIE, AGE]) {
        for value in response.get_all(&name) {
            unshared.append(&name, value.clone());
        }
        response.remove(name);
    }
    // Trailers are discarded.
    response.remove(TRAILER);
    unshared
}

/// Whether a field is addressed to this cache, and so is not passed on.
pub fn is_for_us(name: &HeaderName) -> bool {
    name == SURROGATE_CONTROL
}

/// Makes `request` ask for the whole response, whatever its client already has.
pub fn remove_conditions(request: &mut HeaderMap) {
    for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
        request.remove(name);
    }
}

/// Makes `request` ask whether `stored` is still current (§4.3.1), if a 304 would prove that.
pub fn add_validators(request: &mut HeaderMap, stored: &HeaderMap, freshness: &Freshness) {
    // Release 0.1 could store a part as the whole, or the empty body of an X-Accel-Redirect.
    let is_incomplete =
        stored.contains_key(CONTENT_RANGE) || stored.contains_key("x-accel-redirect");
    if freshness.is_unverified && is_incomplete {
        return;
    }
    if let Some(tag) = stored.get(ETAG) {
        request.insert(IF_NONE_MATCH, tag.clone());
    }
    // A date cannot tell one user's page from another's, nor two changes within one second.
    if !freshness.is_unverified
        && Validators::of(stored).strong_date().is_some()
        && let Some(date) = stored.get(LAST_MODIFIED)
    {
        request.insert(IF_MODIFIED_SINCE, date.clone());
    }
}

/// Updates `stored` from a 304 or a response to `HEAD`, except for what describes the stored bytes.
pub fn freshen(stored: &mut HeaderMap, newer: &HeaderMap) {
    for name in newer.keys() {
        let describes_bytes = [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE].contains(name)
            || name == "content-md5"
            || (name == ETAG && stored.contains_key(ETAG));
        if !describes_bytes {
            stored.remove(name);
            for value in newer.get_all(name) {
                stored.append(name, value.clone());
            }
        }
    }
}

//! Replaces the body of an error with the route's own page.

use forestall_http1::KnownNames;
use forestall_http1::name::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, LAST_MODIFIED, TRAILER,
};
use forestall_policy::Statuses;

use crate::message::{Body, Response};
use crate::route::{Backend, ErrorPage, Route};

/// The fields that describe the body which is replaced.
const ABOUT_THE_BODY: KnownNames =
    KnownNames::of(&[CONTENT_ENCODING, CONTENT_LENGTH, ETAG, LAST_MODIFIED, TRAILER]);

#[inline]
pub(super) fn apply(route: &Route, response: &mut Response) {
    let status = response.status.as_u16();
    if status < 400 || route.error_pages.is_empty() {
        return;
    }
    let is_from_origin =
        matches!(route.backend, Backend::Origin(_)) && !response.outcome.is_generated();
    if is_from_origin && !route.replaces_origin_errors {
        return;
    }
    let covers_status = |page: &&ErrorPage| match page.statuses {
        Statuses::Exactly(code) => code == status,
        Statuses::Class(hundreds) => hundreds == status / 100,
        _ => true,
    };
    if let Some(page) = route.error_pages.iter().find(covers_status) {
        response.headers.remove_known(ABOUT_THE_BODY);
        response.headers.insert(CONTENT_TYPE, &page.media_type);
        response.body = Body::Full(page.body.clone());
    }
}

//! Responses that come from the configuration: redirects, fixed bodies and error pages.

use bytes::Bytes;
use forestall_policy::Statuses;
use http::{HeaderValue, StatusCode};

use super::template::Template;
use crate::message::CLOSE_CONNECTION;

/// A route's `redirect` or `respond`.
#[derive(Debug)]
pub(crate) enum Fixed {
    Redirect(StatusCode, Template),
    Text(StatusCode, Bytes),
}

/// A body that replaces that of an error with one of these statuses.
#[derive(Clone, Debug)]
pub(crate) struct ErrorPage {
    pub(crate) statuses: Statuses,
    pub(crate) media_type: HeaderValue,
    pub(crate) body: Bytes,
}

impl Fixed {
    /// A few words for `explain` and the status page.
    pub(crate) fn describe(&self) -> String {
        match self {
            Fixed::Redirect(status, target) => format!("a {status} to {}", target.text),
            Fixed::Text(status, _) if *status == CLOSE_CONNECTION => {
                "a closed connection".to_owned()
            }
            Fixed::Text(status, _) => format!("a fixed {status}"),
        }
    }
}

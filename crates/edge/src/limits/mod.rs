//! Refuses what is past a limit, and counts each refusal.

mod rate;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytesize::ByteSize;
use forestall_metrics::Sample;
use forestall_policy::fields::members;
use http::header::{CONNECTION, RETRY_AFTER, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};
use hyper::body::{Body as _, Incoming};

use crate::connection::Client;
use crate::reply::Reply;
use crate::route::Route;
pub(crate) use rate::RateLimit;

/// A client that sends or reads less than this in a whole time-out counts as standing still.
pub(crate) const PROGRESS_BYTES: u64 = 1 << 10;

/// More than fit in a head of the default size, and far fewer than would fill a `HeaderMap`.
const HTTP2_FIELDS_MAX: usize = 4096;

macro_rules! limits {
    ($($variant:ident $label:literal)*) => {
        /// Something that a client can have too much of.
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Limit { $($variant),* }

        const LABELS: &[&str] = &[$($label),*];
    };
}

limits! {
    Url "url"
    Header "header"
    Body "body"
    Framing "framing"
    Rate "rate"
    Connections "connections"
    Descriptors "descriptors"
    Streams "streams"
    Resets "resets"
    SlowReader "slow_reader"
    SlowWriter "slow_writer"
}

/// How often each limit was met.
#[derive(Debug, Default)]
pub(crate) struct Refusals([AtomicU64; LABELS.len()]);

impl Refusals {
    pub(crate) fn count(&self, limit: Limit) {
        self.0[limit as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = Sample> {
        let help = "Requests and connections that met a limit";
        LABELS.iter().zip(&self.0).map(move |(label, count)| {
            Sample::counter("limit_refusals", help, count.load(Relaxed)).labelled("limit", label)
        })
    }
}

/// What every request must keep to, whatever its route.
#[inline]
pub(crate) fn check_head(client: &Client, head: &Parts, body: &Incoming) -> Result<(), Box<Reply>> {
    let limits = &client.edge().limits;
    if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > limits.url_bytes) {
        let why = format!("the URL is longer than {}", ByteSize(limits.url_bytes as u64));
        return Err(refuse(client, Limit::Url, StatusCode::URI_TOO_LONG, &why));
    }
    if head.version == Version::HTTP_2 {
        // RFC 9113 §6.5.2
        let fields =
            head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
        if head.headers.len() > HTTP2_FIELDS_MAX || fields.sum::<usize>() > limits.header_bytes {
            let most = ByteSize(limits.header_bytes as u64);
            let why = format!("the headers exceed {most} or {HTTP2_FIELDS_MAX} fields");
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            return Err(refuse(client, Limit::Header, status, &why));
        }
    } else if body.size_hint().exact().is_none() {
        return check_chunks(client, head);
    }
    Ok(())
}

fn check_chunks(client: &Client, head: &Parts) -> Result<(), Box<Reply>> {
    let (status, why) = if client.activity.is_ambiguous.swap(false, Relaxed) {
        (StatusCode::BAD_REQUEST, "send either Content-Length or Transfer-Encoding, not both")
    } else if members(&head.headers, TRANSFER_ENCODING).count() > 1 {
        (StatusCode::NOT_IMPLEMENTED, "the only transfer coding here is one `chunked`")
    } else {
        return Ok(());
    };
    let mut reply = refuse(client, Limit::Framing, status, why);
    reply.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    Err(reply)
}

/// The limits that a route may set for itself.
#[inline(always)]
pub(crate) fn check_route(
    client: &Client,
    route: &Route,
    body: &Incoming,
) -> Result<(), Box<Reply>> {
    if body.size_hint().lower() > route.body_bytes_max {
        let why = format!("the body is larger than {}", ByteSize(route.body_bytes_max));
        return Err(refuse(client, Limit::Body, StatusCode::PAYLOAD_TOO_LARGE, &why));
    }
    let Some(rate) = &route.rate else { return Ok(()) };
    rate.admit(client.address, client.edge().clock.now()).map_err(|wait| {
        let why = "too many requests from this address; slow down";
        let mut reply = refuse(client, Limit::Rate, StatusCode::TOO_MANY_REQUESTS, why);
        reply.headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        reply
    })
}

#[cold]
fn refuse(client: &Client, limit: Limit, status: StatusCode, why: &str) -> Box<Reply> {
    client.broke(limit);
    Box::new(Reply::refuse(status, why))
}

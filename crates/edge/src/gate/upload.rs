//! Reads a create's body before its id is announced.
//!
//! An origin that has a request's head may act on it, so an upload that breaks off after that
//! leaves a ticket that nobody can close. One that breaks off here has cost nothing.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::timeout;

use crate::body::Body;
use crate::origin::Failure;

/// Enough for nearly every create, and less than a connection's own buffer may hold.
pub(super) const HELD_BYTES_MAX: usize = 256 << 10;

/// The same body, once it has ended or `bytes_max` of it have come.
pub(super) async fn read_ahead(
    mut body: Incoming,
    bytes_max: usize,
    patience: Duration,
) -> Result<Body, Failure> {
    if body.is_end_stream() {
        return Ok(Body::EMPTY);
    }
    let (length, mut held, mut trailers) = (body.size_hint().exact(), Vec::new(), None);
    let mut has_ended = false;
    while held.len() < bytes_max && !has_ended {
        let frame = timeout(patience, body.frame()).await.map_err(|_| Failure::ClientStalled)?;
        match frame.transpose().map_err(|_| Failure::ClientBroke)?.map(Frame::into_data) {
            Some(Ok(data)) => held.extend_from_slice(&data),
            last => (trailers, has_ended) = (last.and_then(Result::err), true),
        }
    }
    let held = (!held.is_empty()).then(|| Frame::data(held.into()));
    let rest = (!has_ended).then(|| BodyStream::new(body.map_err(io::Error::other)));
    let frames = stream::iter(held.into_iter().chain(trailers).map(Ok));
    Ok(Body::Frames(frames.chain(stream::iter(rest).flatten()).boxed(), length))
}

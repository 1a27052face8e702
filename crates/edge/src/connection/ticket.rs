//! One request's stay: counted as it comes, stripped and labelled as it leaves, then logged.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use forestall_cache::Tier;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderName, Method, Response, Version};
use hyper::body::{Frame, SizeHint};

use super::Client;
use crate::access_log::Record;
use crate::body::Body;
use crate::config::LogTarget;
use crate::limits::Limit;
use crate::local::CLOSE_CONNECTION;
use crate::metrics::Counter;
use crate::reply::{Outcome, Reply};
use crate::strip::strip_headers;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// What hyper takes. Every failure has become a response by now.
pub(crate) type Sent = Result<Response<Outgoing>, Unanswered>;

/// Makes hyper close an HTTP/1 connection, or reset an HTTP/2 stream, without a response.
#[derive(Debug, thiserror::Error)]
#[error("the route gives no answer")]
pub(crate) struct Unanswered;

/// One request, from its arrival until its response has been sent or given up.
#[derive(Debug)]
pub(crate) struct Ticket {
    client: Arc<Client>,
    is_head: bool,
    has_body: bool,
    is_answered: bool,
    version: Version,
    is_waiting: bool,
    record: Option<Box<Record>>,
}

impl Ticket {
    pub(crate) fn new(client: Arc<Client>, head: &Parts, has_body: bool) -> Ticket {
        let (edge, version) = (client.edge(), head.version);
        client.count(Counter::Requests);
        let open = client.activity.request_began();
        if version == Version::HTTP_2 {
            client.activity.is_http2.store(true, Relaxed);
            if open == edge.limits.streams {
                client.broke(Limit::Streams);
            }
        }
        let is_logged = !matches!(edge.access_log, LogTarget::Off);
        let record = is_logged.then(|| Record::new(head, edge.clock.now()));
        let is_head = head.method == Method::HEAD;
        let mut ticket = Ticket {
            client,
            is_head,
            has_body,
            is_answered: false,
            version,
            is_waiting: false,
            record,
        };
        ticket.set_waiting(true);
        ticket
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Makes `reply` ready to leave, by the rules of its `route`. `began` is when the wait for it
    /// did, if there was one.
    pub(crate) fn send(
        mut self,
        mut reply: Reply,
        route: Option<usize>,
        began: Option<Instant>,
    ) -> Sent {
        if let Some(route) = route {
            self.client.edge().routes[route].finish(&mut reply, self.client.trust);
        }
        let Reply { status, mut headers, mut body, outcome } = reply;
        self.client.worker.counters.answered(status, began.map(|began| began.elapsed()));
        match outcome {
            Outcome::Hit(tier) | Outcome::StaleHit(tier, _) => {
                self.client.count(Counter::Hits);
                if tier == Tier::Disk {
                    self.client.count(Counter::DiskHits);
                }
            }
            Outcome::Filtered | Outcome::IdFiltered => self.client.count(Counter::FilterRejections),
            Outcome::Forwarded(forward) if forward.collapsed => {
                self.client.count(Counter::Collapsed)
            }
            _ => {}
        }
        let cache_status = outcome.to_header();
        if let Some(record) = &mut self.record {
            record.answered(status, cache_status.clone());
        }
        if status == CLOSE_CONNECTION && outcome == Outcome::Local {
            self.is_answered = true;
            return Err(Unanswered);
        }
        headers.append(CACHE_STATUS, cache_status);
        if self.is_head {
            if let Some(length) = body.remaining().filter(|&length| length > 0) {
                headers.insert(CONTENT_LENGTH, length.into());
            }
            body = Body::EMPTY;
        }
        if self.version == Version::HTTP_10 && body.remaining().is_none() {
            self.client.activity.ends_by_closing.store(true, Relaxed);
        }
        // With a body, a `100 Continue` might be written first.
        let may_splice =
            self.version != Version::HTTP_2 && !self.has_body && self.client.activity.may_splice();
        let headers = if may_splice {
            let (encoded, rest) = headers.into_encoded_and_rest();
            self.client.activity.to_splice.0.store(encoded);
            rest
        } else {
            headers.into_map()
        };
        self.client.activity.must_linger.store(self.has_body && status.as_u16() >= 300, Relaxed);

        self.is_answered = true;
        self.set_waiting(false);
        let mut response = Response::new(Outgoing { body, route, ticket: self });
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            self.client.activity.set_waiting(is_waiting);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.set_waiting(false);
        let (client, edge) = (&self.client, self.client.edge());
        client.activity.request_ended();
        if !self.is_answered
            && self.version == Version::HTTP_2
            && client.activity.was_reset(edge.limits.resets)
        {
            client.broke(Limit::Resets);
        }
        if let Some(record) = &self.record
            && !client.worker.log.write(record, client.address, edge.log_format)
        {
            self.client.count(Counter::LogLinesDropped);
        }
    }
}

/// A response's body, as the client gets it.
#[derive(Debug)]
pub(crate) struct Outgoing {
    body: Body,
    route: Option<usize>,
    ticket: Ticket,
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Outgoing { body, route, ticket } = self.get_mut();
        // HTTP/2 cuts a body into frames too small to be worth sending from a file.
        if let Body::Stored(reader) = &*body
            && ticket.version != Version::HTTP_2
            && let Some(sealed) = reader.sealed()
        {
            ticket.client.activity.set_sealed(Some(sealed));
        }
        let mut next = Pin::new(body).poll_frame(cx);
        ticket.set_waiting(next.is_pending());
        if let Poll::Ready(Some(Ok(frame))) = &mut next {
            if let (Some(record), Some(data)) = (&mut ticket.record, frame.data_ref()) {
                record.sent(data.len());
            }
            if let (Some(trailers), Some(route)) = (frame.trailers_mut(), *route) {
                let route = &ticket.client.edge().routes[route];
                strip_headers(route.names_kept_from(ticket.client.trust), trailers);
            }
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

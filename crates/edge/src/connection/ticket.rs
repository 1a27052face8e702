//! One request's stay: counted as it comes, stripped and labelled as it leaves, then logged.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use forestall_cache::Tier;
use http::header::{CONTENT_LENGTH, VIA};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, Version};
use hyper::body::{Frame, SizeHint};

use super::Client;
use crate::access_log::Record;
use crate::body::Body;
use crate::metrics::Counter;
use crate::reply::{Outcome, Reply};
use crate::route::Backend;
use crate::strip::strip_headers;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// What hyper takes. Every failure has become a response by now.
pub(crate) type Sent = Result<Response<Outgoing>, Infallible>;

/// One request, from its arrival until its response has been sent or given up.
#[derive(Debug)]
pub(crate) struct Ticket {
    client: Arc<Client>,
    is_head: bool,
    version: Version,
    is_waiting: bool,
    record: Option<Box<Record>>,
}

impl Ticket {
    pub(crate) fn new(client: Arc<Client>, head: &Parts) -> Ticket {
        client.count(Counter::Requests);
        client.moved.store(true, Relaxed);
        let record =
            client.worker.log.as_ref().map(|_| Record::new(head, client.edge().clock.now()));
        let is_head = head.method == Method::HEAD;
        let mut ticket =
            Ticket { client, is_head, version: head.version, is_waiting: false, record };
        ticket.set_waiting(true);
        ticket
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Makes `reply` ready to leave, by the rules of its `route`.
    pub(crate) fn send(mut self, reply: Reply, route: Option<usize>) -> Sent {
        let Reply { status, mut headers, mut body, outcome } = reply;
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
        if let Some(route) = route.map(|index| &self.client.edge().routes[index]) {
            if matches!(route.backend, Backend::Origin(_)) {
                headers.append(VIA, const { HeaderValue::from_static("1.1 forestall") });
            }
            strip_headers(&route.response_strip, &mut headers);
        }
        let cache_status = outcome.to_header();
        if let Some(record) = &mut self.record {
            record.answered(status, cache_status.clone());
        }
        headers.append(CACHE_STATUS, cache_status);
        if self.is_head {
            if let Some(length) = body.remaining().filter(|&length| length > 0) {
                headers.insert(CONTENT_LENGTH, length.into());
            }
            body = Body::EMPTY;
        }
        if self.version == Version::HTTP_10 && body.remaining().is_none() {
            self.client.ends_by_closing.store(true, Relaxed);
        }

        self.set_waiting(false);
        let mut response = Response::new(Outgoing { body, route, ticket: self });
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            // Only the connection's own thread comes here, so the two steps cannot be torn.
            let count = self.client.waiting.load(Relaxed);
            self.client.waiting.store(if is_waiting { count + 1 } else { count - 1 }, Relaxed);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.set_waiting(false);
        if let (Some(record), Some(log)) = (&self.record, &self.client.worker.log)
            && !log.write(record, self.client.address)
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
            ticket.client.set_sealed(Some(sealed));
        }
        let mut next = Pin::new(body).poll_frame(cx);
        ticket.set_waiting(next.is_pending());
        if let Poll::Ready(Some(Ok(frame))) = &mut next {
            if let (Some(record), Some(data)) = (&mut ticket.record, frame.data_ref()) {
                record.sent(data.len());
            }
            if let (Some(trailers), Some(route)) = (frame.trailers_mut(), *route) {
                strip_headers(&ticket.client.edge().routes[route].response_strip, trailers);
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

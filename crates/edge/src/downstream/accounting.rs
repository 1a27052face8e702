//! Counts and logs one request, from its arrival until its response has been sent or given up.

use std::rc::Rc;
use std::time::Instant;

use forestall_cache::{Account, Tier};

use crate::access_log::Record;
use crate::config::LogTarget;
use crate::context::{Client, Context};
use crate::message::{Outcome, Request, Response};
use crate::metrics::{Counter, Limit};
use crate::wire::BodyObserver;

/// Dropping it writes the log line.
#[derive(Debug)]
pub(super) struct RequestAccounting {
    client: Rc<Client>,
    record: Option<Record>,
    /// We are waiting for the pipeline or the origin, not for the client.
    is_waiting: bool,
    /// When the pipeline first had to wait.
    wait_began: Option<Instant>,
}

impl RequestAccounting {
    #[inline]
    pub(super) fn begin(cx: &Context, request: &Request) -> RequestAccounting {
        let client = Rc::clone(&cx.client);
        let edge = &client.edge;
        cx.count(Counter::Requests);
        let open_requests = client.activity.request_began();
        if client.activity.is_http2.get() && open_requests == edge.limits.streams {
            cx.count_limit(Limit::Streams);
        }
        let record = match edge.log.access {
            LogTarget::Off => None,
            _ => Some(Record::new(edge.log.format, request, &client.address_text, cx.now())),
        };
        RequestAccounting { client, record, is_waiting: false, wait_began: None }
    }

    /// Records whether we are waiting for a handler or the origin, rather than for the client.
    #[inline]
    pub(super) fn set_waiting_for_upstream(&mut self, is_waiting: bool) {
        if self.is_waiting != is_waiting {
            self.is_waiting = is_waiting;
            self.client.activity.count_waiting(is_waiting);
        }
    }

    /// The pipeline has no response yet. The first call starts the clock for the latency metric.
    #[inline]
    pub(super) fn start_handler_wait(&mut self) {
        self.wait_began.get_or_insert_with(Instant::now);
        self.set_waiting_for_upstream(true);
    }

    #[inline]
    pub(super) fn record_response(&mut self, response: &Response) {
        self.set_waiting_for_upstream(false);
        let counters = &self.client.worker.counters;
        counters.count_response(response.status, self.wait_began.map(|began| began.elapsed()));
        match response.outcome {
            Outcome::Hit(tier) | Outcome::StaleHit(tier, _) => {
                counters.count(Counter::Hits);
                if tier == Tier::Disk {
                    counters.count(Counter::DiskHits);
                }
            }
            Outcome::Filtered | Outcome::IdFiltered => counters.count(Counter::FilterRejections),
            Outcome::Forwarded(forward) if forward.collapsed => counters.count(Counter::Collapsed),
            _ => {}
        }
        if let Some(record) = &mut self.record {
            record.set_response(response.status, response.outcome);
        }
    }
}

impl BodyObserver for RequestAccounting {
    #[inline]
    fn on_data(&mut self, bytes: usize) {
        if let Some(record) = &mut self.record {
            record.add_body_bytes(bytes);
        }
    }

    #[inline]
    fn on_waiting(&mut self, is_waiting: bool) {
        self.set_waiting_for_upstream(is_waiting);
    }

    fn account(&self) -> &Account {
        self.client.account()
    }
}

impl Drop for RequestAccounting {
    #[inline]
    fn drop(&mut self) {
        self.set_waiting_for_upstream(false);
        self.client.activity.request_ended();
        let worker = &self.client.worker;
        if let Some(record) = &self.record
            && !worker.log.write(record)
        {
            worker.counters.count(Counter::LogLinesDropped);
        }
    }
}

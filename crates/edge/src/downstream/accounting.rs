//! Counts, logs and traces one request, from its arrival until its response has been sent or given
//! up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use forestall_cache::{Account, Tier};
use forestall_http1::Headers;
use forestall_policy::Time;

use crate::context::{Client, Context, LocalRoute, Telemetry};
use crate::log_format::Entry;
use crate::message::{MissReason, Outcome, Request, Response};
use crate::metrics::{Counter, Limit, RouteCounters};
use crate::route::Trust;
use crate::spans::{self, TraceContext};
use crate::wire::BodyObserver;

/// nginx's status for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

/// Dropping it writes the log line.
#[derive(Debug)]
pub(super) struct RequestAccounting {
    client: Rc<Client>,
    telemetry: Rc<Telemetry>,
    /// Present if a log, a watcher or a trace wants the request.
    record: Option<Record>,
    body_bytes: u64,
    /// We are waiting for the pipeline or the origin, not for the client.
    is_waiting: bool,
    /// When the pipeline first had to wait.
    wait_began: Option<Instant>,
}

/// What is kept of a request and its response, until the request ends.
#[derive(Debug)]
struct Record {
    /// A copy from before any step changed it.
    request: Request,
    arrived: Time,
    /// Present if anything reads the request's duration.
    began: Option<Instant>,
    is_watched: bool,
    status: u16,
    outcome: Option<Outcome>,
    response_headers: Headers,
    header_time: Duration,
}

impl RequestAccounting {
    #[inline]
    pub(super) fn begin(cx: &Context, request: &Request) -> RequestAccounting {
        let client = Rc::clone(&cx.client);
        let telemetry = Rc::clone(cx.telemetry());
        let edge = &client.edge;
        cx.count(Counter::Requests);
        let open_requests = client.activity.request_began();
        if client.activity.is_http2.get() && open_requests == edge.limits.streams {
            cx.count_limit(Limit::Streams);
        }

        let is_trusted = client.trust != Trust::Untrusted;
        if is_trusted
            && let Some(name) = &edge.log.request_id_header
            && let Some(id) = request.headers.get(name)
        {
            telemetry.id.adopt(id);
        }
        let mut is_sampled = false;
        if let Some(tracing) = &edge.log.tracing
            && let Some(trace) = TraceContext::for_request(
                tracing,
                &request.headers,
                is_trusted,
                edge.workers,
                cx.now(),
            )
        {
            is_sampled = trace.is_sampled;
            telemetry.set_trace(trace);
        }
        let is_watched = edge.tail.is_watched();
        let mut record = None;
        if is_sampled || is_watched || !edge.log.destinations.is_empty() {
            telemetry.is_observed.set(true);
            record = Some(Record::new(cx, request, is_watched));
        }
        RequestAccounting {
            client,
            telemetry,
            record,
            body_bytes: 0,
            is_waiting: false,
            wait_began: None,
        }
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
        let wait = self.wait_began.map(|began| began.elapsed());
        counters.count_response(response.status, wait);
        let route = self.telemetry.route.borrow();
        self.route_counters(route.as_deref()).count(response.status, response.outcome, wait);
        match response.outcome {
            Outcome::Hit(tier) | Outcome::StaleHit(tier, _) => {
                counters.count(Counter::Hits);
                if tier == Tier::Disk {
                    counters.count(Counter::DiskHits);
                }
            }
            Outcome::Filtered | Outcome::IdFiltered => counters.count(Counter::FilterRejections),
            Outcome::Forwarded(forward) => {
                if forward.collapsed {
                    counters.count(Counter::Collapsed);
                }
                let reason = self.telemetry.miss_reason.get().unwrap_or(forward.reason.into());
                self.telemetry.miss_reason.set(Some(reason));
                counters.count_miss(reason);
            }
            Outcome::Local => {}
        }
        if let Some(record) = &mut self.record {
            record.status = response.status.as_u16();
            record.outcome = Some(response.outcome);
            record.header_time = wait.unwrap_or_default();
            if self.client.edge.log.needs.response_headers {
                record.response_headers = response.headers.clone();
            }
        }
    }

    #[inline]
    fn route_counters<'a>(&'a self, route: Option<&'a LocalRoute>) -> &'a RouteCounters {
        route.map_or(&self.client.worker.unrouted, |route| &route.counters)
    }

    /// Gives the request to its log, its watchers and its trace.
    #[inline(never)]
    fn report(&self, record: &Record, route: Option<&LocalRoute>) {
        let Client { worker, edge, .. } = &*self.client;
        let details = self.telemetry.details();
        let trace = self.telemetry.trace();
        let site = route.map(|route| &route.site_log).or_else(|| details?.site.get());
        let upstream = details.and_then(|details| {
            let progress = details.upstream.take()?;
            progress.finish();
            progress.attempt.borrow().clone()
        });
        let entry = Entry {
            request: &record.request,
            arrived: record.arrived,
            id: &self.telemetry.id,
            trace_id: trace.map(|trace| trace.trace_id),
            client: self.client.address,
            client_text: &self.client.address_text,
            port: self.client.local.port(),
            is_secure: self.client.is_secure,
            user: details.and_then(|details| details.user.get()).map(String::as_str),
            site: site.map(|site| site.label.as_str()),
            route: route.map(|route| route.label.as_str()),
            status: record.status,
            outcome: record.outcome,
            miss_reason: self.miss_reason(record.outcome, upstream.is_some()),
            response_headers: &record.response_headers,
            body_bytes: self.body_bytes,
            header_time: record.header_time,
            duration: record.began.map(|began| began.elapsed()).unwrap_or_default(),
            upstream: upstream.as_ref(),
        };
        if let Some(log) = site.map_or(&edge.log.main, |site| &site.log)
            && !worker.log.write(log, &entry)
        {
            worker.counters.count(Counter::LogLinesDropped);
        }
        if record.is_watched {
            edge.tail.publish(worker.index, &entry, &edge.log.live_redaction);
        }
        if let Some(trace) = trace.filter(|trace| trace.is_sampled) {
            worker.log.spans.push(|| spans::request_span(trace, &entry, &edge.log.live_redaction));
        }
    }

    /// A request that began as a miss has no reason if it ended as a hit.
    #[inline]
    fn miss_reason(&self, outcome: Option<Outcome>, was_sent: bool) -> Option<MissReason> {
        let recorded = self.telemetry.miss_reason.get();
        match outcome {
            Some(Outcome::Forwarded(_)) => recorded,
            None if was_sent => recorded.or(Some(MissReason::NotCached)),
            None => recorded,
            Some(_) => None,
        }
    }
}

impl Record {
    #[inline]
    fn new(cx: &Context, request: &Request, is_watched: bool) -> Record {
        let is_timed = is_watched || cx.edge().log.needs.duration;
        Record {
            request: request.clone(),
            arrived: cx.now(),
            began: if is_timed { Some(Instant::now()) } else { None },
            is_watched,
            status: CLIENT_LEFT,
            outcome: None,
            response_headers: Headers::new(),
            header_time: Duration::ZERO,
        }
    }
}

impl BodyObserver for RequestAccounting {
    #[inline]
    fn on_data(&mut self, bytes: usize) {
        self.body_bytes += bytes as u64;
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
        // Taken, so that an idle connection does not keep the route alive.
        let route = self.telemetry.route.take();
        self.route_counters(route.as_deref()).add_body_bytes(self.body_bytes);
        if let Some(record) = &self.record {
            self.report(record, route.as_deref());
        }
    }
}

//! Decides which trace a request belongs to, and whether its spans are kept (W3C Trace Context).
//!
//! Being wrong here lets one client fill the collector, crowd out the others' traces, or add spans
//! to them. So a stranger's `traceparent` is only linked to, and no flag lifts the limit on the rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use forestall_http1::{Headers, Name};
use forestall_policy::Time;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::config::traces::TracingSettings;
use crate::message::to_hex;

pub(crate) const TRACEPARENT: Name<'static> = Name::from_static("traceparent");
pub(crate) const TRACESTATE: Name<'static> = Name::from_static("tracestate");

/// A request's place in a trace.
#[derive(Debug)]
pub(crate) struct TraceContext {
    pub(crate) trace_id: u128,
    /// The id of the request's own span.
    pub(super) span_id: u64,
    pub(crate) is_sampled: bool,
    /// The span that the request's `traceparent` names.
    pub(super) caller: Option<Caller>,
    started: Instant,
    started_in_unix_time: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub(super) trace_id: u128,
    pub(super) span_id: u64,
    is_sampled: bool,
}

/// Thins one worker's traces to a rate. Each request has the same chance, so a client gains no more
/// than its share of the traffic.
#[derive(Debug, Default)]
struct RateLimiter {
    second: u64,
    candidates: u64,
    candidates_before: u64,
    admitted: u64,
}

impl TraceContext {
    /// `None` if the request is neither sampled nor part of its caller's trace. `is_trusted` says
    /// whether it comes from a trusted proxy or a child edge.
    pub(crate) fn for_request(
        settings: &TracingSettings,
        headers: &Headers,
        is_trusted: bool,
        workers: usize,
        now: Time,
    ) -> Option<Box<TraceContext>> {
        thread_local! {
            static LIMITER: RefCell<RateLimiter> = RefCell::default();
        }

        let may_join = is_trusted || settings.joins_clients;
        let parent = if may_join { Caller::read(headers) } else { None };
        let is_candidate = match parent {
            Some(parent) if is_trusted && settings.follows_sampling => parent.is_sampled,
            _ => fastrand::f64() < settings.sample,
        };
        let rate = u64::from(settings.max_per_second).div_ceil(workers as u64);
        let is_sampled = is_candidate && LIMITER.with_borrow_mut(|it| it.admits(rate, now));
        if !is_sampled && parent.is_none() {
            return None;
        }
        Some(Box::new(TraceContext {
            trace_id: parent.map_or_else(rand::random, |parent| parent.trace_id),
            span_id: new_span_id(),
            is_sampled,
            caller: parent.or_else(|| Caller::read(headers)),
            started: Instant::now(),
            started_in_unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }))
    }

    /// Whether it goes on with its caller's trace.
    pub(crate) fn is_joined(&self) -> bool {
        self.caller.is_some_and(|caller| caller.trace_id == self.trace_id)
    }

    pub(super) fn start_nanos(&self) -> u64 {
        self.unix_nanos(self.started)
    }

    pub(super) fn unix_nanos(&self, instant: Instant) -> u64 {
        (self.started_in_unix_time + instant.duration_since(self.started)).as_nanos() as u64
    }
}

impl Caller {
    fn read(headers: &Headers) -> Option<Caller> {
        let value = headers.get_str(TRACEPARENT)?;
        let carrier = HashMap::from([(TRACEPARENT.to_string(), value.to_owned())]);
        let context = TraceContextPropagator::new().extract(&carrier);
        let span = context.span();
        let span = span.span_context();
        if !span.is_valid() {
            return None;
        }
        Some(Caller {
            trace_id: u128::from_be_bytes(span.trace_id().to_bytes()),
            span_id: u64::from_be_bytes(span.span_id().to_bytes()),
            is_sampled: span.is_sampled(),
        })
    }
}

impl RateLimiter {
    /// Goes by the last second's traffic. In a sudden burst it admits twice the `rate` at most.
    fn admits(&mut self, rate: u64, now: Time) -> bool {
        let second = now.0 / 1000;
        if second != self.second {
            let candidates_before = if second == self.second + 1 { self.candidates } else { 0 };
            *self = RateLimiter { second, candidates_before, ..RateLimiter::default() };
        }
        self.candidates += 1;
        let is_admitted =
            self.admitted < 2 * rate && fastrand::u64(..self.candidates_before.max(1)) < rate;
        self.admitted += u64::from(is_admitted);
        is_admitted
    }
}

pub(crate) fn new_span_id() -> u64 {
    rand::random::<u64>().max(1)
}

/// The `traceparent` for a request to an origin, whose own span has the id `span_id`.
pub(crate) fn traceparent(trace: Option<&TraceContext>, span_id: u64) -> Vec<u8> {
    let trace_id = trace.map_or_else(rand::random, |trace| trace.trace_id);
    let flags = if trace.is_some_and(|trace| trace.is_sampled) { b"-01" } else { b"-00" };
    [&b"00-"[..], &to_hex(trace_id), b"-", &to_hex(span_id.into())[16..], flags].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_traffic_is_thinned_evenly_to_the_rate() {
        fastrand::seed(1);
        let mut limiter = RateLimiter::default();
        let mut admitted_in = |second: u64| -> Vec<u64> {
            (0..10_000).filter(|at| limiter.admits(100, Time(second * 1000 + at / 10))).collect()
        };

        assert_eq!(admitted_in(5).len(), 200);
        let steady = admitted_in(6);
        assert!((70..130).contains(&steady.len()), "{}", steady.len());
        assert!(steady.iter().filter(|&&at| at >= 5000).count() > 30);
    }
}

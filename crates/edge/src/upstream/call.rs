//! Identifies, times and reports one request to an origin, across its attempts.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forestall_http1::{Headers, Name};
use http::Method;

use super::failure::Failure;
use super::transport::exchange::OriginResponse;
use crate::context::{Context, OriginProgress};
use crate::log_format::UpstreamAttempt;
use crate::message::{Body, Request};
use crate::queue::Slot;
use crate::spans::{self, OriginSpan, TRACEPARENT, TRACESTATE};

/// Dropping it reports the request, also if its client has left before the response.
pub(super) struct OriginCall<'a> {
    pub(super) cx: &'a Context,
    pub(super) request: &'a Request,
    pub(super) method: &'a Method,
    /// Its place within the origin's `max_connections`, if that is set.
    pub(super) slot: Option<Rc<Slot>>,
    /// When the first attempt began, and when the latest did.
    began: Cell<Option<(Instant, Instant)>>,
    /// From the first attempt's start to the latest one's response or failure, once it has either.
    time: Cell<Option<Duration>>,
    /// 0 unless tracing is on.
    span_id: u64,
    failure: Cell<Option<Failure>>,
    /// Present if a log, a watcher or a trace will read it.
    progress: Option<Rc<OriginProgress>>,
}

/// Goes with a response's body, and stops the clock at its end.
struct BodyTimer(Rc<OriginProgress>);

impl<'a> OriginCall<'a> {
    pub(super) fn new(
        cx: &'a Context,
        request: &'a Request,
        method: &'a Method,
        slot: Option<Rc<Slot>>,
    ) -> OriginCall<'a> {
        let details = cx.telemetry().wanted_details();
        let progress = details.map(|_| Rc::default());
        if let Some(details) = details
            && !cx.is_side_request()
        {
            details.upstream.replace(progress.clone());
        }
        OriginCall {
            cx,
            request,
            method,
            slot,
            began: Cell::default(),
            time: Cell::default(),
            span_id: if cx.edge().log.tracing.is_some() { spans::new_span_id() } else { 0 },
            failure: Cell::default(),
            progress,
        }
    }

    /// Sets the request's id and its `traceparent`, in place of whatever the client sent. The cache
    /// has made its key by now, and has looked for credentials.
    pub(super) fn add_ids(&self, headers: &mut Headers) {
        if let Some(name) = &self.cx.edge().log.request_id_header {
            let name = Name::from(name);
            headers.remove_unknown(|other| is_alias(other, name));
            headers.append(name, self.cx.request_id().get());
        }
        if self.span_id != 0 {
            let trace = self.cx.telemetry().trace();
            if !trace.is_some_and(|trace| trace.is_joined()) {
                headers.remove(TRACESTATE);
            }
            headers.insert(TRACEPARENT, spans::traceparent(trace, self.span_id));
        }
    }

    pub(super) fn begin_attempt(&self, server: &Rc<str>) {
        let now = Instant::now();
        self.began.update(|before| Some((before.map_or(now, |(first, _)| first), now)));
        self.time.set(None);
        let Some(progress) = &self.progress else { return };
        progress.running_since.set(Some(now));
        progress.attempt.replace_with(|before| {
            Some(UpstreamAttempt {
                server: Rc::clone(server),
                number: before.as_ref().map_or(1, |before| before.number + 1),
                status: None,
                connect_time: Duration::ZERO,
                header_time: None,
                time: Duration::ZERO,
            })
        });
    }

    /// A new connection has been opened, or has failed to open.
    pub(super) fn end_connect(&self) {
        if let Some((_, began)) = self.began.get() {
            self.update_attempt(|attempt| attempt.connect_time = began.elapsed());
        }
    }

    /// Returns how long the attempt took.
    pub(super) fn end_attempt(&self, result: &Result<OriginResponse, Failure>) -> Duration {
        let (first, latest) = self.began.get().expect("the attempt has begun");
        let now = Instant::now();
        self.time.set(Some(now - first));
        if let Ok(response) = result {
            self.update_attempt(|attempt| {
                attempt.status = Some(response.status);
                attempt.header_time = Some(now - latest);
            });
        }
        now - latest
    }

    /// Takes the result of all attempts.
    pub(super) fn finish(&self, result: &mut Result<OriginResponse, Failure>) {
        let Some(progress) = &self.progress else { return };
        self.failure.set(result.as_ref().err().copied());
        match result {
            Ok(OriginResponse { body: body @ Body::Stream(..), .. }) => {
                *body = body.take().holding(BodyTimer(Rc::clone(progress)));
            }
            _ => progress.finish(),
        }
    }

    fn update_attempt(&self, update: impl FnOnce(&mut UpstreamAttempt)) {
        if let Some(progress) = &self.progress
            && let Some(attempt) = &mut *progress.attempt.borrow_mut()
        {
            update(attempt);
        }
    }
}

impl Drop for OriginCall<'_> {
    fn drop(&mut self) {
        let Some((started, _)) = self.began.get() else { return };
        let OriginCall { cx, request, .. } = *self;
        let worker = &cx.client.worker;
        let time = self.time.get().unwrap_or_else(|| started.elapsed());
        let target = request.client_target().as_sent();
        worker.origin_costs.record(request.authority.as_bytes(), target, time, cx.now());

        if let Some(progress) = &self.progress
            && let Some(trace) = cx.telemetry().trace()
            && trace.is_sampled
        {
            let failure = self.failure.get().map(|failure| failure.to_string());
            let attempt = progress.attempt.borrow();
            let span = OriginSpan {
                id: self.span_id,
                started,
                method: self.method,
                last_attempt: attempt.as_ref(),
                failure: failure.as_deref(),
                is_side_request: cx.is_side_request(),
            };
            worker.log.spans.push(|| spans::origin_span(trace, &span));
        }
    }
}

impl Drop for BodyTimer {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// CGI and WSGI read `X_Request_Id` as `X-Request-Id`.
fn is_alias(one: Name<'_>, other: Name<'_>) -> bool {
    let is_alike = |(one, other): (&u8, &u8)| {
        one.eq_ignore_ascii_case(other)
            || !one.is_ascii_alphanumeric() && !other.is_ascii_alphanumeric()
    };
    one.as_bytes().len() == other.as_bytes().len()
        && one.as_bytes().iter().zip(other.as_bytes()).all(is_alike)
}

//! What the steps record about a client's request, for the access log, `tail`, metrics and traces.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::local_route::LocalRoute;
use crate::log_format::UpstreamAttempt;
use crate::message::{MissReason, RequestId};
use crate::route::SiteLog;
use crate::spans::TraceContext;

/// A connection's requests reuse one, so that a hit allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct Telemetry {
    pub(crate) id: RequestId,
    /// The route that it reached last.
    pub(crate) route: RefCell<Option<Rc<LocalRoute>>>,
    /// `None` if the reason in `Cache-Status` says all that is known.
    pub(crate) miss_reason: Cell<Option<MissReason>>,
    /// A log, a watcher or a trace will read the [`Details`]. Otherwise none are recorded.
    pub(crate) is_observed: Cell<bool>,
    details: OnceCell<Box<Details>>,
}

/// What most hits have none of.
#[derive(Debug, Default)]
pub(crate) struct Details {
    pub(crate) trace: OnceCell<Box<TraceContext>>,
    /// Its site, if it was answered without a route.
    pub(crate) site: OnceCell<Arc<SiteLog>>,
    /// The name under which it passed basic authentication.
    pub(crate) user: OnceCell<String>,
    pub(crate) upstream: RefCell<Option<Rc<OriginProgress>>>,
}

/// How far a request to an origin has come.
#[derive(Debug, Default)]
pub(crate) struct OriginProgress {
    pub(crate) attempt: RefCell<Option<UpstreamAttempt>>,
    /// When that attempt began, until it has ended.
    pub(crate) running_since: Cell<Option<Instant>>,
}

impl Telemetry {
    #[inline]
    pub(crate) fn details(&self) -> Option<&Details> {
        self.details.get().map(Box::as_ref)
    }

    /// The details to record in, if anything will read them.
    #[inline]
    pub(crate) fn wanted_details(&self) -> Option<&Details> {
        if self.is_observed.get() { Some(self.details.get_or_init(Box::default)) } else { None }
    }

    #[inline]
    pub(crate) fn trace(&self) -> Option<&TraceContext> {
        self.details()?.trace.get().map(Box::as_ref)
    }

    pub(crate) fn set_trace(&self, trace: Box<TraceContext>) {
        self.details.get_or_init(Box::default).trace.get_or_init(|| trace);
    }
}

impl OriginProgress {
    /// Stops the attempt's clock, if it still runs.
    pub(crate) fn finish(&self) {
        if let Some(began) = self.running_since.take()
            && let Some(attempt) = &mut *self.attempt.borrow_mut()
        {
            attempt.time = began.elapsed();
        }
    }
}

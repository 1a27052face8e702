//! OpenTelemetry spans: which requests get them, what they say, and their export by OTLP.

mod build;
mod export;
mod sampling;

pub(crate) use build::{OriginSpan, origin_span, request_span};
pub(crate) use export::{Collector, Exporter, SpanQueue};
pub(crate) use sampling::{TRACEPARENT, TRACESTATE, TraceContext, new_span_id, traceparent};

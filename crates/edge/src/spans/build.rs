//! Describes requests as spans, by OpenTelemetry's semantic conventions for HTTP.

use std::time::Instant;

use http::{Method, StatusCode};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::{Span, Status, status};

use super::sampling::TraceContext;
use crate::log_format::{Entry, Redaction, UpstreamAttempt};
use crate::message::without_port;

/// A longer attribute is cut, which bounds the memory of a queue of spans.
const VALUE_BYTES_MAX: usize = 1024;

/// One request to an origin, with all its attempts.
#[derive(Debug)]
pub(crate) struct OriginSpan<'a> {
    pub(crate) id: u64,
    pub(crate) started: Instant,
    pub(crate) method: &'a Method,
    pub(crate) last_attempt: Option<&'a UpstreamAttempt>,
    pub(crate) failure: Option<&'a str>,
    pub(crate) is_side_request: bool,
}

/// The span of a client's request, which ends now.
pub(crate) fn request_span(trace: &TraceContext, entry: &Entry<'_>, redaction: &Redaction) -> Span {
    let method = method_name(&entry.request.method);
    let target = redaction.url(entry.request.target.as_sent());
    let mut target = target.splitn(2, |&byte| byte == b'?');
    let host = entry.host().map(String::from_utf8_lossy);
    let cache_status = entry.outcome.map(|outcome| outcome.in_a_word());
    let attributes = [
        text("http.request.method", Some(method)),
        text("url.scheme", Some(entry.scheme())),
        text("url.path", target.next()),
        text("url.query", target.next()),
        text("server.address", host.as_deref().map(without_port)),
        text("client.address", Some(entry.client_text)),
        text("network.protocol.version", Some(protocol_version(entry))),
        text("http.route", entry.route),
        number("http.response.status_code", Some(entry.status.into())),
        number("http.response.body.size", Some(entry.body_bytes)),
        text("forestall.site", entry.site),
        text("forestall.request_id", Some(entry.id.get())),
        text("forestall.cache_status", cache_status.filter(|word| !word.is_empty())),
        text("forestall.miss_reason", entry.miss_reason.map(|reason| reason.name())),
    ];
    let mut span = Span {
        name: entry.route.map_or_else(|| method.to_owned(), |route| format!("{method} {route}")),
        kind: SpanKind::Server.into(),
        start_time_unix_nano: trace.start_nanos(),
        ..new_span(trace, trace.span_id, attributes)
    };
    match trace.caller {
        Some(caller) if trace.is_joined() => {
            span.parent_span_id = caller.span_id.to_be_bytes().into();
        }
        Some(caller) => span.links.push(Link {
            trace_id: caller.trace_id.to_be_bytes().into(),
            span_id: caller.span_id.to_be_bytes().into(),
            ..Link::default()
        }),
        None => {}
    }
    if entry.status >= 500 {
        mark_as_failed(&mut span, &entry.status.to_string(), "");
    }
    span
}

/// The span of a request to an origin, which ends now: at the response's head, or without one.
pub(crate) fn origin_span(trace: &TraceContext, origin: &OriginSpan<'_>) -> Span {
    let method = method_name(origin.method);
    let attempt = origin.last_attempt;
    let status = attempt.and_then(|attempt| attempt.status);
    let url = attempt.and_then(|attempt| url::Url::parse(&attempt.server).ok());
    let port = url.as_ref().and_then(url::Url::port_or_known_default);
    let retries = attempt.map(|attempt| u64::from(attempt.number) - 1);
    let attributes = [
        text("http.request.method", Some(method)),
        text("server.address", url.as_ref().map(|url| url.host_str().unwrap_or(url.path()))),
        number("server.port", port.map(u64::from)),
        number("http.response.status_code", status.map(|status| status.as_u16().into())),
        number("http.request.resend_count", retries.filter(|&count| count > 0)),
        Some(attribute("forestall.side_request", Value::BoolValue(origin.is_side_request))),
    ];
    let mut span = Span {
        name: method.to_owned(),
        kind: SpanKind::Client.into(),
        parent_span_id: trace.span_id.to_be_bytes().into(),
        start_time_unix_nano: trace.unix_nanos(origin.started),
        ..new_span(trace, origin.id, attributes)
    };
    if let Some(failure) = origin.failure {
        mark_as_failed(&mut span, "_OTHER", failure);
    } else if let Some(status) = status.filter(StatusCode::is_server_error) {
        mark_as_failed(&mut span, status.as_str(), "");
    }
    span
}

fn new_span(
    trace: &TraceContext,
    id: u64,
    attributes: impl IntoIterator<Item = Option<KeyValue>>,
) -> Span {
    Span {
        trace_id: trace.trace_id.to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        end_time_unix_nano: trace.unix_nanos(Instant::now()),
        attributes: attributes.into_iter().flatten().collect(),
        ..Span::default()
    }
}

fn mark_as_failed(span: &mut Span, error_type: &str, message: &str) {
    span.attributes.extend(text("error.type", Some(error_type)));
    span.status = Some(Status { code: status::StatusCode::Error.into(), message: message.into() });
}

/// A client must not be able to make up the names of spans.
fn method_name(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
    known.into_iter().find(|name| method == name).unwrap_or("_OTHER")
}

fn protocol_version(entry: &Entry<'_>) -> &'static str {
    match entry.protocol().trim_start_matches("HTTP/") {
        "2.0" => "2",
        version => version,
    }
}

pub(super) fn text(key: &str, value: Option<impl AsRef<[u8]>>) -> Option<KeyValue> {
    let value = value.as_ref()?.as_ref();
    let value = String::from_utf8_lossy(&value[..value.len().min(VALUE_BYTES_MAX)]);
    Some(attribute(key, Value::StringValue(value.into_owned())))
}

fn number(key: &str, value: Option<u64>) -> Option<KeyValue> {
    Some(attribute(key, Value::IntValue(value? as i64)))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    let value = Some(AnyValue { value: Some(value) });
    KeyValue { key: key.to_owned(), value, ..KeyValue::default() }
}

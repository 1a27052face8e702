//! The `{fields}` of a log format, and their values in one request.

use std::borrow::Cow;
use std::cell::RefCell;
use std::time::Duration;

use forestall_http1::name::COOKIE;
use forestall_http1::{Headers, Name};
use forestall_policy::{Time, cookies};
use http::HeaderName;
use jiff::Timestamp;
use percent_encoding::percent_decode;

use super::entry::Entry;
use super::redaction::Redaction;
use crate::message::{to_hex, without_port};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Time,
    TimeIso8601,
    TimeLocal,
    Client,
    Port,
    User,
    Scheme,
    Protocol,
    Method,
    Host,
    Hostname,
    Target,
    Path,
    Query,
    Args,
    RequestId,
    TraceId,
    Site,
    Route,
    Status,
    Bytes,
    CacheStatus,
    CacheDetail,
    MissReason,
    Upstream,
    UpstreamStatus,
    UpstreamTries,
    Timing(Timing, Unit),
    Header(HeaderName),
    ResponseHeader(HeaderName),
    Parameter(String),
    Cookie(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    Whole,
    Header,
    Upstream,
    UpstreamConnect,
    UpstreamHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    Milliseconds,
}

/// Takes a field's value.
pub(super) trait Sink {
    fn absent(&mut self);
    /// Text that may hold any byte.
    fn text(&mut self, text: &[u8]);
    /// Text that needs no escaping.
    fn plain(&mut self, text: &[u8]);
    fn number(&mut self, number: u64);
    /// A number with three decimals.
    fn thousandths(&mut self, thousandths: u64);
}

const FIELDS: [(&str, Field); 27] = [
    ("time", Field::Time),
    ("time_iso8601", Field::TimeIso8601),
    ("time_local", Field::TimeLocal),
    ("client", Field::Client),
    ("port", Field::Port),
    ("user", Field::User),
    ("scheme", Field::Scheme),
    ("protocol", Field::Protocol),
    ("method", Field::Method),
    ("host", Field::Host),
    ("hostname", Field::Hostname),
    ("target", Field::Target),
    ("path", Field::Path),
    ("query", Field::Query),
    ("args", Field::Args),
    ("request_id", Field::RequestId),
    ("trace_id", Field::TraceId),
    ("site", Field::Site),
    ("route", Field::Route),
    ("status", Field::Status),
    ("bytes", Field::Bytes),
    ("cache_status", Field::CacheStatus),
    ("cache_detail", Field::CacheDetail),
    ("miss_reason", Field::MissReason),
    ("upstream", Field::Upstream),
    ("upstream_status", Field::UpstreamStatus),
    ("upstream_tries", Field::UpstreamTries),
];

/// Each is in seconds, or in milliseconds with `_ms` after its name.
const TIMINGS: [(&str, Timing); 5] = [
    ("duration", Timing::Whole),
    ("header_time", Timing::Header),
    ("upstream_time", Timing::Upstream),
    ("upstream_connect_time", Timing::UpstreamConnect),
    ("upstream_header_time", Timing::UpstreamHeader),
];

impl Field {
    pub(super) fn new(name: &str) -> Result<Field, String> {
        let (timing_name, unit) = match name.strip_suffix("_ms") {
            Some(rest) => (rest, Unit::Milliseconds),
            None => (name, Unit::Seconds),
        };
        if let Some(&(_, timing)) = TIMINGS.iter().find(|(known, _)| *known == timing_name) {
            return Ok(Field::Timing(timing, unit));
        }
        let field = match name.split_once('.') {
            Some((_, "")) => None,
            Some(("header", name)) => name.parse().ok().map(Field::Header),
            Some(("response_header", name)) => name.parse().ok().map(Field::ResponseHeader),
            Some(("query", name)) => Some(Field::Parameter(name.to_owned())),
            Some(("cookie", name)) => Some(Field::Cookie(name.to_owned())),
            _ => FIELDS.into_iter().find(|(known, _)| *known == name).map(|(_, field)| field),
        };
        field.ok_or_else(|| {
            let timings = TIMINGS.map(|(name, _)| name).join(", ");
            format!(
                "{{{name}}} is not a field; write one of {}, {timings}, header.NAME, \
                 response_header.NAME, query.NAME or cookie.NAME. For the braces themselves, \
                 write {{{{{name}}}}}",
                FIELDS.map(|(name, _)| name).join(", "),
            )
        })
    }

    #[inline]
    pub(super) fn write(&self, entry: &Entry<'_>, redaction: &Redaction, sink: &mut impl Sink) {
        let request = entry.request;
        let target = request.target.as_sent();
        let path_length = || memchr::memchr(b'?', target).unwrap_or(target.len());
        let args = || target.get(path_length() + 1..);
        match self {
            Field::Time => sink.thousandths(entry.arrived.0),
            Field::TimeIso8601 => {
                sink.plain(format!("{:.3}", timestamp(entry.arrived)).as_bytes());
            }
            Field::TimeLocal => write_local_time(entry.arrived, sink),
            Field::Client => sink.plain(entry.client_text.as_bytes()),
            Field::Port => sink.number(entry.port.into()),
            Field::User => write_text(entry.user, sink),
            Field::Scheme => sink.plain(entry.scheme().as_bytes()),
            Field::Protocol => sink.plain(entry.protocol().as_bytes()),
            // A method is a token, which has no quote, backslash or space.
            Field::Method => sink.plain(request.method.as_str().as_bytes()),
            Field::Host => write_text(entry.host(), sink),
            Field::Hostname => {
                let host = entry.host().map(String::from_utf8_lossy);
                write_text(host.map(|host| without_port(&host).to_ascii_lowercase()), sink);
            }
            Field::Target => sink.text(&redaction.url(target)),
            Field::Path => sink.text(&redaction.url(&target[..path_length()])),
            Field::Query => sink.text(&redaction.url(&target[path_length()..])),
            Field::Args => write_text(args().map(|args| redaction.url(args)), sink),
            Field::RequestId => sink.plain(entry.id.get()),
            Field::TraceId => write_text(entry.trace_id.map(to_hex), sink),
            Field::Site => write_text(entry.site, sink),
            Field::Route => write_text(entry.route, sink),
            Field::Status => sink.number(entry.status.into()),
            Field::Bytes => sink.number(entry.body_bytes),
            Field::CacheStatus => {
                let word = entry.outcome.map(|outcome| outcome.in_a_word());
                write_text(word.filter(|word| !word.is_empty()), sink);
            }
            Field::CacheDetail => {
                write_text(entry.outcome.map(|it| it.cache_status()).as_deref(), sink);
            }
            Field::MissReason => write_text(entry.miss_reason.map(|it| it.name()), sink),
            Field::Upstream => write_text(entry.upstream.map(|it| &*it.server), sink),
            Field::UpstreamStatus => match entry.upstream.and_then(|it| it.status) {
                Some(status) => sink.number(status.as_u16().into()),
                None => sink.absent(),
            },
            Field::UpstreamTries => sink.number(entry.upstream.map_or(0, |it| it.number.into())),
            Field::Timing(timing, unit) => match (timing.of(entry), unit) {
                (Some(time), Unit::Seconds) => sink.thousandths(time.as_millis() as u64),
                (Some(time), Unit::Milliseconds) => sink.thousandths(time.as_micros() as u64),
                (None, _) => sink.absent(),
            },
            Field::Header(name) => write_header(&request.headers, name.into(), redaction, sink),
            Field::ResponseHeader(name) => {
                write_header(entry.response_headers, name.into(), redaction, sink);
            }
            Field::Parameter(name) => {
                let pairs = args().unwrap_or_default().split(|&byte| byte == b'&');
                write_pair(pairs, name, redaction, sink);
            }
            Field::Cookie(name) => {
                write_pair(cookies(&request.headers).map(|(_, pair)| pair), name, redaction, sink);
            }
        }
    }
}

impl Timing {
    fn of(self, entry: &Entry<'_>) -> Option<Duration> {
        match self {
            Timing::Whole => Some(entry.duration),
            Timing::Header => entry.outcome.map(|_| entry.header_time),
            Timing::Upstream => Some(entry.upstream?.time),
            Timing::UpstreamConnect => Some(entry.upstream?.connect_time),
            Timing::UpstreamHeader => entry.upstream?.header_time,
        }
    }
}

fn write_text(text: Option<impl AsRef<[u8]>>, sink: &mut impl Sink) {
    match text {
        Some(text) => sink.text(text.as_ref()),
        None => sink.absent(),
    }
}

/// A header that is repeated is written as one list.
#[inline]
fn write_header(headers: &Headers, name: Name<'_>, redaction: &Redaction, sink: &mut impl Sink) {
    let mut values = headers.get_all(name).map(|value| redaction.header(name, value));
    let Some(mut list) = values.next() else { return sink.absent() };
    for value in values {
        list.to_mut().extend_from_slice(if name == COOKIE { b"; " } else { b", " });
        list.to_mut().extend_from_slice(&value);
    }
    sink.text(&list);
}

/// Writes the value of the first `name=value` among `pairs`, as it was sent.
fn write_pair<'a>(
    mut pairs: impl Iterator<Item = &'a [u8]>,
    name: &str,
    redaction: &Redaction,
    sink: &mut impl Sink,
) {
    let value = pairs.find_map(|pair| {
        let (own_name, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        let is_wanted = Cow::from(percent_decode(own_name)) == name.as_bytes();
        if is_wanted { Some(&value[1..]) } else { None }
    });
    write_text(value.map(|value| redaction.value(name.as_bytes(), value)), sink);
}

#[inline]
fn write_local_time(time: Time, sink: &mut impl Sink) {
    thread_local! {
        /// A second, and its text.
        static LAST_TIME: RefCell<Option<(Time, String)>> = const { RefCell::new(None) };
    }

    LAST_TIME.with_borrow_mut(|last| {
        last.take_if(|(second, _)| *second != time.floor());
        let format = || timestamp(time).strftime("%d/%b/%Y:%H:%M:%S +0000").to_string();
        let (_, text) = last.get_or_insert_with(|| (time.floor(), format()));
        sink.plain(text.as_bytes());
    });
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0 as i64).unwrap_or_default()
}

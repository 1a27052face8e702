//! The `[limits]` table: limits on sizes, connections and request rates.

use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use forestall_cache::SpoolLimits;
use forestall_setup::Problem;
use serde::Deserialize;
use toml::Spanned;

use super::parse::{choose, parse_from_text};
use super::values::{Size, Timeout};
use crate::route::RateLimit;

const URL_BYTES: RangeInclusive<u64> = 256..=32 << 10;
const HEADER_BYTES: RangeInclusive<u64> = 8 << 10..=1 << 20;

/// See [what happens past each](../clients-and-limits.md#limits).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] table")]
pub(super) struct LimitsTable {
    /// A request's path and query: from 256 bytes to `32KiB`. [default: `16KiB`]
    url: Option<Spanned<Size>>,
    /// A request's head: from `8KiB` to `1MiB`. [default: `128KiB`]
    header: Option<Spanned<Size>>,
    /// A request's body, or 0 for no limit. [default: `10GiB`]
    body: Option<Size>,
    /// How much of one request's or response's body is [spooled](../buffering.md) to a file, or 0
    /// for none. [default: `1GiB`]
    spool: Option<Size>,
    /// The same for all of one client's bodies. [default: `4GiB`]
    client_spool: Option<Size>,
    /// The same for all clients. [default: `16GiB`]
    total_spool: Option<Size>,
    /// Open connections from clients. [default: three quarters of the limit on open files, at most
    /// 100,000]
    connections: Option<NonZeroUsize>,
    /// Open connections from one client, unless it is a trusted proxy or a child edge. [default: no
    /// limit]
    client_connections: Option<NonZeroU32>,
    /// Streams at once on an HTTP/2 connection. [default: 128]
    streams: Option<NonZeroU32>,
    /// Streams that an HTTP/2 connection may cancel before their answer, forgiven over 10 s.
    /// [default: 1000]
    resets: Option<NonZeroU32>,
    /// One client's requests, such as `"100/s"`, `"10/m"` or `"500/h"`. [default: `off`]
    rate: Option<Rate>,
    /// How many may come at once. [default: the rate's count]
    burst: Option<Spanned<NonZeroU32>>,
}

#[derive(Debug)]
pub(crate) struct Limits {
    pub(crate) url_bytes: usize,
    pub(crate) header_bytes: usize,
    body_bytes: u64,
    pub(crate) spool: SpoolLimits,
    /// `None` follows the limit on open files.
    pub(crate) connections: Option<usize>,
    pub(crate) client_connections: Option<u32>,
    pub(crate) streams: u32,
    pub(crate) resets: u32,
    /// Shared by the routes that have none of their own.
    pub(super) rate: Option<Arc<RateLimit>>,
    pub(crate) client_timeout: Duration,
}

/// A number of requests in a period, or `None` for no limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rate(Option<(NonZeroU32, Duration)>);

parse_from_text! {
    Rate(text) {
        if matches!(text, "off" | "false") {
            return Ok(Rate(None));
        }
        let units = [("s", 1), ("m", 60), ("min", 60), ("h", 3600)];
        let rate = text.split_once('/').and_then(|(count, unit)| {
            let count = count.trim().trim_end_matches('r').parse().ok()?;
            Some((count, Duration::from_secs(choose(unit.trim(), &units).ok()?)))
        });
        rate.map(|rate| Rate(Some(rate))).ok_or_else(|| {
            format!("{text:?} is not a rate; write one such as \"100/s\", \"10/m\" or \"off\"")
        })
    }
}

impl Limits {
    pub(super) fn new(
        table: &LimitsTable,
        client_timeout: Option<Timeout>,
    ) -> Result<Limits, Problem> {
        let size = |set: &Option<Spanned<Size>>, range: RangeInclusive<u64>, default| match set {
            None => Ok(default),
            Some(size) if range.contains(&size.get_ref().0) => Ok(size.get_ref().0 as usize),
            Some(size) => {
                let min = ByteSize(*range.start());
                let max = ByteSize(*range.end());
                Err(Problem::at(size, format!("write a size from {min} to {max}")))
            }
        };
        let default = SpoolLimits::default();
        Ok(Limits {
            spool: SpoolLimits {
                body_bytes: table.spool.map_or(default.body_bytes, |size| size.0),
                client_bytes: table.client_spool.map_or(default.client_bytes, |size| size.0),
                total_bytes: table.total_spool.map_or(default.total_bytes, |size| size.0),
            },
            url_bytes: size(&table.url, URL_BYTES, 16 << 10)?,
            header_bytes: size(&table.header, HEADER_BYTES, 128 << 10)?,
            body_bytes: table.body.map_or(10 << 30, body_bytes_max),
            connections: table.connections.map(usize::from),
            client_connections: table.client_connections.map(u32::from),
            streams: table.streams.map_or(128, u32::from),
            resets: table.resets.map_or(1000, u32::from),
            rate: rate_limit("", table.rate, &table.burst)?,
            client_timeout: Timeout::or_seconds(client_timeout, 60),
        })
    }

    /// The largest request body for a route with this `max_body`.
    pub(super) fn route_body_bytes(&self, max_body: Option<Size>) -> u64 {
        max_body.map_or(self.body_bytes, body_bytes_max)
    }
}

/// As in nginx, 0 is no limit.
fn body_bytes_max(size: Size) -> u64 {
    if size.0 == 0 { u64::MAX } else { size.0 }
}

impl Rate {
    pub(super) fn is_on(self) -> bool {
        self.0.is_some()
    }
}

pub(super) fn rate_limit(
    scope: &str,
    rate: Option<Rate>,
    burst: &Option<Spanned<NonZeroU32>>,
) -> Result<Option<Arc<RateLimit>>, Problem> {
    match (rate.and_then(|rate| rate.0), burst) {
        (Some((count, period)), burst) => {
            let burst = burst.as_ref().map_or(count, |burst| *burst.get_ref());
            Ok(Some(Arc::new(RateLimit::new(scope, period / count.get(), burst.get()))))
        }
        (None, Some(burst)) => Err(Problem::at(burst, "`burst` needs a `rate` beside it; add one")),
        (None, None) => Ok(None),
    }
}

//! A log, reduced to what a cache sees: numbered objects with sizes, asked for in order.
//!
//! The whole log is read before anything runs, since an object's size may first show in its last
//! line, and a cache's size may be a share of all objects.

use serde::Serialize;
use twox_hash::XxHash3_64;

use super::Error;
use super::numbering::IdTable;
use forestall_logs::{Logs, Method, Object, Request, Summary};

/// One bit of a `TraceRequest` marks a `HEAD`, and the rest number the object.
const REQUESTS_MAX: usize = (1 << 31) - 1;
const HEAD: u32 = 1 << 31;

/// A larger logged size is a mistake, and would overflow the sums.
const OBJECT_BYTES_MAX: u64 = 1 << 40;

/// Requests are numbered this many at a time, so that their waits for memory overlap.
const BATCH: usize = 256;

/// An object's size, until a line shows it.
const UNKNOWN: u64 = u64::MAX;

/// The requests that a cache could have answered.
#[derive(Debug, Default)]
pub struct Trace {
    pub(crate) requests: Vec<TraceRequest>,
    /// By object.
    pub(crate) sizes: Vec<u64>,
    /// By object: a well-mixed hash of its URL or id.
    pub(crate) hashes: Vec<u64>,
    /// Where the logged time moves on. Empty if the log has no times.
    pub(crate) ticks: Vec<Tick>,
    pub(crate) facts: TraceStats,
}

/// One request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TraceRequest(u32);

impl TraceRequest {
    pub(crate) fn object(self) -> usize {
        (self.0 & !HEAD) as usize
    }

    pub(crate) fn is_head(self) -> bool {
        self.0 & HEAD != 0
    }
}

/// The index of the first request that was logged at some time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) index: usize,
    /// Since the first tick.
    pub(crate) milliseconds: u64,
}

/// What a trace holds, and what was left out of it.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct TraceStats {
    pub(crate) gets: u64,
    pub(crate) heads: u64,
    pub(crate) objects: u64,
    pub(crate) unique_bytes: u64,
    pub(crate) seconds: f64,
    pub(crate) left_out: Skipped,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Skipped {
    pub(crate) other_methods: u64,
    /// 206s, whose ranges no log shows.
    pub(crate) partial: u64,
    /// Neither 200, 206 nor 304.
    pub(crate) other_statuses: u64,
    /// For URLs that no `GET` ever fetched whole.
    pub(crate) unknown_size: u64,
}

impl Trace {
    /// Reads all of the logs.
    pub fn read(logs: Logs) -> Result<(Self, Summary), Error> {
        Self::read_with(logs, |object| object.id())
    }

    /// As [`Self::read`], where requests are for one object if `identify` gives them one number.
    pub(crate) fn read_with(
        logs: Logs,
        mut identify: impl FnMut(&Object<'_>) -> u64,
    ) -> Result<(Self, Summary), Error> {
        let mut requests = logs.in_order()?;
        let mut builder = Builder::default();
        while let Some(request) = requests.read()? {
            builder.add(&request, &mut identify)?;
        }
        let summary = requests.finish()?;
        Ok((builder.finish()?, summary))
    }

    /// The size of all distinct objects.
    pub(crate) fn unique_bytes(&self) -> u64 {
        self.facts.unique_bytes
    }

    /// From the first request to the last.
    pub(crate) fn milliseconds(&self) -> u64 {
        self.ticks.last().map_or(0, |tick| tick.milliseconds)
    }

    /// The index of the request after the first `share` of the `GET`s. At least one `GET` is left.
    pub(crate) fn index_after(&self, share: f64) -> usize {
        let gets = ((self.facts.gets as f64 * share) as u64).min(self.facts.gets - 1);
        let mut requests =
            self.requests.iter().enumerate().filter(|(_, request)| !request.is_head());
        requests.nth(gets as usize).map_or(0, |(at, _)| at)
    }
}

/// XXH3 is a bijection on 8 bytes, so the hash can stand for the id.
pub(crate) fn hash_of(id: u64) -> u64 {
    XxHash3_64::oneshot(&id.to_le_bytes())
}

#[derive(Default)]
struct Builder {
    trace: Trace,
    objects: IdTable,
    batch: Vec<(u64, LoggedSize, bool)>,
    first_time_ms: Option<i64>,
}

/// What a line says of its object's size.
#[derive(Clone, Copy)]
enum LoggedSize {
    Unknown,
    /// A client may have hung up, so the largest 200 counts.
    AtLeast(u64),
    /// In a trace the first size counts, as in other simulators.
    Exactly(u64),
}

impl Builder {
    fn add(
        &mut self,
        request: &Request<'_>,
        identify: impl FnOnce(&Object<'_>) -> u64,
    ) -> Result<(), Error> {
        let left_out = &mut self.trace.facts.left_out;
        let counter = match (request.method, request.status) {
            (Method::Other, _) => &mut left_out.other_methods,
            (_, 200 | 304) => return self.keep(request, hash_of(identify(&request.object))),
            (_, 206) => &mut left_out.partial,
            _ => &mut left_out.other_statuses,
        };
        *counter += 1;
        Ok(())
    }

    fn keep(&mut self, request: &Request<'_>, hash: u64) -> Result<(), Error> {
        let index = self.trace.requests.len() + self.batch.len();
        if index == REQUESTS_MAX {
            return Err(Error::TooLong(REQUESTS_MAX));
        }
        if let Some(time) = request.time_ms {
            let first = *self.first_time_ms.get_or_insert(time);
            // A line with an earlier time keeps its position, and the clock does not go back.
            let milliseconds = time.saturating_sub(first).max(0).cast_unsigned();
            match self.trace.ticks.last() {
                None => self.trace.ticks.push(Tick { index: 0, milliseconds }),
                Some(last) if milliseconds <= last.milliseconds => {}
                Some(_) => self.trace.ticks.push(Tick { index, milliseconds }),
            }
        }
        let bytes = request.bytes.min(OBJECT_BYTES_MAX);
        let size = match (request.object, request.method, request.status) {
            (Object::Id(_), ..) => LoggedSize::Exactly(bytes),
            (_, Method::Get, 200) => LoggedSize::AtLeast(bytes),
            _ => LoggedSize::Unknown,
        };
        self.batch.push((hash, size, request.method == Method::Head));
        if self.batch.len() == BATCH {
            self.number_batch();
        }
        Ok(())
    }

    fn number_batch(&mut self) {
        self.objects.prefetch(self.batch.iter().map(|&(hash, ..)| hash));
        let Trace { requests, sizes, hashes, .. } = &mut self.trace;
        for (hash, size, is_head) in self.batch.drain(..) {
            let number = self.objects.number(hash);
            let object = number as usize;
            let is_new = object == sizes.len();
            if is_new {
                sizes.push(UNKNOWN);
                hashes.push(hash);
            }
            match size {
                LoggedSize::AtLeast(bytes)
                    if sizes[object] != UNKNOWN && sizes[object] >= bytes => {}
                LoggedSize::AtLeast(bytes) => sizes[object] = bytes,
                LoggedSize::Exactly(bytes) if is_new => sizes[object] = bytes,
                LoggedSize::Exactly(_) | LoggedSize::Unknown => {}
            }
            requests.push(TraceRequest(number | if is_head { HEAD } else { 0 }));
        }
    }

    fn finish(mut self) -> Result<Trace, Error> {
        self.number_batch();
        let mut trace = self.trace;
        if trace.sizes.contains(&UNKNOWN) {
            drop_unsized(&mut trace);
        }
        for size in &mut trace.sizes {
            trace.facts.objects += u64::from(*size != UNKNOWN);
            *size = if *size == UNKNOWN { 0 } else { *size };
            trace.facts.unique_bytes = trace.facts.unique_bytes.saturating_add(*size);
        }
        trace.facts.heads =
            trace.requests.iter().filter(|request| request.is_head()).count() as u64;
        trace.facts.gets = trace.requests.len() as u64 - trace.facts.heads;
        trace.facts.seconds = trace.milliseconds() as f64 / 1e3;
        if trace.facts.gets == 0 { Err(Error::NothingToCache) } else { Ok(trace) }
    }
}

/// Removes the requests for objects of unknown size. A tick may be left with no request of its own.
fn drop_unsized(trace: &mut Trace) {
    let mut ticks = trace.ticks.iter_mut().peekable();
    let mut seen = 0;
    let mut dropped = 0;
    trace.requests.retain(|request| {
        if let Some(tick) = ticks.next_if(|tick| tick.index == seen) {
            tick.index -= dropped;
        }
        seen += 1;
        let is_sized = trace.sizes[request.object()] != UNKNOWN;
        dropped += usize::from(!is_sized);
        is_sized
    });
    trace.facts.left_out.unknown_size = dropped as u64;
}

#[cfg(test)]
impl Trace {
    /// A request a second, each an id and a size.
    pub(crate) fn of(requests: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let mut builder = Builder::default();
        for (second, (id, bytes)) in (0..).zip(requests) {
            let time_ms = Some(second * 1000);
            let object = Object::Id(id);
            let request = Request { time_ms, method: Method::Get, status: 200, bytes, object };
            builder.add(&request, |object| object.id()).unwrap();
        }
        builder.finish().unwrap()
    }
}

//! Live requests, for `forestall tail` and the status page.
//!
//! While nobody watches, a request reads one flag. Otherwise each worker adds lines to a buffer of
//! its own for each watcher. When that is full it only counts them, so a watcher cannot slow it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use forestall_access::parse_network;
use ipnet::IpNet;
use parking_lot::Mutex;

use crate::log_format::{Entry, Format, Redaction};
use crate::message::{CACHE_RESULTS, CacheResult, Outcome, without_port};
use crate::route::Pattern;

pub(crate) const WATCHERS_MAX: usize = 16;
/// What all workers together keep for one watcher, between two of its reads.
const BUFFER_BYTES_MAX: usize = 512 << 10;
const FILTER_VALUES_MAX: usize = 64;

/// The time comes first, so that lines sort by it.
static FORMAT: LazyLock<Format> = LazyLock::new(|| {
    let format = r#"{
        "time":{time_iso8601},"request_id":{request_id},"trace_id":{trace_id},"client":{client},
        "method":{method},"host":{host},"target":{target},"protocol":{protocol},"status":{status},
        "bytes":{bytes},"duration_ms":{duration_ms},"header_time_ms":{header_time_ms},
        "site":{site},"route":{route},"cache_status":{cache_status},"cache_detail":{cache_detail},
        "miss_reason":{miss_reason},"upstream":{upstream},"upstream_status":{upstream_status},
        "upstream_tries":{upstream_tries},"upstream_connect_time_ms":{upstream_connect_time_ms},
        "upstream_header_time_ms":{upstream_header_time_ms},"upstream_time_ms":{upstream_time_ms}
    }"#;
    format.parse().expect("it is a format")
});

#[derive(Debug, Default)]
pub(crate) struct Tail {
    is_watched: AtomicBool,
    watchers: ArcSwap<Vec<Arc<Watcher>>>,
    /// Held while the two above are changed.
    changing: Mutex<()>,
}

/// Which requests to show. A request must match one value of each kind that has any.
#[derive(Debug, Default)]
pub struct TailFilter {
    /// Three digits, of which the last two may be `x`.
    statuses: Vec<[u8; 3]>,
    paths: Vec<Pattern>,
    hosts: Vec<String>,
    clients: Vec<IpNet>,
    /// Indexes into [`CACHE_RESULTS`].
    results: Vec<usize>,
    misses_only: bool,
    /// What it was made from.
    query: String,
}

#[derive(Debug)]
struct Watcher {
    filter: TailFilter,
    /// One for each worker.
    buffers: Box<[Mutex<Batch>]>,
}

/// Lines of JSON, and how many more had no room.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Batch {
    pub(crate) lines: Vec<u8>,
    pub(crate) dropped: u64,
}

/// One watcher's end. Dropping it stops the lines.
#[derive(Debug)]
pub(crate) struct Subscription {
    tail: Arc<Tail>,
    watcher: Arc<Watcher>,
}

impl Tail {
    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// `None` if there are too many watchers.
    pub(crate) fn subscribe(
        self: &Arc<Self>,
        filter: TailFilter,
        workers: usize,
    ) -> Option<Subscription> {
        let buffers = (0..workers).map(|_| Mutex::default()).collect();
        let watcher = Arc::new(Watcher { filter, buffers });
        let mut has_room = false;
        self.change_watchers(|watchers| {
            has_room = watchers.len() < WATCHERS_MAX;
            if has_room {
                watchers.push(Arc::clone(&watcher));
            }
        });
        if has_room { Some(Subscription { tail: Arc::clone(self), watcher }) } else { None }
    }

    fn change_watchers(&self, change: impl FnOnce(&mut Vec<Arc<Watcher>>)) {
        let _changing = self.changing.lock();
        let mut watchers = Vec::clone(&self.watchers.load());
        change(&mut watchers);
        self.is_watched.store(!watchers.is_empty(), Relaxed);
        self.watchers.store(Arc::new(watchers));
    }

    pub(crate) fn watcher_count(&self) -> usize {
        self.watchers.load().len()
    }

    pub(crate) fn publish(&self, worker: usize, entry: &Entry<'_>, redaction: &Redaction) {
        for watcher in self.watchers.load().iter().filter(|it| it.filter.matches(entry)) {
            let mut buffer = watcher.buffers[worker].lock();
            if buffer.lines.len() < BUFFER_BYTES_MAX / watcher.buffers.len() {
                FORMAT.write(entry, redaction, &mut buffer.lines);
            } else {
                buffer.dropped += 1;
            }
        }
    }
}

impl Subscription {
    /// The requests that have ended since the last call, in the order of their arrival.
    pub(crate) fn take(&self) -> Batch {
        let buffers = self.watcher.buffers.iter();
        let batches: Vec<_> = buffers.map(|buffer| std::mem::take(&mut *buffer.lock())).collect();
        let lines = batches.iter().flat_map(|it| it.lines.split_inclusive(|&byte| byte == b'\n'));
        let mut lines: Vec<_> = lines.collect();
        lines.sort_by_key(|&line| line.split(|&byte| byte == b',').next());
        Batch { lines: lines.concat(), dropped: batches.iter().map(|batch| batch.dropped).sum() }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.tail.change_watchers(|all| all.retain(|other| !Arc::ptr_eq(other, &self.watcher)));
    }
}

impl TailFilter {
    /// Takes names and values, as in the query of `/tail`. A value but a path may be a list.
    pub fn new(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<TailFilter, String> {
        let mut filter = TailFilter::default();
        let mut count = 0;
        for (name, values) in pairs {
            let name = name.as_ref();
            for value in values.as_ref().split(|it| it == ',' && name != "path") {
                filter.add(name, value.trim())?;
                count += 1;
            }
        }
        if count > FILTER_VALUES_MAX {
            return Err(format!("a filter may have {FILTER_VALUES_MAX} values at most"));
        }
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        filter.query = query.extend_pairs(pairs).finish();
        Ok(filter)
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let lowercase = value.to_ascii_lowercase();
        match name {
            "status" => match *lowercase.as_bytes() {
                [first @ b'1'..=b'9', second @ b'x', third @ b'x']
                | [first @ b'1'..=b'9', second @ b'0'..=b'9', third @ b'0'..=b'9'] => {
                    self.statuses.push([first, second, third]);
                }
                _ => {
                    return Err(format!("{value:?} is not a status; write one such as 404 or 5xx"));
                }
            },
            "path" => self.paths.push(value.parse().map_err(|why| format!("{value:?}: {why}"))?),
            "host" => {
                let own = lowercase.strip_prefix("*.").unwrap_or(&lowercase);
                if own.is_empty() || own.contains(['*', '/', ' ']) {
                    let examples = "shop.example or *.shop.example";
                    return Err(format!("{value:?} is not a host; write one such as {examples}"));
                }
                self.hosts.push(without_port(&lowercase).to_owned());
            }
            "client" => self.clients.push(parse_network(value).map_err(|why| why.to_string())?),
            "cache" => match CACHE_RESULTS.iter().position(|(name, _)| *name == lowercase) {
                Some(index) => self.results.push(index),
                None => {
                    let names = CACHE_RESULTS.map(|(name, _)| name).join(", ");
                    return Err(format!("{value:?} is not a cache outcome; write one of {names}"));
                }
            },
            "miss" if matches!(value, "" | "1" | "true") => self.misses_only = true,
            "miss" => return Err("write miss=true, or leave it out".to_owned()),
            _ => {
                let names = "status, path, host, client, cache and miss";
                return Err(format!("{name:?} is not a filter; there are {names}"));
            }
        }
        Ok(())
    }

    pub(crate) fn as_query(&self) -> &str {
        &self.query
    }

    fn matches(&self, entry: &Entry<'_>) -> bool {
        fn allows<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
            values.is_empty() || values.iter().any(matches)
        }

        let has_status = |wanted: &[u8; 3]| {
            let mut digits = itoa::Buffer::new();
            let mut pairs = wanted.iter().zip(digits.format(entry.status).bytes());
            pairs.all(|(&wanted, digit)| wanted == b'x' || wanted == digit)
        };
        let has_path = |pattern: &Pattern| {
            entry.request.target.decoded_path().is_ok_and(|path| pattern.matches(&path))
        };
        let has_host = |wanted: &String| {
            let host = String::from_utf8_lossy(entry.host().unwrap_or_default()).to_lowercase();
            let host = without_port(&host).trim_end_matches('.');
            wanted.strip_prefix('*').map_or(host == wanted, |suffix| host.ends_with(suffix))
        };
        let result = entry.outcome.map_or(CacheResult::None, Outcome::result) as usize;
        (!self.misses_only || entry.miss_reason.is_some())
            && allows(&self.results, |&wanted| wanted == result)
            && allows(&self.statuses, has_status)
            && allows(&self.clients, |network| network.contains(&entry.client))
            && allows(&self.hosts, has_host)
            && allows(&self.paths, has_path)
    }
}

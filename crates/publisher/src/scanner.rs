//! The thread that keeps one set current: it follows, scans, publishes, sleeps and retries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use forestall_filter::{GuavaFilter, PortableView};
use forestall_ids::Mode;
use forestall_ids::protocol::{clock, random};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use twox_hash::XxHash64;

use crate::feed::{MISSES_NEW_ROWS, Rebuild};
use crate::set::{ScanArtifacts, Set};
use crate::source::{FileStamp, ScanOptions, SourceError, Waiter};
use crate::spelling::canonicalize;

const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(5);
/// An error that only the operator can fix may take a whole scan to recur.
const RETRY_MAX_IF_MISCONFIGURED: Duration = Duration::from_secs(60);
const CONFLICT_RETRY_DELAY: Duration = Duration::from_millis(10);
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_PER_SCAN: u32 = 4;
const SLOW_SCAN: Duration = Duration::from_millis(200);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A scan checks the clock and its signals after this many rows, or more often if it is throttled
/// hard.
const ROWS_PER_CHECK: u64 = 1024;

pub(crate) struct Scanner {
    set: Arc<Set>,
    waiter: Waiter,
    runtime: Handle,
    stream: Option<JoinHandle<SourceError>>,
    /// The rows in the last scan that was published.
    last_rows: Option<u64>,
    /// The last error that was logged, so that it is not repeated.
    last_error: Option<String>,
    has_warned_of_staleness: bool,
    has_followed: bool,
    /// Why the server cannot be followed, if the set runs on without that.
    follow_error: Option<String>,
    /// Since when every scan has been interrupted by a write.
    conflicts_since: Option<Instant>,
}

/// How long to wait after a failure. A sign that the cause is fixed ends the wait after `min`.
struct RetryDelay {
    min: Duration,
    max: Duration,
}

impl RetryDelay {
    fn fixed(delay: Duration) -> Self {
        Self { min: delay, max: delay }
    }
}

impl Scanner {
    pub(crate) fn new(set: Arc<Set>, runtime: Handle) -> Scanner {
        let waiter = Waiter::new(runtime.clone(), set.signals.subscribe());
        Scanner {
            set,
            waiter,
            runtime,
            stream: None,
            last_rows: None,
            last_error: None,
            has_warned_of_staleness: false,
            has_followed: false,
            follow_error: None,
            conflicts_since: None,
        }
    }

    /// Runs until the publisher stops. Before the first snapshot, a configuration error is
    /// returned.
    pub(crate) fn run(mut self) -> Result<(), String> {
        let every = self.set.settings.terms.every;
        let mut backoff = RETRY_MIN;
        loop {
            self.set.signals.send_modify(|signals| signals.retry = false);
            let start = Instant::now();
            let result = self.follow().and_then(|()| self.rebuild());
            let idle = (start.elapsed() * IDLE_PER_SCAN).min(every);
            let is_brief_conflict = self.track_conflicts(&result, start);
            if result.is_ok() {
                backoff = RETRY_MIN;
            }

            let delay = match result.and_then(|()| self.wait_for_next_scan()) {
                Ok(()) => continue,
                Err(_) if self.set.signals.borrow().stop => return Ok(()),
                Err(_) if is_brief_conflict && self.waiter.check().is_ok() => {
                    RetryDelay::fixed(idle.max(CONFLICT_RETRY_DELAY))
                }
                Err(error) => {
                    let backoff_max = self.report_failure(error)?.min(every.max(RETRY_MIN));
                    let delay = RetryDelay { min: idle.max(RETRY_MIN).min(backoff), max: backoff };
                    backoff = (backoff * 2).min(backoff_max);
                    delay
                }
            };
            // If the wait is cancelled, the next attempt fails for the same reason, and handles it.
            let _ = self.waiter.pause(delay.min);
            let _ = self.waiter.pause_unless(delay.max - delay.min, |signals| signals.retry);
        }
    }

    /// Whether a write interrupted this scan, and it is too soon to report that as a failure.
    fn track_conflicts(&mut self, result: &Result<(), SourceError>, start: Instant) -> bool {
        if !matches!(result, Err(SourceError::ConcurrentWrite)) {
            self.conflicts_since = None;
            return false;
        }
        self.conflicts_since.get_or_insert(start).elapsed() < CONFLICT_TIMEOUT
    }

    /// Logs and counts a failure, and returns the longest backoff for its kind, or the fatal error.
    fn report_failure(&mut self, error: SourceError) -> Result<Duration, String> {
        let is_stream_lost = self.set.signals.borrow().stream_lost;
        let error = if is_stream_lost { self.end_stream() } else { error };
        let why = self.describe(&error);
        if matches!(error, SourceError::Config(_)) && self.last_rows.is_none() {
            return Err(why);
        }
        self.set.counters.failures.fetch_add(1, Relaxed);
        self.set.change(|feed, _| {
            feed.scan_failed();
            *self.set.published_stamp.lock() = None;
        });
        if self.last_error.as_ref() != Some(&why) {
            tracing::warn!("{why} (trying again)");
            self.last_error = Some(why);
        }
        Ok(match error {
            SourceError::Config(_) | SourceError::Shrunk(_) => RETRY_MAX_IF_MISCONFIGURED,
            _ => RETRY_MAX,
        })
    }

    /// The error, after the names of the set and its source.
    fn describe(&self, error: &SourceError) -> String {
        let name = &self.set.settings.name;
        let source = self.set.settings.source.to_string();
        let error = error.to_string();
        // A file's reader names the file itself.
        let prefix = if error.starts_with(&source) { String::new() } else { source + ": " };
        format!("{name}: {prefix}{}", error.replace(char::is_control, " "))
    }

    /// Announces and changes can cut the wait short, but a minimum keeps them from causing constant
    /// scans.
    fn wait_for_next_scan(&self) -> Result<(), SourceError> {
        let every = self.set.settings.terms.every;
        let last_scan = self.set.feed().health(clock::now()).last_scan;
        let minimum = (last_scan * IDLE_PER_SCAN).min(every);
        self.waiter.pause(minimum)?;
        self.waiter.pause_unless(every - minimum, |signals| signals.rebuild_now)
    }

    /// Opens the change stream, if the mode needs one and there is none.
    fn follow(&mut self) -> Result<(), SourceError> {
        let set = Arc::clone(&self.set);
        if set.settings.terms.mode != Mode::Follow || self.stream.is_some() {
            return Ok(());
        }
        let stream = match set.settings.source.follow(&self.waiter, Arc::clone(&set)) {
            Err(SourceError::Config(why) | SourceError::Transient(why))
                if set.settings.is_following_optional && !self.has_followed =>
            {
                self.follow_error = Some(why);
                return Ok(());
            }
            stream => stream?,
        };
        self.has_followed = true;
        self.follow_error = None;
        // Commits from before the stream's start are in no log, so no earlier snapshot will do.
        set.change(|feed, now| feed.start_epoch([random(), random()], now));
        self.stream = Some(self.runtime.spawn(async move {
            let error = stream.await;
            set.change(|feed, now| feed.start_epoch([random(), random()], now));
            set.signals.send_modify(|signals| signals.stream_lost = true);
            error
        }));
        Ok(())
    }

    /// Why the stream was lost.
    fn end_stream(&mut self) -> SourceError {
        let ended = self.stream.take().and_then(|stream| self.runtime.block_on(stream).ok());
        self.set.signals.send_modify(|signals| signals.stream_lost = false);
        ended.unwrap_or(SourceError::Cancelled)
    }

    fn rebuild(&mut self) -> Result<(), SourceError> {
        let set = Arc::clone(&self.set);
        let settings = &set.settings;
        let too_large = |e| SourceError::Config(format!("{e}"));
        while set.feed().has_overflowed() {
            self.waiter.pause(RETRY_MIN)?;
        }
        let expected = set.feed().expected_rows();
        let expected = expected.map_or_else(|| self.count(), Ok)?;
        let stamp = self.settled_stamp()?;
        let start = set.feed().begin_rebuild(expected, clock::now());

        let mut rebuild = Rebuild::new(&start).map_err(too_large)?;
        let guava = settings
            .guava
            .map(|_| GuavaFilter::with_capacity(start.capacity(), settings.terms.rate));
        let guava = guava.transpose().map_err(too_large)?.zip(settings.guava);
        let add_to_guava = |id: &[u8]| {
            if let Some((filter, funnel)) = &guava {
                funnel.key(id).into_iter().for_each(|key| filter.insert(key));
            }
        };
        let scan = self.scan(Some(expected), &mut |id| {
            rebuild.add(id);
            add_to_guava(id);
        });
        let built = rebuild.finish(scan)?;
        self.check_shrinkage(built.rows())?;
        start.ticket_ids().iter().for_each(|id| add_to_guava(id));

        let view = PortableView::unverified(built.file()).map_err(too_large)?;
        let stats = Some((view.stats(), view.header().probes()));
        let guava = guava.map(|(filter, _)| Bytes::from(filter.to_bytes())).map(|file| {
            let hash = format!("{:016x}", XxHash64::oneshot(0, &file));
            (file, hash)
        });
        *set.scanned.lock() = ScanArtifacts { stats, guava };
        let is_published = set.change(|feed, now| {
            let is_published = feed.publish(&start, built, now);
            *set.published_stamp.lock() = if is_published { stamp } else { None };
            // Before any reader can see the scan, so that the metrics never lag behind it.
            set.counters.scans.fetch_add(is_published.into(), Relaxed);
            is_published
        });
        if is_published {
            set.check_now();
            self.log_published();
        }
        Ok(())
    }

    /// A watched source's stamp before a scan. Waits until any later write would change that stamp.
    fn settled_stamp(&self) -> Result<Option<FileStamp>, SourceError> {
        let source = &self.set.settings.source;
        let terms = &self.set.settings.terms;
        if !terms.is_watched {
            return Ok(None);
        }
        loop {
            let Some(stamp) = source.stamp() else { return Ok(None) };
            // The first scan waits for no writer to finish, since nothing has been seen to change.
            let wait = if self.last_rows.is_some() {
                source.settle_delay(&stamp)
            } else {
                stamp.settles_in()
            };
            if wait.is_zero() {
                return Ok(Some(stamp));
            }
            self.waiter.pause(wait)?;
        }
    }

    fn check_shrinkage(&self, rows: u64) -> Result<(), SourceError> {
        let checked = self.set.shrinkage.lock().check(rows);
        checked.map_err(|before| {
            self.set.change(|feed, _| feed.source_shrank());
            SourceError::Shrunk(format!(
                "it has {rows} ids where it had {before}, so nothing is called absent; restore \
                 them, or run `forestall ids confirm {}`",
                self.set.settings.name
            ))
        })
    }

    /// Counts the rows to size the first filter. Scanning twice avoids holding keys in memory.
    fn count(&self) -> Result<u64, SourceError> {
        let mut rows = 0;
        self.scan(None, &mut |_| rows += 1)?;
        Ok(rows)
    }

    /// Gives `take` each id in its canonical spelling, at the set's pace.
    fn scan(&self, expected: Option<u64>, take: &mut dyn FnMut(&[u8])) -> Result<(), SourceError> {
        let settings = &self.set.settings;
        let throttle = settings.throttle.map(u64::from);
        let rows_per_check =
            throttle.map_or(ROWS_PER_CHECK, |rate| (rate / 20).clamp(1, ROWS_PER_CHECK));
        let start = Instant::now();
        let mut last_logged = Instant::now();
        let mut rows = 0;
        let mut uncounted = 0;
        let last_met_write = self.conflicts_since.is_some();
        let options = ScanOptions { is_watched: settings.terms.is_watched, last_met_write };
        let scan = settings.source.scan(&self.waiter, options, &mut |id| {
            let advice = |why| SourceError::Config(format!("{why}; fix it, or check `key`"));
            take(&canonicalize(settings.terms.key_type, id).map_err(advice)?);
            uncounted += 1;
            if uncounted < rows_per_check {
                return Ok(());
            }
            rows += uncounted;
            self.set.counters.rows_read.fetch_add(std::mem::take(&mut uncounted), Relaxed);
            if last_logged.elapsed() >= PROGRESS_EVERY {
                last_logged = Instant::now();
                match expected {
                    Some(all) => {
                        tracing::info!("{}: read {rows} of about {all} ids", settings.name)
                    }
                    None => tracing::info!("{}: counted {rows} ids so far", settings.name),
                }
            }
            if let Some(rate) = throttle {
                let due = Duration::from_secs_f64(rows as f64 / rate as f64);
                std::thread::sleep(due.saturating_sub(start.elapsed()));
            }
            self.waiter.check()
        });
        self.set.counters.rows_read.fetch_add(uncounted, Relaxed);
        scan
    }

    /// Logs the first snapshot, the first after an error, and warnings about the settings.
    fn log_published(&mut self) {
        let name = &self.set.settings.name;
        let terms = &self.set.settings.terms;
        let health = self.set.feed().health(clock::now());
        let rows = health.rows;
        let bytes = health.snapshot_bytes;
        let scan = health.last_scan;
        if self.last_error.take().is_some() || self.last_rows.is_none() {
            tracing::info!("{name}: published {rows} ids in {bytes} bytes, scanned in {scan:.1?}");
        }
        match &self.follow_error {
            _ if self.last_rows.is_some() => {}
            Some(why) => tracing::warn!(
                "{name}: nothing is called absent, since the table cannot be followed: {}. To scan \
                 instead, set `staleness` to the time for which a new row may get a 404",
                why.replace(char::is_control, " ")
            ),
            None if terms.misses_new_rows() => tracing::warn!("{name}: {MISSES_NEW_ROWS}"),
            None => {}
        }
        if self.last_rows.replace(rows) != Some(0) && rows == 0 {
            tracing::warn!("{name}: the source has no ids, so every id is absent");
        }
        if terms.is_watched
            && scan >= SLOW_SCAN
            && !std::mem::replace(&mut self.has_warned_of_staleness, true)
        {
            tracing::warn!(
                "{name}: a write through an edge that changes the source waits {scan:.1?} for a \
                 scan, or a lease at most; to scan less often instead, set `staleness`"
            );
        }
        let needed = 2 * scan + terms.every;
        if terms.mode == Mode::Scan
            && terms.staleness.is_some_and(|bound| bound <= needed)
            && !std::mem::replace(&mut self.has_warned_of_staleness, true)
        {
            tracing::warn!(
                "{name}: claims lapse between scans; raise `staleness` past {needed:.1?}"
            );
        }
    }
}

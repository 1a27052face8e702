//! The thread that keeps one set true: it follows, scans, publishes, pauses, and tries again.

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

use crate::feed::{BLIND, Rebuild};
use crate::set::{Scanned, Set};
use crate::source::{Job, Scan, SourceError, Stamp};
use crate::spelling::spell;

const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(5);
/// A fault that only the operator can mend may take a whole scan to meet again.
const RETRY_MAX_IF_WRONG: Duration = Duration::from_secs(60);
const DISTURBED_PAUSE: Duration = Duration::from_millis(10);
const DISTURBED_PATIENCE: Duration = Duration::from_secs(5);
const REST_PER_SCAN: u32 = 4;
const SLOW_SCAN: Duration = Duration::from_millis(200);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A scan looks at the clock after this many rows, or more often if it is throttled hard.
const ROWS_PER_LOOK: u64 = 1024;

pub(crate) struct Keeper {
    set: Arc<Set>,
    job: Job,
    runtime: Handle,
    stream: Option<JoinHandle<SourceError>>,
    /// In the last scan that was published.
    last_rows: Option<u64>,
    /// What the log was last told, so that it is not told again.
    trouble: Option<String>,
    has_warned_of_staleness: bool,
    has_followed: bool,
    /// Why the server cannot be followed, if the set runs on without that.
    unfollowed: Option<String>,
    /// Since when every scan has met a write.
    disturbed_since: Option<Instant>,
}

impl Keeper {
    pub(crate) fn new(set: Arc<Set>, runtime: Handle) -> Keeper {
        let job = Job::new(runtime.clone(), set.signals.subscribe());
        Keeper {
            set,
            job,
            runtime,
            stream: None,
            last_rows: None,
            trouble: None,
            has_warned_of_staleness: false,
            has_followed: false,
            unfollowed: None,
            disturbed_since: None,
        }
    }

    /// Runs until the stop. Before the first snapshot, a wrong setting ends it with an error.
    pub(crate) fn run(mut self) -> Result<(), String> {
        let set = Arc::clone(&self.set);
        let (name, every) = (&set.settings.name, set.settings.terms.every);
        let mut retry = RETRY_MIN;
        loop {
            set.signals.send_modify(|signals| signals.retry = false);
            let start = Instant::now();
            let round = self.follow().and_then(|()| self.rebuild());
            let rest = (start.elapsed() * REST_PER_SCAN).min(every);
            let is_disturbed = matches!(round, Err(SourceError::Disturbed));
            self.disturbed_since = is_disturbed.then(|| self.disturbed_since.unwrap_or(start));
            if self.disturbed_since.is_some_and(|since| since.elapsed() < DISTURBED_PATIENCE)
                && self.job.pause(rest.max(DISTURBED_PAUSE)).is_ok()
            {
                continue;
            }
            retry = if round.is_ok() { RETRY_MIN } else { retry };
            let Err(mut error) = round.and_then(|()| self.pause()) else {
                continue;
            };
            if set.signals.borrow().stop {
                return Ok(());
            }
            if set.signals.borrow().stream_lost {
                error = self.end_stream();
            }
            let is_wrong = matches!(error, SourceError::Wrong(_));
            let needs_operator = is_wrong || matches!(error, SourceError::Shrunk(_));
            let (source, error) = (set.settings.source.to_string(), error.to_string());
            // A file's reader names the file itself.
            let place = if error.starts_with(&source) { String::new() } else { source + ": " };
            let why = format!("{name}: {place}{}", error.replace(char::is_control, " "));
            if is_wrong && self.last_rows.is_none() {
                return Err(why);
            }
            set.counters.failures.fetch_add(1, Relaxed);
            set.change(|feed, _| {
                feed.scan_failed();
                *set.published_stamp.lock() = None;
            });
            if self.trouble.as_ref() != Some(&why) {
                tracing::warn!("{why} (trying again)");
                self.trouble = Some(why);
            }
            // If this is cut short, the next round meets the same cause.
            let least = rest.max(RETRY_MIN).min(retry);
            let _ = self.job.pause(least);
            let _ = self.job.pause_unless(retry - least, |signals| signals.retry);
            let retry_max = if needs_operator { RETRY_MAX_IF_WRONG } else { RETRY_MAX };
            retry = (retry * 2).min(retry_max).min(every.max(RETRY_MIN));
        }
    }

    /// Announces and changes can cut the pause short, but cannot keep the database scanning.
    fn pause(&self) -> Result<(), SourceError> {
        let every = self.set.settings.terms.every;
        let last_scan = self.set.feed().health(clock::now()).last_scan;
        let least = (last_scan * REST_PER_SCAN).min(every);
        self.job.pause(least)?;
        self.job.pause_unless(every - least, |signals| signals.hurry)
    }

    /// Opens the change stream, if the mode needs one and there is none.
    fn follow(&mut self) -> Result<(), SourceError> {
        let set = Arc::clone(&self.set);
        if set.settings.terms.mode != Mode::Follow || self.stream.is_some() {
            return Ok(());
        }
        let stream = match set.settings.source.follow(&self.job, Arc::clone(&set)) {
            Err(SourceError::Wrong(why) | SourceError::Away(why))
                if set.settings.is_following_optional && !self.has_followed =>
            {
                self.unfollowed = Some(why);
                return Ok(());
            }
            stream => stream?,
        };
        (self.has_followed, self.unfollowed) = (true, None);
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
        ended.unwrap_or(SourceError::Halted)
    }

    fn rebuild(&mut self) -> Result<(), SourceError> {
        let set = Arc::clone(&self.set);
        let (settings, too_large) = (&set.settings, |e| SourceError::Wrong(format!("{e}")));
        while set.feed().has_forgotten() {
            self.job.pause(RETRY_MIN)?;
        }
        let expected = set.feed().expected_rows();
        let expected = expected.map_or_else(|| self.count(), Ok)?;
        let stamp = self.settled_stamp()?;
        let note = set.feed().note(expected, clock::now());

        let mut rebuild = Rebuild::new(&note).map_err(too_large)?;
        let guava = settings
            .guava
            .map(|_| GuavaFilter::with_capacity(note.capacity(), settings.terms.rate));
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
        note.ticket_ids().iter().for_each(|id| add_to_guava(id));

        let view = PortableView::unverified(built.file()).map_err(too_large)?;
        let stats = Some((view.stats(), view.header().probes()));
        let guava = guava.map(|(filter, _)| Bytes::from(filter.to_bytes())).map(|file| {
            let hash = format!("{:016x}", XxHash64::oneshot(0, &file));
            (file, hash)
        });
        *set.scanned.lock() = Scanned { stats, guava };
        let is_published = set.change(|feed, now| {
            let is_published = feed.publish(&note, built, now);
            *set.published_stamp.lock() = stamp.filter(|_| is_published);
            is_published
        });
        if is_published {
            set.check_now();
            set.counters.scans.fetch_add(1, Relaxed);
            self.report();
        }
        Ok(())
    }

    /// A watched source's state before a scan, if every later write would show in it.
    fn settled_stamp(&self) -> Result<Option<Stamp>, SourceError> {
        let (source, terms) = (&self.set.settings.source, &self.set.settings.terms);
        loop {
            let Some(stamp) = source.stamp().filter(|_| terms.is_watched) else { return Ok(None) };
            // The first scan waits for no writer to finish, since nothing has been seen to change.
            let wait =
                if self.last_rows.is_some() { source.quiet_in(&stamp) } else { stamp.settles_in() };
            if wait.is_zero() {
                return Ok(Some(stamp));
            }
            self.job.pause(wait)?;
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

    /// The first start scans twice, so that no key is ever held in memory.
    fn count(&self) -> Result<u64, SourceError> {
        let mut rows = 0;
        self.scan(None, &mut |_| rows += 1)?;
        Ok(rows)
    }

    /// Gives `take` each id in its canonical spelling, at the set's pace.
    fn scan(&self, expected: Option<u64>, take: &mut dyn FnMut(&[u8])) -> Result<(), SourceError> {
        let settings = &self.set.settings;
        let throttle = settings.throttle.map(u64::from);
        let per_look = throttle.map_or(ROWS_PER_LOOK, |rate| (rate / 20).clamp(1, ROWS_PER_LOOK));
        let (start, mut told, mut rows, mut unseen) = (Instant::now(), Instant::now(), 0, 0);
        let was_disturbed = self.disturbed_since.is_some();
        let how = Scan { is_watched: settings.terms.is_watched, was_disturbed };
        let scan = settings.source.scan(&self.job, how, &mut |id| {
            let advice = |why| SourceError::Wrong(format!("{why}; mend it, or check `key`"));
            take(&spell(settings.terms.key_type, id).map_err(advice)?);
            unseen += 1;
            if unseen < per_look {
                return Ok(());
            }
            rows += unseen;
            self.set.counters.rows_read.fetch_add(std::mem::take(&mut unseen), Relaxed);
            if told.elapsed() >= PROGRESS_EVERY {
                told = Instant::now();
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
            self.job.check()
        });
        self.set.counters.rows_read.fetch_add(unseen, Relaxed);
        scan
    }

    /// Tells of the first snapshot, and of the first after trouble.
    fn report(&mut self) {
        let (name, terms) = (&self.set.settings.name, &self.set.settings.terms);
        let health = self.set.feed().health(clock::now());
        let (rows, bytes, scan) = (health.rows, health.snapshot_bytes, health.last_scan);
        if self.trouble.take().is_some() || self.last_rows.is_none() {
            tracing::info!("{name}: published {rows} ids in {bytes} bytes, scanned in {scan:.1?}");
        }
        match &self.unfollowed {
            _ if self.last_rows.is_some() => {}
            Some(why) => tracing::warn!(
                "{name}: nothing is called absent, since the table cannot be followed: {}. To scan \
                 instead, set `staleness` to the time for which a new row may get a 404",
                why.replace(char::is_control, " ")
            ),
            None if terms.is_blind() => tracing::warn!("{name}: {BLIND}"),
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

//! Keeps each folder's filter and rules current, on a few threads that all folders share.
//!
//! An event evicts its name at once, and a job then examines that name alone. The whole folder is
//! scanned only when its root has changed, events were lost, or its filter is full.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::mem::take;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::changes::ChangeTimes;
use super::filter::PathFilter;
use super::pool::Pool;
use super::scan::{FileStamp, Findings, Polled, Walk};
use super::watcher::Subscription;
use super::{Scanned, State, lock};
use crate::path::is_servable;

const TICK: Duration = Duration::from_millis(250);
/// How often a folder that has no filter is tried again.
const RETRY: Duration = Duration::from_secs(30);
const SKIPPED_LINKS_NAMED_MAX: usize = 100;
/// With more names waiting to be examined, the folder is scanned instead.
pub(super) const PENDING_MAX: usize = 16_384;
/// Each polled link is checked at every tick.
const POLLED_MAX: usize = 4096;

// Three pools, so that long scans hold up neither small updates nor new rules.
static SCANS: Pool = Pool::new("folder-scan");
static UPDATES: Pool = Pool::new("folder-update");
static POLLS: Pool = Pool::new("folder-poll");
/// `None` until the timer's thread has been started.
static FOLDERS: Mutex<Option<Vec<Weak<State>>>> = Mutex::new(None);

/// What an event says of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// It is the same file, with other bytes or attributes.
    Content,
    /// It may have appeared, have gone, or be something else.
    Entry,
}

#[derive(Debug)]
pub(super) struct Updates {
    queue: Mutex<Queue>,
    /// Only the folder's one running scan or update uses these two.
    watches: Mutex<BySitePath<Subscription>>,
    reported: Mutex<Reported>,
    polled: Mutex<BySitePath<Polled>>,
    is_polling: AtomicBool,
}

type BySitePath<T> = BTreeMap<Vec<u8>, Vec<T>>;

#[derive(Debug)]
struct Queue {
    names: HashSet<Vec<u8>>,
    needs_scan: bool,
    /// A scan or an update is queued or running.
    is_busy: bool,
    /// A folder that never settles is not scanned more than half of the time.
    scan_after: Instant,
    /// When to scan even if no event arrives.
    retry: Option<Instant>,
    has_polled_paths: bool,
}

/// What the log has said already.
#[derive(Debug, Default)]
struct Reported {
    problem: Option<Option<String>>,
    links: HashSet<PathBuf>,
}

impl Updates {
    /// No scan or update of this folder ends while the result is held.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn stop(&self) -> impl Drop {
        lock(&self.watches)
    }

    pub(super) fn new() -> Updates {
        Updates {
            queue: Mutex::new(Queue {
                names: HashSet::new(),
                needs_scan: true,
                is_busy: false,
                scan_after: Instant::now(),
                retry: None,
                has_polled_paths: false,
            }),
            watches: Mutex::default(),
            reported: Mutex::default(),
            polled: Mutex::default(),
            is_polling: AtomicBool::new(false),
        }
    }
}

pub(super) fn start(state: &Arc<State>) -> io::Result<()> {
    let mut folders = lock(&FOLDERS);
    if folders.is_none() {
        thread::Builder::new().name("folder-timer".to_owned()).spawn(|| {
            loop {
                thread::sleep(TICK);
                let now = Instant::now();
                open_folders().iter().for_each(|state| state.tick(now));
            }
        })?;
    }
    folders.get_or_insert_default().push(Arc::downgrade(state));
    state.schedule(&mut lock(&state.updates.queue));
    Ok(())
}

/// For when events were lost, which may have been any folder's.
pub(super) fn rescan_all() {
    open_folders().iter().for_each(State::reset);
}

fn open_folders() -> Vec<Arc<State>> {
    let mut folders = lock(&FOLDERS);
    let Some(folders) = &mut *folders else { return Vec::new() };
    folders.retain(|state| state.strong_count() > 0);
    folders.iter().filter_map(Weak::upgrade).collect()
}

impl State {
    /// Records a change of the site path `name`, which is empty for the root. Touches no storage.
    pub(super) fn changed(self: &Arc<Self>, name: &[u8], change: Change) {
        self.rules.changed(name);
        if !name.rsplit(|&byte| byte == b'/').take(1).all(is_servable) {
            return;
        }
        if change == Change::Content {
            return self.scanned.load().changes.record_file(name, self.now());
        }
        let mut queue = lock(&self.updates.queue);
        if name.is_empty() || queue.names.len() == PENDING_MAX {
            drop(queue);
            return self.reset();
        }
        if !queue.needs_scan && queue.names.insert(name.to_vec()) {
            self.pending.add(name);
        }
        self.scanned.load().changes.record_tree(name, self.now());
        self.schedule(&mut queue);
    }

    /// Gives up all that is known, until a new scan has ended.
    fn reset(self: &Arc<Self>) {
        let mut queue = lock(&self.updates.queue);
        self.resets.fetch_add(1, SeqCst);
        self.evict_all();
        queue.needs_scan = true;
        take(&mut queue.names).iter().for_each(|name| self.pending.remove(name));
        self.schedule(&mut queue);
    }

    fn evict_all(&self) {
        self.all_changed.fetch_max(self.now(), SeqCst);
    }

    fn schedule(self: &Arc<Self>, queue: &mut Queue) {
        let (pool, job): (_, fn(&Arc<State>)) = if queue.is_busy {
            return;
        } else if queue.needs_scan && queue.scan_after <= Instant::now() {
            (&SCANS, State::scan)
        } else if !queue.names.is_empty() {
            (&UPDATES, State::update)
        } else {
            return;
        };
        queue.is_busy = true;
        let state = Arc::downgrade(self);
        pool.run(move || {
            let Some(state) = state.upgrade() else { return };
            job(&state);
            let has_polled_paths = !lock(&state.updates.polled).is_empty();
            let mut queue = lock(&state.updates.queue);
            queue.has_polled_paths = has_polled_paths;
            queue.is_busy = false;
            state.schedule(&mut queue);
        });
    }

    fn tick(self: &Arc<Self>, now: Instant) {
        let mut queue = lock(&self.updates.queue);
        // Until a scan has succeeded, the rules files may have no watch.
        let is_unwatched = queue.retry.is_some() || queue.needs_scan || queue.is_busy;
        let must_poll = is_unwatched || queue.has_polled_paths || self.rules.needs_refresh();
        let must_retry = queue.retry.take_if(|at| *at <= now).is_some();
        self.schedule(&mut queue);
        drop(queue);
        if must_retry {
            self.reset();
        }
        if must_poll && !self.updates.is_polling.swap(true, SeqCst) {
            let state = Arc::clone(self);
            POLLS.run(move || {
                state.poll();
                state.updates.is_polling.store(false, SeqCst);
            });
        }
    }

    /// Rules are read here and not at each event, so that a file that is being written is seldom
    /// read in part.
    fn poll(self: &Arc<Self>) {
        self.refresh_rules();
        let polled = lock(&self.updates.polled).clone();
        for (name, paths) in polled {
            if paths.iter().any(|polled| FileStamp::of(&polled.path) != polled.stamp) {
                // Once is enough, since examining the name lists its paths again.
                lock(&self.updates.polled).remove(&name);
                self.changed(&name, Change::Entry);
            }
        }
    }

    fn refresh_rules(&self) {
        match self.rules.refresh(&self.root) {
            // A file that is in memory may no longer be published.
            Ok(true) => self.evict_all(),
            Ok(false) => {}
            Err(error) => tracing::error!(
                "{} keeps its earlier rules, since the new cannot be used:\n{error}",
                self.root.display()
            ),
        }
    }

    fn scan(self: &Arc<Self>) {
        let started = Instant::now();
        let mut queue = lock(&self.updates.queue);
        queue.needs_scan = false;
        let resets = self.resets.load(SeqCst);
        drop(queue);

        let mut roots = Findings::default();
        for root in [&self.root].into_iter().chain(&self.allowed) {
            roots.watch_root(self, root);
        }
        // A new release's rules must not wait for its scan.
        self.refresh_rules();
        let mut found = Findings::default();
        let filter = self.build_filter(&mut found);
        self.report_links(&found);
        self.report_filter(&filter, found.files);
        let scanned = Scanned {
            resets,
            changes: ChangeTimes::for_files(found.files),
            has_nested_404_page: AtomicBool::new(found.has_nested_404_page),
            filter,
        };
        // The old watches end last, so that the kernel keeps those that are still needed.
        let old_watches = take(&mut *lock(&self.updates.watches));
        lock(&self.updates.polled).clear();
        self.keep(roots);
        let has_filter = scanned.filter.is_ok();
        if has_filter {
            self.keep(found);
        }
        // They may have changed before the root had its watch.
        self.refresh_rules();
        self.scanned.store(Arc::new(scanned));
        // Changes during the scan were recorded in the table that has just been replaced.
        self.evict_all();
        drop(old_watches);

        let mut queue = lock(&self.updates.queue);
        queue.retry = if has_filter { None } else { Some(Instant::now() + RETRY) };
        queue.scan_after = Instant::now() + started.elapsed();
    }

    fn build_filter(self: &Arc<Self>, found: &mut Findings) -> Result<PathFilter, String> {
        let tree = self.tree().map_err(|error| format!("the folder cannot be opened: {error}"))?;
        let mut builder = PathFilter::builder();
        Walk::new(self, &tree, &mut builder, found).everything()?;
        if found.polled.len() > POLLED_MAX {
            return Err(format!("more than {POLLED_MAX} links lead to where no watch can follow"));
        }
        builder.build().map_err(|error| error.to_string())
    }

    /// Examines the names that have changed.
    fn update(self: &Arc<Self>) {
        let names = take(&mut lock(&self.updates.queue).names);
        let scanned = self.scanned.load_full();
        let tree = self.tree();
        for name in names {
            if let Some(mut filter) = self.current(&scanned) {
                let _old_watches = remove_tree(&mut lock(&self.updates.watches), &name);
                remove_tree(&mut lock(&self.updates.polled), &name);
                let mut found = Findings::default();
                let is_complete = tree.as_ref().is_ok_and(|tree| {
                    Walk::new(self, tree, &mut filter, &mut found).only(&name).is_ok()
                });
                // Its other name may be in memory, and a write to this one would not evict that.
                if found.has_hard_link {
                    self.evict_all();
                }
                scanned.has_nested_404_page.fetch_or(found.has_nested_404_page, SeqCst);
                self.report_links(&found);
                self.keep(found);
                let polled_count = lock(&self.updates.polled).len();
                if !is_complete || filter.is_full() || polled_count > POLLED_MAX + 1 {
                    self.reset();
                }
            }
            // What is below it may have changed again while it had no watch.
            scanned.changes.record_tree(&name, self.now());
            self.pending.remove(&name);
        }
    }

    fn keep(&self, found: Findings) {
        extend(&mut lock(&self.updates.watches), found.watches);
        extend(&mut lock(&self.updates.polled), found.polled);
    }

    fn report_links(&self, found: &Findings) {
        let links = &mut lock(&self.updates.reported).links;
        for (link, why) in &found.skipped {
            if links.len() < SKIPPED_LINKS_NAMED_MAX && links.insert(link.clone()) {
                tracing::warn!("{link:?} is not served: {why}");
            }
        }
    }

    fn report_filter(&self, filter: &Result<PathFilter, String>, files: u64) {
        let problem = filter.as_ref().err().cloned();
        let mut reported = lock(&self.updates.reported);
        if reported.problem.as_ref() != Some(&problem) {
            let root = self.root.display();
            match &problem {
                None => tracing::info!("the path filter of {root} holds {files} files"),
                Some(why) => tracing::warn!("{root} is served without a path filter: {why}"),
            }
            reported.problem = Some(problem);
        }
    }
}

fn extend<T>(map: &mut BySitePath<T>, items: Vec<(Vec<u8>, T)>) {
    for (name, item) in items {
        map.entry(name).or_insert_with(|| Vec::with_capacity(1)).push(item);
    }
}

/// Takes out what is listed for `name` and for the paths below it.
fn remove_tree<T>(map: &mut BySitePath<T>, name: &[u8]) -> Vec<Vec<T>> {
    // `0` is the byte after the slash.
    let below = map.range([name, b"/"].concat()..[name, b"0"].concat());
    let names: Vec<_> = below.map(|(name, _)| name.clone()).chain([name.to_vec()]).collect();
    names.iter().filter_map(|name| map.remove(name)).collect()
}

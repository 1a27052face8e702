//! The thread that keeps a folder's filter current. It receives file events, polls the links that
//! produce none, and rescans.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use notify::event::{ModifyKind, RemoveKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, Watcher};

use super::scan::{FileStamp, Scan, scan};
use super::{Scanned, State};
use crate::path::is_servable;

const TICK: Duration = Duration::from_millis(250);
/// How often a folder that has no filter is tried again.
const RETRY: Duration = Duration::from_secs(30);
const SKIPPED_LINKS_NAMED_MAX: usize = 100;

pub(super) fn start(state: &Arc<State>) -> io::Result<()> {
    let state = Arc::downgrade(state);
    let mut watch_loop = WatchLoop::default();
    thread::Builder::new().name("watch".to_owned()).spawn(move || {
        while let Some(pause) = state.upgrade().map(|state| watch_loop.tick(&state)) {
            thread::sleep(pause);
        }
    })?;
    Ok(())
}

#[derive(Default)]
struct WatchLoop {
    watcher: Option<RecommendedWatcher>,
    polled: Vec<(PathBuf, Option<FileStamp>)>,
    /// When to scan even if no event arrives.
    retry: Option<Instant>,
    /// What the log has said already.
    reported: Option<Option<String>>,
    named_links: HashSet<PathBuf>,
}

impl WatchLoop {
    /// Does what is due, and says how long to sleep.
    fn tick(&mut self, state: &Arc<State>) -> Duration {
        match state.rules.refresh(&state.root) {
            // A file that is in memory may no longer be published.
            Ok(true) => state.changed(false),
            Ok(false) => {}
            Err(error) => tracing::error!(
                "{} keeps its earlier rules, since the new cannot be used:\n{error}",
                state.root.display()
            ),
        }
        if self.polled.iter().any(|(path, stamp)| FileStamp::of(path) != *stamp)
            || self.retry.is_some_and(|at| at <= Instant::now())
        {
            state.changed(true);
        }
        if state.scanned.load().names == state.names.load(SeqCst) {
            return TICK;
        }
        let started = Instant::now();
        self.rescan(state);
        // A folder that never settles is not scanned more than half of the time.
        let settled = state.scanned.load().names == state.names.load(SeqCst);
        if settled { Duration::ZERO } else { TICK.max(started.elapsed()) }
    }

    fn rescan(&mut self, state: &Arc<State>) {
        // Watches follow inodes, not paths, so the old ones may be on folders that have moved.
        self.watcher = None;
        let names = state.names.load(SeqCst);
        let roots = [&state.root].into_iter().chain(&state.allowed);
        self.polled = roots.map(|path| (path.clone(), FileStamp::of(path))).collect();
        let scan = match (state.tree(), listen(Arc::downgrade(state))) {
            (Ok(tree), Ok(watcher)) => scan(&tree, self.watcher.insert(watcher)),
            (Err(error), _) => Scan::failed(format!("the folder cannot be opened: {error}")),
            (_, Err(error)) => Scan::failed(format!("the folder cannot be watched: {error}")),
        };
        self.report(&state.root, &scan);
        self.retry = if scan.filter.is_err() { Some(Instant::now() + RETRY) } else { None };
        if scan.filter.is_ok() {
            self.polled.extend(scan.polled);
        } else {
            self.watcher = None;
        }
        // Files may have been written while no watch was set.
        state.changed(false);
        state.scanned.store(Arc::new(Scanned { names, filter: scan.filter }));
    }

    fn report(&mut self, root: &Path, scan: &Scan) {
        for (link, why) in &scan.skipped {
            if self.named_links.len() < SKIPPED_LINKS_NAMED_MAX
                && self.named_links.insert(link.clone())
            {
                tracing::warn!("{link:?} is not served: {why}");
            }
        }
        let problem = scan.filter.as_ref().err().cloned();
        if self.reported.as_ref() != Some(&problem) {
            let root = root.display();
            match &problem {
                None => tracing::info!("the path filter of {root} holds {} files", scan.files),
                Some(why) => tracing::warn!("{root} is served without a path filter: {why}"),
            }
            self.reported = Some(problem);
        }
    }
}

fn listen(state: Weak<State>) -> notify::Result<RecommendedWatcher> {
    let handler = move |event: notify::Result<Event>| {
        if let (Some(state), Some(new_names)) = (state.upgrade(), classify(&event)) {
            state.changed(new_names);
        }
    };
    RecommendedWatcher::new(handler, Config::default().with_event_kinds(EventKindMask::CORE))
}

/// `None` if an event does not concern the site; otherwise, whether a name may have appeared.
fn classify(event: &notify::Result<Event>) -> Option<bool> {
    let event = match event {
        Ok(event) if !event.need_rescan() => event,
        // Events were lost.
        _ => return Some(true),
    };
    // A hidden folder can be the root itself, whose events do count.
    let is_hidden = |path: &PathBuf| {
        path.file_name().is_some_and(|name| !is_servable(name.as_bytes())) && !path.is_dir()
    };
    match event.kind {
        EventKind::Access(_) => None,
        _ if !event.paths.is_empty() && event.paths.iter().all(is_hidden) => None,
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Remove(RemoveKind::File) => Some(false),
        // A folder that has become readable brings its names along.
        EventKind::Modify(ModifyKind::Metadata(_)) => Some(event.paths.iter().any(|p| p.is_dir())),
        // A removed folder takes its watch along, and the next one in its place has none.
        _ => Some(true),
    }
}

#[cfg(test)]
mod tests {
    use notify::event::{CreateKind, Flag};

    use super::*;

    #[test]
    fn an_overflow_or_an_error_turns_the_filter_to_maybe() {
        assert_eq!(classify(&Ok(Event::new(EventKind::Other).set_flag(Flag::Rescan))), Some(true));
        assert_eq!(classify(&Err(notify::Error::generic("lost"))), Some(true));
    }

    #[test]
    fn an_editors_hidden_file_is_no_change() {
        let created = |name: &str| {
            classify(&Ok(Event::new(EventKind::Create(CreateKind::File)).add_path(name.into())))
        };
        assert_eq!((created("site/.a.swp"), created("site/a.html")), (None, Some(true)));
    }
}

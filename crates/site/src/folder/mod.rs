//! A folder on disk, behind a Bloom filter of its paths.
//!
//! The filter is used only where it is known to be complete. From the moment a name may have
//! appeared until it has been examined, and wherever a watch could miss that, it says "maybe".

mod changes;
mod entries;
mod filter;
mod list;
#[cfg(target_os = "linux")]
mod mounts;
mod pool;
mod rules;
mod scan;
mod siblings;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod tree;
mod updates;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
mod watcher;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use forestall_policy::coding::Coding;

use crate::media_type::has_charset;
use crate::names::SIBLINGS;
use crate::unpublished::Unpublished;
use crate::{Action, Charset, RequestPath, Rules, RulesError};
use changes::{ChangeTimes, Pending};
pub use entries::{Entry, ListedEntry};
use filter::PathFilter;
pub(crate) use list::Listing;
use rules::FolderRules;
use siblings::VerifiedSiblings;
use tree::Tree;
use updates::Updates;

/// How long a file that was read is trusted, where a watch would not report a change.
const UNWATCHED_NANOS: u64 = 250_000_000;
/// Marks the generation of such a file. The other bits are the time at which it was read.
const UNWATCHED: u64 = 1 << 63;
/// Most sites then have their filter from the first request. Larger ones start without.
const FIRST_SCAN_WAIT: Duration = Duration::from_millis(250);

/// A served folder. Dropping it ends its watch.
#[derive(Debug)]
pub struct Folder {
    state: Arc<State>,
    siblings: VerifiedSiblings,
}

/// What the watching threads share with the workers.
#[derive(Debug)]
struct State {
    root: PathBuf,
    /// A missing root is no failure of storage.
    is_optional: bool,
    allowed: Vec<PathBuf>,
    opened: Instant,
    /// Counts the events after which the whole folder must be scanned.
    resets: AtomicU64,
    /// When all of its files may last have changed.
    all_changed: AtomicU64,
    pending: Pending,
    scanned: ArcSwap<Scanned>,
    rules: FolderRules,
    updates: Updates,
}

#[derive(Debug)]
struct Scanned {
    /// `State::resets` when the scan began.
    resets: u64,
    /// The filter, or the reason that there is none.
    filter: Result<PathFilter, String>,
    changes: ChangeTimes,
    has_nested_404_page: AtomicBool,
}

/// Whether a folder's filter is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterState {
    /// It is.
    Ready,
    /// It says "maybe" to everything, for this reason.
    Maybe(String),
}

/// What a path stands for.
#[derive(Debug)]
pub enum Located {
    /// A file.
    File(Box<SiteFile>),
    /// The same path, with or without a trailing slash.
    Redirect,
    /// Nothing.
    Nothing,
}

/// An open file.
#[derive(Debug)]
pub struct SiteFile {
    /// Its path in the site.
    pub name: Vec<u8>,
    /// The file.
    pub file: File,
    /// Its size and times when it was opened.
    pub metadata: Metadata,
    /// `false` if it can be written through another hard link or a mount, which no watch reports.
    pub is_watched: bool,
}

/// A folder that cannot be served.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum FolderError {
    #[error("cannot open the folder {}: {error}; {advice}", path.display())]
    Open { path: PathBuf, error: io::Error, advice: &'static str },
    #[error("the rules in {} cannot be used:\n{}", .0.display(), .1)]
    Rules(PathBuf, RulesError),
}

impl Folder {
    /// Checks that `path` is a folder which can be entered, and gives its real path.
    pub fn check(path: &Path) -> Result<PathBuf, FolderError> {
        path.join(".").metadata().and_then(|_| path.canonicalize()).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::NotFound => "check the path, or build the site first",
                io::ErrorKind::NotADirectory => "name the folder that holds the file",
                _ => "check the path and its permissions",
            };
            FolderError::Open { path: path.to_owned(), error, advice }
        })
    }

    /// Checks a folder's `_redirects`, `_headers` and `.assetsignore`.
    pub fn check_rules(root: &Path) -> Result<(), FolderError> {
        let rules = crate::rules::RuleFiles::read(root).and_then(|files| Rules::parse(&files));
        rules
            .and(Unpublished::read(root))
            .map(drop)
            .map_err(|error| FolderError::Rules(root.to_owned(), error))
    }

    /// Starts to scan and watch `root`. Links may also lead into the folders `allowed`.
    pub fn open(root: &Path, allowed: &[PathBuf]) -> Result<Folder, FolderError> {
        Folder::check(root)?;
        Folder::start(root, allowed, false)
    }

    /// The same for a `root` that counts as empty for as long as it does not exist.
    pub fn open_optional(root: &Path, allowed: &[PathBuf]) -> Result<Folder, FolderError> {
        Folder::start(root, allowed, true)
    }

    fn start(root: &Path, allowed: &[PathBuf], is_optional: bool) -> Result<Folder, FolderError> {
        for path in allowed {
            Folder::check(path)?;
        }
        let state = Arc::new(State {
            is_optional,
            // Not the real path: if this is a link, a release may point it elsewhere.
            root: root.to_owned(),
            allowed: allowed.to_vec(),
            opened: Instant::now(),
            resets: AtomicU64::new(1),
            all_changed: AtomicU64::new(0),
            pending: Pending::new(),
            scanned: ArcSwap::from_pointee(Scanned {
                resets: 0,
                filter: Err(String::new()),
                changes: ChangeTimes::for_files(0),
                has_nested_404_page: AtomicBool::new(false),
            }),
            rules: FolderRules::default(),
            updates: Updates::new(),
        });
        state.rules.refresh(root).map_err(|error| FolderError::Rules(root.to_owned(), error))?;
        updates::start(&state).map_err(|error| FolderError::Open {
            path: root.to_owned(),
            error,
            advice: "no thread could be started to watch it; raise the limit on processes",
        })?;
        while state.scanned.load().resets == 0 && state.opened.elapsed() < FIRST_SCAN_WAIT {
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(Folder { state, siblings: VerifiedSiblings::default() })
    }

    /// `false` means that [`Self::locate`] would find nothing. Touches no storage.
    pub fn may_contain(&self, path: &RequestPath<'_>) -> bool {
        let scanned = self.state.scanned.load();
        let filter = self.state.filter_for(&scanned, path.as_bytes());
        filter.is_none_or(|filter| filter.may_contain(path))
    }

    /// `false` means that no subfolder has a `404.html`. Touches no storage.
    #[inline]
    pub fn may_have_nested_404_page(&self) -> bool {
        let scanned = self.state.scanned.load();
        !self.state.pending.is_empty()
            || self.state.current(&scanned).is_none()
            || scanned.has_nested_404_page.load(SeqCst)
    }

    /// Its `_redirects` and `_headers`, if it has any.
    #[inline]
    pub fn rules(&self) -> Option<Arc<Rules>> {
        self.state.rules.get()
    }

    /// Whether the filter is in use.
    pub fn filter_state(&self) -> FilterState {
        let scanned = self.state.scanned.load();
        match &scanned.filter {
            _ if scanned.resets != self.state.resets.load(SeqCst) => {
                FilterState::Maybe("it is being built".to_owned())
            }
            Ok(_) => FilterState::Ready,
            Err(reason) => FilterState::Maybe(reason.clone()),
        }
    }

    /// Take it before reading what `path` stands for, and ask [`Self::is_current`] later. `path` is
    /// a site path, without a trailing slash.
    pub fn generation(&self, path: &[u8]) -> u64 {
        // The time comes first. A change that the check below misses then has a later one.
        let now = self.state.now();
        let is_watched = self.state.filter_for(&self.state.scanned.load(), path).is_some();
        if is_watched { now } else { Folder::unwatched(now) }
    }

    /// The same generation for a file whose changes a watch could miss. It soon expires.
    pub fn unwatched(generation: u64) -> u64 {
        generation | UNWATCHED
    }

    /// Whether what was read for `path` at `generation` is still good.
    #[inline]
    pub fn is_current(&self, path: &[u8], generation: u64) -> bool {
        let read = generation & !UNWATCHED;
        if generation != read && self.state.now() > read + UNWATCHED_NANOS {
            return false;
        }
        !self.state.scanned.load().changes.has_changed_since(path, read)
            && self.state.all_changed.load(SeqCst) < read
    }

    /// Searches storage, and may wait for it.
    pub fn locate(&self, path: &RequestPath<'_>) -> io::Result<Located> {
        let tree = self.state.tree()?;
        let unpublished = self.state.rules.unpublished.load();
        let mut name = Vec::new();
        for &candidate in path.candidates() {
            path.write_name(candidate, &mut name);
            if unpublished.contains(&name) {
                continue;
            }
            match (tree.open(&name)?, candidate.action) {
                (Some(file), Action::Serve) => return Ok(Located::File(Box::new(file))),
                (Some(_), Action::Redirect) => return Ok(Located::Redirect),
                (None, _) => {}
            }
        }
        Ok(Located::Nothing)
    }

    /// The compressed siblings of `file` that decode to its very bytes. May wait for storage.
    pub fn siblings(&self, file: &SiteFile) -> io::Result<Vec<(Coding, SiteFile)>> {
        let tree = self.state.tree()?;
        let mut found = Vec::new();
        for (coding, suffix) in SIBLINGS {
            // Skip a sibling that cannot be read.
            if let Ok(Some(sibling)) = tree.open(&[&file.name, suffix.as_bytes()].concat())
                && self.siblings.is_copy(&sibling, coding, file)?
            {
                found.push((coding, sibling));
            }
        }
        Ok(found)
    }
}

impl SiteFile {
    /// Its character encoding, if it is text. May wait for storage.
    pub fn charset(&self) -> io::Result<Charset> {
        if !has_charset(&self.name) {
            return Ok(Charset::Utf8);
        }
        let mut start = vec![0; self.metadata.len().min(Charset::SAMPLE_BYTES as u64) as usize];
        let count = self.file.read_at(&mut start, 0)?;
        Ok(Charset::of(&start[..count]))
    }
}

impl State {
    fn current<'a>(&self, scanned: &'a Scanned) -> Option<&'a PathFilter> {
        let filter = scanned.filter.as_ref().ok()?;
        if scanned.resets == self.resets.load(SeqCst) { Some(filter) } else { None }
    }

    /// The filter, if it is complete for `path` and a watch would report a change there.
    #[inline]
    fn filter_for<'a>(&self, scanned: &'a Scanned, path: &[u8]) -> Option<&'a PathFilter> {
        if self.pending.covers(path) { None } else { self.current(scanned) }
    }

    fn tree(&self) -> io::Result<Tree> {
        let allowed = self.allowed.iter().filter_map(|folder| folder.canonicalize().ok());
        let root = match self.root.canonicalize() {
            Err(_) if self.is_optional && tree::if_exists(self.root.metadata())?.is_none() => {
                self.root.clone()
            }
            root => root?,
        };
        Ok(Tree::new(root, allowed.collect()))
    }

    /// In nanoseconds since the folder was opened.
    fn now(&self) -> u64 {
        self.opened.elapsed().as_nanos() as u64
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Keeps a served folder's rules files current.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, ArcSwapOption};

use super::lock;
use super::scan::FileStamp;
use super::watcher::is_mount_point;
use crate::rules::{HEADERS, NETLIFY_TOML, REDIRECTS, RuleFiles, VERCEL_JSON};
use crate::unpublished::{ASSETS_IGNORE, Unpublished};
use crate::{Rules, RulesError};

const FILES: [&str; 5] = [REDIRECTS, HEADERS, NETLIFY_TOML, VERCEL_JSON, ASSETS_IGNORE];

#[derive(Debug, Default)]
pub(super) struct FolderRules {
    /// Lets a folder without rules skip loading `rules`.
    has_any: AtomicBool,
    rules: ArcSwapOption<Rules>,
    pub(super) unpublished: ArcSwap<Unpublished>,
    /// The files' metadata when they were last read.
    read: Mutex<[Option<FileStamp>; FILES.len()]>,
    /// An event has named one of them since.
    is_outdated: AtomicBool,
    /// One of them can change without an event.
    is_polled: AtomicBool,
}

impl FolderRules {
    #[inline]
    pub(super) fn get(&self) -> Option<Arc<Rules>> {
        if self.has_any.load(SeqCst) { self.rules.load_full() } else { None }
    }

    /// Records an event for the site path `name`.
    pub(super) fn changed(&self, name: &[u8]) {
        if FILES.iter().any(|file| name.strip_prefix(b"/") == Some(file.as_bytes())) {
            self.is_outdated.store(true, SeqCst);
        }
    }

    pub(super) fn needs_refresh(&self) -> bool {
        self.is_outdated.load(SeqCst) || self.is_polled.load(SeqCst)
    }

    /// Reads the files if they have changed, and says whether they had. If they are bad, the rules
    /// stay as they were.
    pub(super) fn refresh(&self, root: &Path) -> Result<bool, RulesError> {
        let mut read = lock(&self.read);
        let is_outdated = self.is_outdated.swap(false, SeqCst);
        let stamps = FILES.map(|name| FileStamp::of(&root.join(name)));
        self.is_polled.store(FILES.iter().any(|name| is_unwatched(root, name)), SeqCst);
        if std::mem::replace(&mut *read, stamps) == stamps && !is_outdated {
            return Ok(false);
        }
        let unpublished = Unpublished::read(root)?;
        let rules = Rules::parse(&RuleFiles::read(root)?)?;
        rules.iter().flat_map(Rules::warnings).for_each(|warning| tracing::warn!("{warning}"));
        let has_any = rules.is_some();
        self.unpublished.store(Arc::new(unpublished));
        self.rules.store(rules.map(Arc::new));
        self.has_any.store(has_any, SeqCst);
        Ok(true)
    }
}

/// Whether the file can be written from outside the root.
fn is_unwatched(root: &Path, name: &str) -> bool {
    let path = root.join(name);
    let Ok(metadata) = path.symlink_metadata() else { return false };
    metadata.is_symlink()
        || metadata.nlink() > 1
        || path.canonicalize().is_ok_and(|real| is_mount_point(&real))
}

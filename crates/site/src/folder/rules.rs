//! Keeps a served folder's `_redirects`, `_headers` and `.assetsignore` current.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, ArcSwapOption};

use super::scan::FileStamp;
use crate::rules::{HEADERS, REDIRECTS, RuleFiles};
use crate::unpublished::{ASSETS_IGNORE, Unpublished};
use crate::{Rules, RulesError};

#[derive(Debug, Default)]
pub(super) struct FolderRules {
    /// Lets a folder without rules skip loading `rules`.
    has_any: AtomicBool,
    rules: ArcSwapOption<Rules>,
    pub(super) unpublished: ArcSwap<Unpublished>,
    /// The files' metadata when they were last read.
    read: Mutex<Option<[Option<FileStamp>; 3]>>,
}

impl FolderRules {
    #[inline]
    pub(super) fn get(&self) -> Option<Arc<Rules>> {
        if self.has_any.load(SeqCst) { self.rules.load_full() } else { None }
    }

    /// Reads the files if they have changed, and says whether they had. If they are bad, the rules
    /// stay as they were.
    pub(super) fn refresh(&self, root: &Path) -> Result<bool, RulesError> {
        let files = [REDIRECTS, HEADERS, ASSETS_IGNORE];
        let now = Some(files.map(|name| FileStamp::of(&root.join(name))));
        if self.read.lock().is_ok_and(|mut read| std::mem::replace(&mut *read, now) == now) {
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

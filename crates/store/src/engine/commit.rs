//! Changes the set of runs: first on disk, in the manifest, and then for readers.

use std::sync::Arc;

use super::{Engine, State};
use crate::Result;
use crate::manifest::Manifest;
use crate::run::Run;
use crate::view::View;

/// What the manifest on disk says, beyond the view's runs.
#[derive(Debug)]
pub(super) struct Catalog {
    pub(super) first_log: u64,
    /// The runs of manifests that may or may not have replaced the last good one. Each describes
    /// a sound store, so their files are kept until another manifest is known to be in force.
    doubtful: Vec<Run>,
}

impl Catalog {
    pub(super) fn new(first_log: u64) -> Self {
        Self { first_log, doubtful: Vec::new() }
    }
}

impl Engine {
    /// Applies `edit` to the runs, and gives up the logs before `first_log` if that is set. Readers
    /// see the result, and whatever `also` does, in one step. After an error nothing has changed.
    pub(super) fn commit(
        &self,
        first_log: Option<u64>,
        edit: impl FnOnce(&mut Vec<Run>),
        also: impl FnOnce(&mut View, &mut State),
    ) -> Result<()> {
        let mut catalog = self.catalog.lock();
        let first_log = first_log.unwrap_or(catalog.first_log);
        let mut runs = self.view.load().runs.clone();
        edit(&mut runs);

        Manifest::new(first_log, &runs).stage(&self.folder)?;
        if let Err(error) = Manifest::publish(&self.folder) {
            catalog.doubtful.extend(runs);
            return Err(error);
        }
        *catalog = Catalog::new(first_log);

        self.change_view(|view, state| {
            view.runs = runs;
            also(view, state);
        });
        Ok(())
    }

    pub(super) fn change_view(&self, change: impl FnOnce(&mut View, &mut State)) {
        let mut state = self.state.lock();
        let mut view = View::clone(&self.view.load());
        change(&mut view, &mut state);
        let replaced = self.view.swap(Arc::new(view));
        self.changed.notify_all();
        // This may free a memtable, which is best not done under the lock.
        drop(state);
        drop(replaced);
    }
}

//! Changes the set of runs: first on disk, in the manifest, and then for readers.

use std::sync::Arc;

use super::{Engine, EngineState};
use crate::Result;
use crate::manifest::Manifest;
use crate::run::Run;
use crate::view::View;

/// What the manifest on disk says, beyond the view's runs.
#[derive(Debug)]
pub(super) struct ManifestState {
    pub(super) first_log: u64,
    /// The runs of manifests whose rename failed, and may or may not be on disk. Each describes a
    /// valid store, so their files are kept until a later manifest is known to be durable.
    unconfirmed: Vec<Run>,
}

impl ManifestState {
    pub(super) fn new(first_log: u64) -> Self {
        Self { first_log, unconfirmed: Vec::new() }
    }
}

impl Engine {
    /// Applies `edit` to the runs, and gives up the logs before `first_log` if that is set. Readers
    /// see the result, and whatever `update_view` does, in one step. After an error, nothing has
    /// changed.
    pub(super) fn commit(
        &self,
        first_log: Option<u64>,
        edit: impl FnOnce(&mut Vec<Run>),
        update_view: impl FnOnce(&mut View, &mut EngineState),
    ) -> Result<()> {
        let mut manifest_state = self.manifest_state.lock();
        let first_log = first_log.unwrap_or(manifest_state.first_log);
        let mut runs = self.view.load().runs.clone();
        edit(&mut runs);

        Manifest::new(first_log, &runs).stage(&self.folder)?;
        if let Err(error) = Manifest::publish(&self.folder) {
            manifest_state.unconfirmed.extend(runs);
            return Err(error);
        }
        *manifest_state = ManifestState::new(first_log);

        self.change_view(|view, state| {
            view.runs = runs;
            update_view(view, state);
        });
        Ok(())
    }

    pub(super) fn change_view(&self, change: impl FnOnce(&mut View, &mut EngineState)) {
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

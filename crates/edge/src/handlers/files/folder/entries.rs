//! Says whether a folder has a file or a subfolder of an exact name, mostly without asking storage.

use std::io;
use std::sync::Arc;

use forestall_site::{Entry, Folder};

use super::served::ServedFolder;
use crate::context::Context;
use crate::edge::Edge;
use crate::metrics::Counter;
use crate::throttle::Throttle;

/// A longer name's answer is not kept, which bounds the memory of those that are.
const NAME_BYTES_MAX: usize = 512;

impl ServedFolder {
    /// `false` if the path filter is on and has neither a file nor a folder of this name.
    pub(in crate::handlers::files) fn may_have(&self, edge: &Edge, name: &[u8]) -> bool {
        !edge.filters || self.folder.may_have_entry(name)
    }

    pub(in crate::handlers::files) async fn entry(
        self: &Arc<Self>,
        cx: &Context,
        name: &[u8],
    ) -> io::Result<Entry> {
        if !self.may_have(cx.edge(), name) {
            return Ok(Entry::Nothing);
        }
        if let Some((generation, entry)) = self.entries.lock().get(name)
            && self.folder.is_current(name, *generation)
        {
            return Ok(entry.clone());
        }
        Box::pin(self.read_entry(cx, name)).await
    }

    async fn read_entry(self: &Arc<Self>, cx: &Context, name: &[u8]) -> io::Result<Entry> {
        static LOG: Throttle = Throttle::new();
        // It is taken before the read, so that a change during it is not missed.
        let generation = self.folder.generation(name);
        let served = Arc::clone(self);
        let owned = name.to_vec();
        cx.count(Counter::StorageReads);
        let read = tokio::task::spawn_blocking(move || served.folder.entry(&owned)).await?;
        match &read {
            // Without a filter, a missing name may be a file that has just been written.
            Ok(Entry::Nothing) if generation == Folder::unwatched(generation) => {}
            Ok(entry) if name.len() <= NAME_BYTES_MAX => {
                self.entries.lock().insert(name.to_vec(), (generation, entry.clone()));
            }
            Ok(_) => {}
            Err(error) => {
                cx.count(Counter::StorageErrors);
                if LOG.allows() {
                    tracing::warn!("{}: cannot read {}: {error}", self.name, name.escape_ascii());
                }
            }
        }
        read
    }
}

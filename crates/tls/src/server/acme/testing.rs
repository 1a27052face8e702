//! A store in memory, for tests that run on Tokio's paused clock.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use parking_lot::Mutex;

use super::store::Objects;
use super::{AcmeStore, StoreFuture};

#[derive(Debug, Default)]
pub(super) struct MemoryStore(Mutex<HashMap<String, Vec<u8>>>);

impl MemoryStore {
    pub(super) fn objects(self) -> Objects {
        Objects::new(Arc::new(self), "v1/authority".to_owned())
    }
}

impl AcmeStore for MemoryStore {
    fn identity(&self) -> String {
        "memory".to_owned()
    }

    fn read<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        Box::pin(ready(Ok(self.0.lock().get(key).cloned())))
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        old: Option<&'a [u8]>,
        new: &'a [u8],
    ) -> StoreFuture<'a, bool> {
        let mut objects = self.0.lock();
        let is_unchanged = objects.get(key).map(Vec::as_slice) == old;
        if is_unchanged {
            objects.insert(key.to_owned(), new.to_vec());
        }
        Box::pin(ready(Ok(is_unchanged)))
    }
}

//! The storage through which processes share an account, certificates and challenges.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;

/// How often a write is repeated after losing to another.
const SWAP_TRIES_MAX: usize = 5;

/// The result of a request to an [`AcmeStore`]. The error is a message for the operator.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, String>> + Send + 'a>>;

/// Small private objects with a conditional write. Keys are paths with `/`.
pub trait AcmeStore: Debug + Send + Sync {
    /// Equal for two values only if they are the same store.
    fn identity(&self) -> String;

    /// `None` only if the object is known not to exist.
    fn read<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>>;

    /// Writes `new` if the object still holds `old`, and returns whether it did.
    fn swap<'a>(
        &'a self,
        key: &'a str,
        old: Option<&'a [u8]>,
        new: &'a [u8],
    ) -> StoreFuture<'a, bool>;
}

impl PartialEq for dyn AcmeStore {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for dyn AcmeStore {}

/// One authority's objects in a store.
#[derive(Clone, Debug)]
pub(super) struct Objects {
    store: Arc<dyn AcmeStore>,
    prefix: String,
}

impl Objects {
    pub(super) fn new(store: Arc<dyn AcmeStore>, prefix: String) -> Objects {
        Objects { store, prefix }
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        self.store.read(&format!("{}/{name}", self.prefix)).await
    }

    pub(super) async fn swap(
        &self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<bool, String> {
        self.store.swap(&format!("{}/{name}", self.prefix), old, new).await
    }

    /// Writes `new`, whatever the object holds.
    pub(super) async fn write(&self, name: &str, new: &[u8]) -> Result<(), String> {
        self.update(name, |old| if old == Some(new) { None } else { Some(new.to_vec()) }).await?;
        Ok(())
    }

    /// Replaces the object with what `change` makes of it. Returns `false` if `change` declines.
    pub(super) async fn update(
        &self,
        name: &str,
        mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<bool, String> {
        for _ in 0..SWAP_TRIES_MAX {
            let old = self.read(name).await?;
            let Some(new) = change(old.as_deref()) else { return Ok(false) };
            if self.swap(name, old.as_deref(), &new).await? {
                return Ok(true);
            }
        }
        Err(format!("the store refused {SWAP_TRIES_MAX} conditional writes of {name} in a row"))
    }
}

//! The store's errors. Each message says where, what happened and what to do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. No error loses a write that was acknowledged before it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused. Once the cause is gone, the store carries on without being
    /// opened again.
    #[error("{}: cannot {action}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the store was doing, such as `"write"`.
        action: &'static str,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },

    /// A file does not hold what the store wrote to it.
    #[error(
        "{}: damaged at byte {offset}: {problem}; restore the folder from a backup",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the damaged block or record starts.
        offset: u64,
        /// What is wrong with it.
        problem: &'static str,
    },

    /// A later release wrote this file.
    #[error("{}: store format {found} is too new; upgrade to read it", path.display())]
    #[non_exhaustive]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u32,
    },

    /// The store is open elsewhere, in this process or another.
    #[error("{}: the store is in use; close the program that has it open", path.display())]
    #[non_exhaustive]
    Locked {
        /// The folder.
        path: PathBuf,
    },

    /// A read-only open found no store.
    #[error("{}: there is no store here; check the path", path.display())]
    #[non_exhaustive]
    NoStore {
        /// The folder.
        path: PathBuf,
    },

    /// A write to a store that was opened read-only.
    #[error("the store was opened read-only")]
    ReadOnly,

    /// The store has no room left under [`Options::disk_bytes_max`](crate::Options::disk_bytes_max).
    #[error(
        "{}: the store has no room under its cap of {disk_bytes_max} bytes; \
         delete keys and compact, or raise the cap",
        path.display()
    )]
    #[non_exhaustive]
    Full {
        /// The folder.
        path: PathBuf,
        /// The cap.
        disk_bytes_max: u64,
    },

    /// A key, value or batch is past its limit. Nothing was written.
    #[error("a {what} of {bytes} bytes is past the limit of {bytes_max}")]
    #[non_exhaustive]
    TooLarge {
        /// `"key"`, `"value"` or `"batch"`.
        what: &'static str,
        /// Its size.
        bytes: usize,
        /// The limit.
        bytes_max: usize,
    },

    /// An option is outside its range.
    #[error("{name} is {found}, but must be from {min} to {max}")]
    #[non_exhaustive]
    InvalidOption {
        /// The option.
        name: &'static str,
        /// The value that it was given.
        found: u64,
        /// The least that it can be.
        min: u64,
        /// The most that it can be.
        max: u64,
    },

    /// The function given to [`Options::drop_when`](crate::Options::drop_when) panicked. The merge
    /// that called it was abandoned.
    #[error("the drop_when hook panicked")]
    HookPanicked,
}

impl Error {
    /// Whether the cause is a lack of room: on the file system, in a quota, or under the cap.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Full { .. } => true,
            Self::Io { cause, .. } => matches!(cause.kind(), StorageFull | QuotaExceeded),
            _ => false,
        }
    }

    pub(crate) fn io(path: &Path, action: &'static str, cause: io::Error) -> Self {
        Self::Io { path: path.to_owned(), action, cause: Arc::new(cause) }
    }

    pub(crate) fn damaged(path: &Path, offset: u64, problem: &'static str) -> Self {
        Self::Damaged { path: path.to_owned(), offset, problem }
    }
}

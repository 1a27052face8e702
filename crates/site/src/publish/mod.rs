//! The build side: deploy, promote, roll back, list, prune and remove.
//!
//! Everything that a deployment needs is stored before one conditional write makes it live, so a
//! command that stops at any point has changed nothing that an edge can see.

mod deploy;
mod draft;
mod gc_pin;
mod ignore_list;
mod list;
mod packs;
mod pieces;
mod plan;
mod promote;
mod prune;
mod rollback;
mod routes;
mod sites;
mod source;
mod switch;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{FolderError, Id, StorageError};
pub use deploy::{DeployOptions, Deployed, deploy, dry_run};
pub use list::{Record, State, list};
pub use plan::Changes;
pub use promote::promote;
pub use prune::{PruneOptions, Pruned, prune};
pub use rollback::{Switched, rollback};
pub use sites::{SiteRecord, list_sites, remove_site};
pub use source::Source;

/// How long a dropped asset stays reachable, unless a command is told otherwise.
pub const KEEP_ASSETS: Duration = Duration::from_secs(24 * 60 * 60);
/// How many requests a command has under way at once.
const PARALLEL: usize = 32;

/// Receives a command's progress and warnings.
pub type Report = Arc<dyn Fn(Event) + Send + Sync>;

/// Something that a command's user may want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// This many files are about to be hashed.
    Hashing(u64),
    /// Files of this many bytes are about to be stored.
    Uploading(u64),
    /// This many objects are about to be copied from another site.
    Copying(u64),
    /// This many more of those files, bytes or objects are done.
    Advanced(u64),
    /// The command goes on, but something is wrong or delays it.
    Warning(String),
}

/// Why a command did not do its work.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum PublishError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error("cannot read {0:?}: {1}; check its permissions, and that no build is still running")]
    File(PathBuf, std::io::Error),
    #[error("{0:?} changed while it was deployed; let the build finish, then deploy again")]
    Changed(PathBuf),
    #[error("{0:?} has no file to serve; build the site first, or pass --force to empty it")]
    Empty(PathBuf),
    #[error(
        "{0:?} is not a finished Next.js build; run `next build` first, and name its output folder if that is not .next"
    )]
    NotBuilt(PathBuf),
    #[error("--ignore: {0}; correct the pattern")]
    BadPattern(String),
    #[error(
        "a command is running on {0}, or was interrupted in the last day; wait for it, or pass --force"
    )]
    InUse(String),
    #[error("the store lies inside the folder that is deployed; move it out")]
    StoreInside,
    #[error(
        "{0} went live while this command ran, so this one changed nothing; run it again to replace that"
    )]
    Conflict(String),
    #[error("nothing has been deployed to {0}; check --store and --site")]
    NoSite(String),
    #[error(
        "no earlier deployment is left to go back to; `forestall deployments list` shows those that --to can name"
    )]
    NoEarlier,
    #[error("there is no deployment {0}; `forestall deployments list` shows them")]
    NoSuch(Id),
    #[error("deployment {0} is unfinished; deploy its folder again")]
    Unfinished(Id),
    #[error(
        "the store took too long for pruning to be safe; nothing that is needed has gone, so run it again"
    )]
    LeaseExpired,
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

//! Turns a request's path into a site's file, for folders and deployments, and builds deployments.
//! **Internal:** this API may change in any release.
//!
//! [`RequestPath::candidates`] lists the names that a path may stand for. The filter is asked
//! about those names and storage is searched for those names, so the two cannot disagree.

mod asset;
mod deployment;
mod folder;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod media_type;
mod path;
pub mod publish;
mod rules;
mod storage;

pub use asset::{is_asset, is_from_a_page};
pub use deployment::id::{Id, Shelf};
pub use deployment::index::{BadPiece, File, Indexed, Piece};
pub use deployment::live::{Dropped, Live};
pub use deployment::load::Loading;
pub use deployment::object::{Hash, Object};
pub use deployment::parts::{PART_BYTES, PartHash};
pub use deployment::{Deployment, Gate, Gating, OpenGate, open_filter};
pub use folder::{FilterState, Folder, FolderError, Located, SiteFile};
pub use media_type::{TEXT_BYTES_MAX, media_type};
pub use path::{Action, BadPath, Candidate, RequestPath};
pub use rules::{Applied, Asked, Choice, HeaderEdits, Rules, RulesError};
pub use storage::{Patience, SiteName, SiteStore, Storage, StorageError, StoreUrl};

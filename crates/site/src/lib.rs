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
mod names;
mod path;
pub mod publish;
mod rules;
mod server_side;
mod storage;
mod unpublished;

pub use asset::{is_asset, is_certainly_hashed, is_subresource_request};
pub use deployment::Deployment;
pub use deployment::id::{Id, IndexKind};
pub use deployment::index::{BadPiece, File, Indexed, Piece};
pub use deployment::live::{Dropped, Live};
pub use deployment::load::DeploymentLoader;
pub use deployment::not_found::{NOT_FOUND_PAGE, NotFoundPage, UnreadPage};
pub use deployment::object::{Hash, Object};
pub use deployment::parts::{PART_BYTES, PartHash};
pub use folder::{Entry, FilterState, Folder, FolderError, ListedEntry, Located, SiteFile};
pub use media_type::{Charset, TEXT_BYTES_MAX, content_coding, media_type};
pub use names::{names_of_file, uncompressed_name};
pub use path::{
    Action, BadPath, Candidate, ENCODED_SLASH, IN_PATH, RequestPath, has_other_spellings, nfc,
    push_encoded,
};
pub use rules::{HeaderEdits, RedirectMatches, ResolvedRule, RuleInput, Rules, RulesError};
pub use server_side::{is_server_script, is_server_side};
pub use storage::{
    PrivateStore, SiteName, SiteStore, Storage, StorageError, StoreUrl, TimeoutProfile,
};

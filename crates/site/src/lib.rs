//! Turns a request's path into a site's file. **Internal:** this API may change in any release.
//!
//! [`RequestPath::candidates`] lists the names that a path may stand for. The filter is asked
//! about those names and storage is searched for those names, so the two cannot disagree.

mod folder;
mod media_type;
mod path;

pub use folder::{FilterState, Folder, FolderError, Located, SiteFile};
pub use media_type::media_type;
pub use path::{Action, BadPath, Candidate, RequestPath};

//! Lists the files that serving a folder would serve, for a deploy.
//!
//! What is left out of a deployment is gone from the site, so anything unreadable is an error.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::scan::NAMES_MAX;
use super::tree::{EntryKind, Tree, hidden_asset_warning};
use super::{Folder, FolderError};
use crate::path::is_servable;

#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// Each file's path in the site, and its real path.
    pub(crate) files: Vec<(Vec<u8>, PathBuf)>,
    /// Links that are not followed and hidden assets, and why.
    pub(crate) skipped: Vec<(PathBuf, String)>,
    names: u64,
}

impl Listing {
    pub(crate) fn of(root: &Path, allowed: &[PathBuf]) -> Result<Listing, FolderError> {
        let allowed =
            allowed.iter().map(|folder| Folder::check(folder)).collect::<Result<_, _>>()?;
        let tree = Tree::new(Folder::check(root)?, allowed);
        let mut listing = Listing::default();
        listing.folder(&tree, &mut vec![tree.root.clone()], b"")?;
        Ok(listing)
    }

    /// Lists the last folder of `ancestors`, whose site path is `name`.
    fn folder(
        &mut self,
        tree: &Tree,
        ancestors: &mut Vec<PathBuf>,
        name: &[u8],
    ) -> Result<(), FolderError> {
        let folder = ancestors.last().cloned().unwrap_or_default();
        let error = |error, advice| FolderError::Open { path: folder.clone(), error, advice };
        let unreadable = |source| error(source, "check its permissions");
        let entries = fs::read_dir(&folder).and_then(|entries| {
            let named =
                entries.map(|entry| entry.and_then(|e| Ok((e.file_name(), e.file_type()?))));
            named.collect::<io::Result<Vec<_>>>()
        });
        for (file_name, kind) in entries.map_err(unreadable)? {
            if !is_servable(file_name.as_bytes()) {
                let why = hidden_asset_warning(file_name.as_bytes(), kind);
                self.skipped.extend(why.map(|why| (folder.join(&file_name), why)));
                continue;
            }
            self.names += 1;
            if self.names > NAMES_MAX {
                let source = io::Error::other(format!("the site has more than {NAMES_MAX} paths"));
                return Err(error(source, "check its links"));
            }
            let name = [name, b"/", file_name.as_bytes()].concat();
            match tree.classify(ancestors, folder.join(&file_name), kind).map_err(unreadable)? {
                EntryKind::File(real) => self.files.push((name, real)),
                EntryKind::Folder(real) => {
                    ancestors.push(real);
                    self.folder(tree, ancestors, &name)?;
                    ancestors.pop();
                }
                EntryKind::Skipped(why) => self.skipped.push((folder.join(&file_name), why)),
                EntryKind::Special => {}
            }
        }
        Ok(())
    }
}

//! Looks up exact names in a folder, and lists what its subfolders hold.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::Folder;
use super::tree::{EntryKind, if_exists};
use crate::path::is_servable;

/// What has exactly one name. Names that are never served, such as hidden ones, have nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A file, with the real path that the served folder had at that moment.
    File(Arc<Path>),
    /// A folder.
    Folder,
    /// Neither.
    Nothing,
}

/// One line of a folder's listing.
#[derive(Debug)]
pub struct ListedEntry {
    /// Its own name.
    pub name: Vec<u8>,
    /// `None` for a folder.
    pub bytes: Option<u64>,
    /// When it was last written.
    pub modified: Option<SystemTime>,
}

impl Folder {
    /// `false` means that [`Self::entry`] would find nothing. Touches no storage.
    pub fn may_have_entry(&self, name: &[u8]) -> bool {
        let scanned = self.state.scanned.load();
        let filter = self.state.filter_for(&scanned, name);
        name.is_empty() || filter.is_none_or(|filter| filter.may_have_entry(name))
    }

    /// What has the site path `name`, which is empty for the root. May wait for storage.
    pub fn entry(&self, name: &[u8]) -> io::Result<Entry> {
        let tree = self.state.tree()?;
        Ok(match tree.entry(name, true)? {
            Some(EntryKind::File(_)) if !self.state.rules.unpublished.load().contains(name) => {
                Entry::File(tree.root.into())
            }
            Some(EntryKind::Folder(path)) if path.is_dir() => Entry::Folder,
            _ => Entry::Nothing,
        })
    }

    /// What the folder `name` serves, in no order, or `None` if it has more than `count_max` names.
    /// May wait for storage.
    pub fn list(&self, name: &[u8], count_max: usize) -> io::Result<Option<Vec<ListedEntry>>> {
        let tree = self.state.tree()?;
        let Some(EntryKind::Folder(folder)) = tree.entry(name, true)? else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let unpublished = self.state.rules.unpublished.load();
        let ancestors = [folder];
        let mut listed = Vec::new();
        for (count, entry) in fs::read_dir(&ancestors[0])?.enumerate() {
            if count == count_max {
                return Ok(None);
            }
            let entry = entry?;
            let own_name = entry.file_name().as_bytes().to_vec();
            if !is_servable(&own_name) || unpublished.contains(&[name, b"/", &own_name].concat()) {
                continue;
            }
            if let EntryKind::File(real) | EntryKind::Folder(real) =
                tree.classify(&ancestors, entry.path(), entry.file_type()?)?
                && let Some(metadata) = if_exists(real.metadata())?
            {
                let bytes = if metadata.is_dir() { None } else { Some(metadata.len()) };
                listed.push(ListedEntry {
                    name: own_name,
                    bytes,
                    modified: metadata.modified().ok(),
                });
            }
        }
        Ok(Some(listed))
    }
}

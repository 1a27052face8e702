//! Walks a folder or a part of it, reports its paths, and sets the watches that detect changes.
//!
//! Each watch is set before what it covers is read, so that no change can slip in between.

use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::State;
use super::filter::Names;
use super::tree::{EntryKind, Tree, hidden_asset_warning, if_exists};
use super::watcher::{Interest, Subscription, subscribe};
use crate::NOT_FOUND_PAGE;
use crate::path::is_servable;

/// Links can make a small folder look endless. Past this, the site is served without a filter.
pub(super) const NAMES_MAX: u64 = 20_000_000;
/// As many as the kernel follows in one path.
const LINKS_MAX: usize = 40;

/// What a walk found, beside the names. Watches and polls are listed by the site path they are for.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) files: u64,
    /// Links that are not followed and hidden assets, and why.
    pub(super) skipped: Vec<(PathBuf, String)>,
    pub(super) watches: Vec<(Vec<u8>, Subscription)>,
    pub(super) polled: Vec<(Vec<u8>, Polled)>,
    pub(super) has_nested_404_page: bool,
    /// A file has other hard links. Only a walk of a part looks for those.
    pub(super) has_hard_link: bool,
}

/// A path that can change without an event, with what it led to.
#[derive(Clone, Debug)]
pub(super) struct Polled {
    pub(super) path: PathBuf,
    pub(super) stamp: Option<FileStamp>,
}

/// Enough of a file's metadata to tell that it was replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileStamp {
    inode: (u64, u64),
    /// A removed folder's inode is often given straight to the next one.
    created: Option<std::time::SystemTime>,
    changed: Option<(i64, i64)>,
}

impl FileStamp {
    /// Follows links. A folder's own changes are left to its watch.
    pub(super) fn of(path: &Path) -> Option<FileStamp> {
        let metadata = path.metadata().ok()?;
        let changed =
            if metadata.is_file() { Some((metadata.ctime(), metadata.ctime_nsec())) } else { None };
        Some(FileStamp {
            inode: (metadata.dev(), metadata.ino()),
            created: metadata.created().ok(),
            changed,
        })
    }
}

/// Its errors say why a filter could not be trusted.
pub(super) struct Walk<'a> {
    state: &'a Arc<State>,
    tree: &'a Tree,
    names: &'a mut dyn Names,
    found: &'a mut Findings,
    count: u64,
    is_partial: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        state: &'a Arc<State>,
        tree: &'a Tree,
        names: &'a mut dyn Names,
        found: &'a mut Findings,
    ) -> Walk<'a> {
        Walk { state, tree, names, found, count: 0, is_partial: false }
    }

    pub(super) fn everything(mut self) -> Result<(), String> {
        self.folder(&mut vec![self.tree.root.clone()], &mut Vec::new())
    }

    /// Walks what has exactly the site path `name`, if anything does.
    pub(super) fn only(mut self, name: &[u8]) -> Result<(), String> {
        self.is_partial = true;
        let mut ancestors = vec![self.tree.root.clone()];
        let mut segments = name.split(|&byte| byte == b'/').skip(1).peekable();
        while let Some(segment) = segments.next() {
            let path = ancestors[ancestors.len() - 1].join(OsStr::from_bytes(segment));
            let metadata = if_exists(path.symlink_metadata()).map_err(unreadable(&path))?;
            let Some(metadata) = metadata else { break };
            if segments.peek().is_none() {
                return self.entry(&mut ancestors, &mut name.to_vec(), path, metadata.file_type());
            }
            let kind = self.tree.classify(&ancestors, path.clone(), metadata.file_type());
            let EntryKind::Folder(real) = kind.map_err(unreadable(&path))? else { break };
            ancestors.push(real);
        }
        Ok(())
    }

    /// Walks the last folder of `ancestors`, whose site path is `name`.
    fn folder(&mut self, ancestors: &mut Vec<PathBuf>, name: &mut Vec<u8>) -> Result<(), String> {
        let folder = ancestors.last().cloned().unwrap_or_default();
        // What cannot be entered serves nothing. What can be entered but not listed is an error.
        if if_exists(folder.join(".").metadata()).map_err(unreadable(&folder))?.is_none() {
            return Ok(());
        }
        let watched = self.found.watch(self.state, &folder, Interest::Everything, name);
        watched.map_err(|error| format!("{} cannot be watched: {error}", folder.display()))?;
        // Only names and kinds are kept, so that a deep tree does not hold a descriptor per level.
        let entries = fs::read_dir(&folder).and_then(|entries| {
            let named = entries.map(|entry| entry.map(|it| (it.file_name(), it.file_type())));
            named.collect::<io::Result<Vec<_>>>()
        });
        let entries = match entries {
            Err(error) if is_gone(&error) => return Ok(()),
            entries => entries.map_err(unreadable(&folder))?,
        };
        for (file_name, kind) in entries {
            let Some(kind) = if_exists(kind).map_err(unreadable(&folder))? else { continue };
            if !is_servable(file_name.as_bytes()) {
                let why = hidden_asset_warning(file_name.as_bytes(), kind);
                self.found.skipped.extend(why.map(|why| (folder.join(&file_name), why)));
                continue;
            }
            let parent_length = name.len();
            name.push(b'/');
            name.extend_from_slice(file_name.as_bytes());
            self.entry(ancestors, name, folder.join(&file_name), kind)?;
            name.truncate(parent_length);
        }
        Ok(())
    }

    /// `path` is in the last folder of `ancestors`, and its site path is `name`.
    fn entry(
        &mut self,
        ancestors: &mut Vec<PathBuf>,
        name: &mut Vec<u8>,
        path: PathBuf,
        kind: FileType,
    ) -> Result<(), String> {
        self.count += 1;
        if self.count > NAMES_MAX {
            return Err(format!("the folder has more than {NAMES_MAX} paths"));
        }
        if kind.is_symlink() {
            self.found.watch_link(self.state, &path, name);
        }
        match self.tree.classify(ancestors, path.clone(), kind).map_err(unreadable(&path))? {
            EntryKind::File(real) => {
                if kind.is_symlink() {
                    self.found.watch_file(self.state, &real, name);
                } else if self.is_partial {
                    self.found.has_hard_link |= real.metadata().is_ok_and(|it| it.nlink() > 1);
                }
                let folder = name.strip_suffix(NOT_FOUND_PAGE.as_bytes());
                self.found.has_nested_404_page |= folder.is_some_and(|it| !it.is_empty());
                self.found.files += 1;
                self.names.insert_file(name);
            }
            EntryKind::Folder(real) => {
                self.names.insert_folder(name);
                ancestors.push(real);
                self.folder(ancestors, name)?;
                ancestors.pop();
            }
            EntryKind::Skipped(why) => self.found.skipped.push((path, why)),
            EntryKind::Special => {}
        }
        Ok(())
    }
}

impl Findings {
    /// Watches the way to the site's root, or to another folder that its links may lead into.
    pub(super) fn watch_root(&mut self, state: &Arc<State>, root: &Path) {
        let absolute = std::path::absolute(root);
        if absolute.and_then(|path| self.watch_way(state, Path::new("/"), &path, b"")).is_err() {
            self.poll(root, b"");
        }
    }

    fn watch_link(&mut self, state: &Arc<State>, link: &Path, name: &[u8]) {
        // If it is no link any more, an event is on its way.
        let (Ok(target), Some(folder)) = (link.read_link(), link.parent()) else { return };
        if self.watch_way(state, folder, &target, name).is_err() {
            self.poll(link, name);
        }
    }

    fn watch_file(&mut self, state: &Arc<State>, real: &Path, name: &[u8]) {
        if let (Some(folder), Some(file)) = (real.parent(), real.file_name())
            && self.watch(state, folder, Interest::File(file), name).is_err()
        {
            self.poll(real, name);
        }
    }

    /// Resolves `path` from the real folder `start` as the kernel does, and watches each name.
    fn watch_way(
        &mut self,
        state: &Arc<State>,
        start: &Path,
        path: &Path,
        name: &[u8],
    ) -> io::Result<()> {
        let mut folder = start.to_owned();
        let mut parts: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        let mut links = 0;
        while let Some(part) = parts.pop() {
            if part == "/" {
                folder = part.into();
            } else if part == ".." {
                folder.pop();
            } else if part != "." {
                self.watch(state, &folder, Interest::Name(&part), name)?;
                let next = folder.join(part);
                match next.read_link() {
                    Ok(target) if links < LINKS_MAX => {
                        links += 1;
                        parts.extend(target.iter().rev().map(OsStr::to_owned));
                    }
                    Ok(_) => break,
                    Err(error) if is_gone(&error) => break,
                    // It is not a link.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => folder = next,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn watch(
        &mut self,
        state: &Arc<State>,
        folder: &Path,
        interest: Interest<'_>,
        name: &[u8],
    ) -> io::Result<()> {
        match subscribe(folder, interest, state, name) {
            Ok(subscription) => self.watches.push((name.to_vec(), subscription)),
            // The watch on its parent reports that.
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn poll(&mut self, path: &Path, name: &[u8]) {
        let polled = Polled { path: path.to_owned(), stamp: FileStamp::of(path) };
        self.polled.push((name.to_vec(), polled));
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{} cannot be read: {error}", path.display())
}

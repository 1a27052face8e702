//! Which names in a folder are served, and where its links may lead.
//!
//! The scan and a request's search both go through [`Tree::classify`], so they see the same site.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::SiteFile;
use super::watcher::is_mount_point;
use crate::path::{has_other_spellings, is_servable, nfc};

/// Each level of folders uses stack, and links can nest without end.
const DEPTH_MAX: usize = 256;
/// The dot folders that no link may lead into, since they hold history or credentials.
const SECRET_FOLDERS: [&str; 6] = [".git", ".hg", ".svn", ".ssh", ".aws", ".gnupg"];

/// The real paths of a site's root and of the other folders that its links may lead into.
#[derive(Debug)]
pub(super) struct Tree {
    pub(super) root: PathBuf,
    allowed: Vec<PathBuf>,
    has_met_link: Cell<bool>,
}

/// What one name in a folder is, by its real path.
#[derive(Debug)]
pub(super) enum EntryKind {
    File(PathBuf),
    Folder(PathBuf),
    /// A link that is not followed or a folder that is not entered, and why.
    Skipped(String),
    /// A device, a socket or a pipe.
    Special,
}

impl Tree {
    pub(super) fn new(root: PathBuf, allowed: Vec<PathBuf>) -> Tree {
        Tree { root, allowed, has_met_link: Cell::new(false) }
    }

    /// Classifies `path`, which is in the last of `ancestors`: the real folders that led here.
    pub(super) fn classify(
        &self,
        ancestors: &[PathBuf],
        path: PathBuf,
        kind: FileType,
    ) -> io::Result<EntryKind> {
        Ok(match self.follow(ancestors, path, kind)? {
            EntryKind::Folder(_) if ancestors.len() > DEPTH_MAX => {
                EntryKind::Skipped(format!("it is more than {DEPTH_MAX} folders deep"))
            }
            entry_kind => entry_kind,
        })
    }

    fn follow(
        &self,
        ancestors: &[PathBuf],
        path: PathBuf,
        kind: FileType,
    ) -> io::Result<EntryKind> {
        if !kind.is_symlink() {
            return Ok(plain(path, kind));
        }
        self.has_met_link.set(true);
        let Some(target) = if_exists(path.canonicalize())? else {
            return Ok(EntryKind::Skipped("it leads nowhere".to_owned()));
        };
        if ancestors.iter().any(|folder| folder.starts_with(&target)) {
            return Ok(EntryKind::Skipped("it leads to its own folder or an ancestor".to_owned()));
        }
        let bases = [&self.root].into_iter().chain(&self.allowed);
        let mut inside = bases.filter_map(|base| target.strip_prefix(base).ok()).peekable();
        if inside.peek().is_none() {
            let folder = if target.is_dir() { &target } else { target.parent().unwrap_or(&target) };
            let advice = format!("to follow it, pass --allow-link {}", folder.display());
            return Ok(EntryKind::Skipped(format!("it leads out of the folder; {advice}")));
        }
        let Some(metadata) = if_exists(target.metadata())? else { return Ok(EntryKind::Special) };
        if !inside.any(|rest| may_link_to(rest, metadata.is_dir())) {
            return Ok(EntryKind::Skipped("it leads to a name that is not served".to_owned()));
        }
        Ok(plain(target, metadata.file_type()))
    }

    /// Opens the file with the site path `name`.
    pub(super) fn open(&self, name: &[u8]) -> io::Result<Option<SiteFile>> {
        self.has_met_link.set(false);
        match self.open_once(name)? {
            // The link may have been swapped, and its old target removed, while we followed it.
            None if self.has_met_link.get() => self.open_once(name),
            found => Ok(found),
        }
    }

    fn open_once(&self, name: &[u8]) -> io::Result<Option<SiteFile>> {
        let Some(EntryKind::File(path)) = self.entry(name, false)? else { return Ok(None) };
        // What has become a link or a pipe since we looked is neither followed nor waited for.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let opened = rustix::fs::open(&path, flags, Mode::empty()).map_err(io::Error::from);
        let Some(file) = if_exists(opened)?.map(File::from) else { return Ok(None) };
        let metadata = file.metadata()?;
        let is_watched = metadata.nlink() == 1 && !is_mount_point(&path);
        Ok(if metadata.is_file() {
            Some(SiteFile { name: name.to_vec(), file, metadata, is_watched })
        } else {
            None
        })
    }

    /// The file with the site path `name`, or the folder if that `may_be_folder`.
    pub(super) fn entry(&self, name: &[u8], may_be_folder: bool) -> io::Result<Option<EntryKind>> {
        let segments: Vec<_> = name.split(|&byte| byte == b'/').skip(1).collect();
        if !segments.iter().all(|segment| is_servable(segment)) {
            return Ok(None);
        }
        self.find(&mut vec![self.root.clone()], &segments, may_be_folder)
    }

    /// The exact spelling of each segment wins; failing that, one that is equal in NFC.
    fn find(
        &self,
        ancestors: &mut Vec<PathBuf>,
        segments: &[&[u8]],
        may_be_folder: bool,
    ) -> io::Result<Option<EntryKind>> {
        let folder = ancestors.last().cloned().unwrap_or_default();
        let [wanted, rest @ ..] = segments else {
            return Ok(if may_be_folder { Some(EntryKind::Folder(folder)) } else { None });
        };
        let exact = folder.join(OsStr::from_bytes(wanted));
        if let Some(found) = self.descend(ancestors, exact, rest, may_be_folder)? {
            return Ok(Some(found));
        }
        for path in other_spellings(&folder, wanted)? {
            if let Some(found) = self.descend(ancestors, path, rest, may_be_folder)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn descend(
        &self,
        ancestors: &mut Vec<PathBuf>,
        path: PathBuf,
        rest: &[&[u8]],
        may_be_folder: bool,
    ) -> io::Result<Option<EntryKind>> {
        let Some(metadata) = if_exists(path.symlink_metadata())? else { return Ok(None) };
        match self.classify(ancestors, path, metadata.file_type())? {
            file @ EntryKind::File(_) if rest.is_empty() => Ok(Some(file)),
            EntryKind::Folder(path) => {
                ancestors.push(path);
                let found = self.find(ancestors, rest, may_be_folder);
                ancestors.pop();
                found
            }
            _ => Ok(None),
        }
    }
}

/// Why a name that is not served is left out, if a page may well refer to it.
pub(super) fn hidden_asset_warning(name: &[u8], kind: FileType) -> Option<String> {
    // Kubernetes keeps a ConfigMap's files in folders that begin with two dots.
    let is_expected =
        name.starts_with(b"..") || SECRET_FOLDERS.iter().any(|it| it.as_bytes() == name);
    if name.starts_with(b".") && !is_expected && (kind.is_dir() || crate::is_asset(name)) {
        return Some("its name begins with a dot; rename it if the site needs it".to_owned());
    }
    None
}

/// A link may lead through dot folders, as in a Kubernetes ConfigMap, but not to a hidden file.
fn may_link_to(target: &Path, is_folder: bool) -> bool {
    let is_secret = |name: &OsStr| SECRET_FOLDERS.iter().any(|it| name.eq_ignore_ascii_case(it));
    let has_servable_name = target.file_name().is_some_and(|name| is_servable(name.as_bytes()));
    (is_folder || has_servable_name) && !target.iter().any(is_secret)
}

fn plain(path: PathBuf, kind: FileType) -> EntryKind {
    match (kind.is_file(), kind.is_dir()) {
        (true, _) => EntryKind::File(path),
        (_, true) => EntryKind::Folder(path),
        _ => EntryKind::Special,
    }
}

fn other_spellings(folder: &Path, name: &[u8]) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if has_other_spellings(name) {
        let normal = nfc(name);
        for entry in if_exists(fs::read_dir(folder))?.into_iter().flatten() {
            let other = entry?.file_name();
            if other.as_bytes() != name && nfc(other.as_bytes()) == normal {
                paths.push(folder.join(other));
            }
        }
        paths.sort();
    }
    Ok(paths)
}

/// Tells "there is no such file for us" from a failure of storage, which must never be a 404.
pub(super) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(e)
            if matches!(
                e.kind(),
                NotFound | NotADirectory | InvalidFilename | PermissionDenied
            ) =>
        {
            Ok(None)
        }
        Err(e) if Errno::from_io_error(&e) == Some(Errno::LOOP) => Ok(None),
        Err(e) => Err(e),
    }
}

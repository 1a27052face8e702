//! Volumes that change all at once, as Kubernetes' ConfigMaps and Secrets do.
//!
//! The kubelet writes each version into a hidden folder, and then renames a link called `..data` to
//! point there. Each visible name is a link through `..data`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use forestall_setup::config::Include;

const DATA_LINK: &str = "..data";

/// Some volumes, by their folders, and the version that each had.
#[derive(Clone, Debug, Default)]
pub(super) struct Mounts {
    pub(super) versions: BTreeMap<PathBuf, Version>,
    searched: HashSet<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    target: PathBuf,
    /// The kubelet adds and removes these only after it has renamed the link.
    names: BTreeSet<OsString>,
}

/// The configuration's own files that are in no such volume, as they were when it was read.
#[derive(Clone, Debug, Default)]
pub(super) struct OrdinaryFiles {
    main: PathBuf,
    includes: Vec<Include>,
    stamps: BTreeMap<PathBuf, Stamp>,
}

/// The inode, the length and the time of the last write.
type Stamp = (u64, u64, i64, i64);

impl Mounts {
    pub(super) fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// Adds the volumes that `path` is in or leads into. One that is known keeps its version.
    pub(super) fn add_around(&mut self, path: &Path) {
        for path in [std::path::absolute(path), path.canonicalize()].iter().flatten() {
            for folder in path.ancestors() {
                if !self.searched.insert(folder.to_owned()) {
                    break;
                }
                if let Some(version) = Version::of(folder) {
                    self.versions.insert(folder.to_owned(), version);
                }
            }
        }
    }

    /// What the volumes hold now. One that cannot be read counts as unchanged.
    pub(super) fn current_versions(&self) -> BTreeMap<PathBuf, Version> {
        let mut versions = self.versions.clone();
        for (folder, version) in &mut versions {
            if let Some(current) = Version::of(folder) {
                *version = current;
            }
        }
        versions
    }
}

impl Version {
    fn of(folder: &Path) -> Option<Version> {
        let target = fs::read_link(folder.join(DATA_LINK)).ok()?;
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
        let names = links.map(|entry| entry.file_name());
        let names = names.filter(|name| !name.as_encoded_bytes().starts_with(b"..")).collect();
        Some(Version { target, names })
    }
}

impl OrdinaryFiles {
    pub(super) fn new(main: &Path, includes: &[Include]) -> OrdinaryFiles {
        let stamps = stamps(main, includes);
        OrdinaryFiles { main: main.to_owned(), includes: includes.to_vec(), stamps }
    }

    /// One that has since been changed, added or removed.
    pub(super) fn edited(&self) -> Option<PathBuf> {
        let now = stamps(&self.main, &self.includes);
        let mut paths = now.keys().chain(self.stamps.keys());
        paths.find(|path| now.get(*path) != self.stamps.get(*path)).cloned()
    }
}

fn stamps(main: &Path, includes: &[Include]) -> BTreeMap<PathBuf, Stamp> {
    let included = includes.iter().flat_map(Include::find).flat_map(|matches| matches.files);
    let stamp = |path: PathBuf| {
        let real_path = path.canonicalize().ok()?;
        if real_path.ancestors().any(is_version_folder) {
            return None;
        }
        let file = real_path.metadata().ok()?;
        Some((path, (file.ino(), file.len(), file.mtime(), file.mtime_nsec())))
    };
    included.chain([main.to_owned()]).filter_map(stamp).collect()
}

fn is_version_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".."))
        && folder.with_file_name(DATA_LINK).is_symlink()
}

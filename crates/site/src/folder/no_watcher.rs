//! Stands in for the watcher where there is no inotify. Folders are then served without a filter.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::State;

#[expect(dead_code, reason = "nothing is watched")]
pub(super) enum Interest<'a> {
    Everything,
    Name(&'a OsStr),
    File(&'a OsStr),
}

#[derive(Debug)]
pub(super) enum Subscription {}

pub(super) fn is_mount_point(_real_path: &Path) -> bool {
    false
}

pub(super) fn subscribe(
    _folder: &Path,
    _interest: Interest<'_>,
    _state: &Arc<State>,
    _name: &[u8],
) -> io::Result<Subscription> {
    Err(io::Error::other("folders are watched only on Linux"))
}

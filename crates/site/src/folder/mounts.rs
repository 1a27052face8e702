//! The process's mount points. A mount changes what a path leads to, without any file event.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub(super) const MOUNT_INFO: &str = "/proc/self/mountinfo";

#[derive(Debug, Default)]
pub(super) struct Mounts {
    points: HashSet<PathBuf>,
    /// Each line says what is mounted where. See `proc_pid_mountinfo(5)`.
    lines: HashSet<Vec<u8>>,
}

impl Mounts {
    pub(super) fn read(mut file: &File) -> io::Result<Mounts> {
        let mut text = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut text)?;
        let lines: HashSet<_> = text.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        Ok(Mounts { points: lines.iter().filter_map(|line| mount_point(line)).collect(), lines })
    }

    pub(super) fn contains(&self, real_path: &Path) -> bool {
        self.points.contains(real_path)
    }

    /// The places where something was mounted or unmounted.
    pub(super) fn changed_from(&self, earlier: &Mounts) -> HashSet<PathBuf> {
        let lines = self.lines.symmetric_difference(&earlier.lines);
        lines.filter_map(|line| mount_point(line)).collect()
    }
}

/// White space and backslashes in it are written in octal, as in `\040`.
fn mount_point(line: &[u8]) -> Option<PathBuf> {
    let field = line.split(|&byte| byte == b' ').nth(4)?;
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend_from_slice(rest);
    }
    Some(OsString::from_vec(path).into())
}

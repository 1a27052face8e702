//! Writes a filter so that a reader sees the old file or the new one, never part of either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use forestall_logs::text::is_standard_stream;

pub(super) enum Output {
    Standard,
    /// A pipe or a device, which cannot be replaced.
    Stream(PathBuf),
    /// A regular file, with links followed.
    File(PathBuf),
}

impl Output {
    pub(super) fn new(path: &Path) -> Result<Self> {
        if is_standard_stream(path) {
            return Ok(Self::Standard);
        }
        Ok(match fs::metadata(path) {
            Ok(found) if found.is_dir() => {
                bail!("{} is a folder; give -o the name of a file", path.display())
            }
            Ok(found) if !found.is_file() => Self::Stream(path.to_owned()),
            _ => Self::File(path.canonicalize().unwrap_or_else(|_| path.to_owned())),
        })
    }

    pub(super) fn would_replace(&self, path: &Path) -> bool {
        matches!(self, Self::File(own) if path.canonicalize().is_ok_and(|path| path == *own))
    }

    /// A nameless file beside the output, since the system's temporary folder may be in memory.
    pub(super) fn scratch(&self) -> Result<File> {
        let folder = match self {
            Self::File(path) => folder_of(path).to_owned(),
            Self::Standard | Self::Stream(_) => std::env::temp_dir(),
        };
        tempfile::tempfile_in(&folder)
            // The error's own text would name a temporary file that means nothing to the user.
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| format!("cannot write in the folder {}", folder.display()))
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Standard => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Stream(path) => fs::write(path, bytes),
            Self::File(path) => replace(path, bytes),
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Created as any other file is, so that the umask decides who may read it.
    let mut new =
        tempfile::Builder::new().make_in(folder_of(path), |path| File::create_new(path))?;
    if let Ok(old) = fs::metadata(path) {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file_mut().write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

//! Replaces a small private file, so that a reader or a power cut finds the old one or the new.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Makes the folder if need be, and returns the new file, open at its end.
pub(crate) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let dir = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // Edges may share the folder.
    let draft = path.with_extension(format!("draft-{}", std::process::id()));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let written = fill(&mut file).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    fs::rename(&draft, path)?;
    File::open(dir)?.sync_all()?;
    Ok(file)
}

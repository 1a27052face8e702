//! Replaces a small private file atomically: a reader, or a restart after a power cut, finds either
//! the old contents or the new.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Replaces `path` with what `fill` writes, creating the folder if needed. Returns the new file,
/// open at its end.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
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

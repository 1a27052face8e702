//! A file of ids. The caller supplies the parser.

use std::path::Path;
use std::time::Duration;

use super::{FileStamp, IdSink, SourceError};

/// A file that changed more recently than this may still be being written.
const QUIET: Duration = Duration::from_millis(500);

/// Opens the file at a path, and gives each of its keys to the function. It passes that function's
/// errors on, with the line that they are about.
pub type KeyReader = Box<
    dyn Fn(&Path, &mut dyn FnMut(&str) -> Result<(), String>) -> Result<(), String> + Send + Sync,
>;

pub(super) fn scan(path: &Path, read: &KeyReader, take: IdSink<'_>) -> Result<(), SourceError> {
    let before = stamp(path)?;
    let outcome = read(path, &mut |key| take(key.as_bytes()).map_err(|error| error.to_string()));
    // A file that is being written is short of ids. One that was replaced whole is not.
    let after = stamp(path)?;
    if after != before && after.inode == before.inode {
        let why = "the file changed while it was read; write a new one, and rename it into place";
        return Err(SourceError::Transient(why.to_owned()));
    }
    outcome.map_err(SourceError::Config)
}

/// How long to wait after a change, so that the file is not read half written.
pub(super) fn settle_delay(stamp: &FileStamp) -> Duration {
    QUIET.saturating_sub(stamp.age()).max(stamp.settles_in())
}

fn stamp(path: &Path) -> Result<FileStamp, SourceError> {
    let unreadable =
        |error| SourceError::Config(format!("{error}; check the path and its permissions"));
    let stamp = FileStamp::of(path).map_err(unreadable)?;
    if !path.is_file() {
        let why = "each scan reads the source anew, so it must be a plain file";
        return Err(SourceError::Config(why.to_owned()));
    }
    Ok(stamp)
}

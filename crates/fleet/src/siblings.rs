//! Finds the other processes of this edge, such as the one that is still draining after an upgrade.
//!
//! They share one entry in the membership stream, which must confirm only what all of them have
//! applied. So each shows its position in a locked file in the outbox folder (`spec/fleet.md`).

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use forestall_setup::state_file;
use twox_hash::XxHash64;

use crate::journal::FileHeader;
use crate::position::Position;

const FOLDER: &str = "running";
/// The second line is padded to this length, so that one write replaces it.
const POSITION_BYTES: usize = 96;

/// This process's file.
#[derive(Debug)]
pub(crate) struct RunFile {
    header: FileHeader,
    /// How the names of this edge's files begin.
    prefix: String,
    run: String,
    path: PathBuf,
    file: File,
    position_offset: u64,
}

/// Another running process of this edge.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Sibling {
    pub(crate) run: String,
    pub(crate) position: Option<Position>,
}

impl RunFile {
    pub(crate) fn create(
        outbox_dir: &Path,
        header: FileHeader,
        run: &str,
        position: Option<Position>,
    ) -> io::Result<RunFile> {
        let prefix = format!("{:016x}-", XxHash64::oneshot(0, header.edge.as_bytes()));
        let folder = outbox_dir.join(FOLDER);
        // This clears away the files of killed edges, whose names may never return.
        running(&folder, "");
        let path = folder.join(format!("{prefix}{run}"));
        let first_line = serde_json::to_string(&header)? + "\n";
        let file = state_file::replace(&path, |file| {
            file.try_lock()?;
            file.write_all(first_line.as_bytes())?;
            file.write_all(position_line(position).as_bytes())
        })?;
        let position_offset = first_line.len() as u64;
        Ok(RunFile { header, prefix, run: run.to_owned(), path, file, position_offset })
    }

    /// After an error the file keeps an older position, which only delays confirmations.
    pub(crate) fn set_position(&self, position: Position) {
        let line = position_line(Some(position));
        let _ = self.file.write_all_at(line.as_bytes(), self.position_offset);
    }

    pub(crate) fn siblings(&self) -> Vec<Sibling> {
        let files = running(&self.path.with_file_name(""), &self.prefix).into_iter();
        let others = files.filter(|(run, _)| *run != self.run);
        others.filter_map(|(run, file)| self.read_sibling(&run, file)).collect()
    }

    /// What cannot be read, such as a line that is being rewritten, counts as no position.
    fn read_sibling(&self, run: &str, file: File) -> Option<Sibling> {
        let text = io::read_to_string(file).unwrap_or_default();
        let (header, line) = text.split_once('\n').unwrap_or_default();
        if serde_json::from_str(header).is_ok_and(|theirs| !self.header.is_same_edge(&theirs)) {
            return None;
        }
        let position = Position::from_checksummed(line.trim_end_matches(' '));
        Some(Sibling { run: run.to_owned(), position })
    }

    /// Tells the other processes that this one no longer serves.
    pub(crate) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The locked files whose names begin with `prefix`, each with the rest of its name. Deletes those
/// that are not locked.
fn running(folder: &Path, prefix: &str) -> Vec<(String, File)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(rest) = name.to_str().and_then(|name| name.strip_prefix(prefix)) else { continue };
        // A name with an extension is a file that is still being made.
        if rest.contains('.') {
            continue;
        }
        let Ok(file) = File::open(entry.path()) else { continue };
        if file.try_lock_shared().is_ok() {
            let _ = fs::remove_file(entry.path());
        } else {
            found.push((rest.to_owned(), file));
        }
    }
    found
}

fn position_line(position: Option<Position>) -> String {
    format!("{:POSITION_BYTES$}", position.map(Position::with_checksum).unwrap_or_default())
}

/// The position that this process and all its siblings have reached.
pub(crate) fn common_position(ours: Option<Position>, siblings: &[Sibling]) -> Option<Position> {
    siblings.iter().try_fold(ours?, |common, sibling| common.earlier(sibling.position?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VECTORS;

    fn at(sequence: u64) -> Position {
        Position { stream: 7, sequence, stored: sequence * 10 }
    }

    fn start(dir: &Path, run: &str, fleet: &str, edge: &str, server: &str) -> RunFile {
        let header =
            serde_json::json!({"version": 1, "fleet": fleet, "edge": edge, "servers": [server]});
        let header = serde_json::from_value(header).expect("a header");
        RunFile::create(dir, header, run, None).expect("a file")
    }

    #[test]
    fn only_a_running_process_of_the_same_edge_holds_a_confirmation_back() {
        let dir = tempfile::tempdir().expect("a folder");
        let dir = dir.path();
        let ours = start(dir, "ours", "default", "a", "nats:4222");
        let _others = [
            start(dir, "fleet", "staging", "a", "nats:4222"),
            start(dir, "edge", "default", "b", "nats:4222"),
            start(dir, "nats", "default", "a", "other:4222"),
        ];
        let common = || common_position(Some(at(10)), &ours.siblings());
        assert_eq!(common(), Some(at(10)));

        let sibling = start(dir, "sibling", "default", "a", "nats:4222");
        assert_eq!(common(), None);
        for (theirs, expected) in [
            (at(1000), Some(at(10))),
            (at(9), Some(at(9))),
            (Position { stream: 8, ..at(10) }, None),
        ] {
            sibling.set_position(theirs);
            assert_eq!(common(), expected);
        }

        drop(sibling);
        assert_eq!(common(), Some(at(10)));
        assert_eq!(fs::read_dir(dir.join(FOLDER)).expect("the folder").count(), 4);
    }

    #[test]
    fn a_file_of_version_1_is_read() {
        let dir = tempfile::tempdir().expect("a folder");
        let ours = start(dir.path(), "ours", "default", "edge-1:443", "nats-1:4222");
        let sample = File::open(format!("{VECTORS}/running")).expect("the vector");

        let sibling = ours.read_sibling("theirs", sample).expect("it is a sibling");

        assert_eq!(sibling.position.map(|position| position.sequence), Some(42));
    }
}

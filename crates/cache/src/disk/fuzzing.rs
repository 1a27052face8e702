//! What the targets in `fuzz/` check of the disk's formats. Each function panics at a fault.

use std::path::Path;

use bytes::Bytes;

use super::index::{Index, Row};
use super::object::{StoredHead, chunks_of};
use super::record::{Record, RecordLocation};
use super::state::State;
use crate::file_io::ReadMode;
use crate::purges::PurgeLog;
use crate::{Key, Purge, Scope};

/// A record and its head are written back as they were read, and no chunk lies outside its extent.
pub fn record(bytes: Vec<u8>) {
    let Some((stored, key)) = read(&bytes.into()) else { return };
    let head = stored.object.encode_head(&stored.head);
    let mut again = Vec::new();
    Record { object: 0, chunk: 0, key: key.as_bytes(), head: &head, data: b"" }
        .append_to(&mut again);
    let (again, _) = read(&again.into()).expect("we wrote it");
    assert_eq!(again.object.encode_head(&again.head), head);
    assert_eq!(again.head.headers.unpack(), stored.head.headers.unpack());

    let object = stored.object;
    let chunks = 0..chunks_of(object.whole.map_or(object.length, |whole| whole.bytes));
    for extent in object.covering(&chunks) {
        for chunk in extent.chunks().take(2).chain(extent.chunks().next_back()) {
            let location = extent.location_of(chunk, &key);
            assert!(
                location.offset >= extent.location.offset
                    && location.end() <= extent.location.end()
            );
        }
    }
}

fn read(bytes: &Bytes) -> Option<(StoredHead, Key)> {
    let record = Record::read(bytes)?;
    let mut again = Vec::new();
    record.append_to(&mut again);
    assert_eq!(again, *bytes);
    let location = RecordLocation { segment: 1, offset: 8, bytes: bytes.len() as u32 };
    Some((StoredHead::read(bytes, &record, location)?, Key::new(record.key.to_vec())))
}

/// Only a state of our version opens, and with the secret that it holds.
pub fn state(dir: &Path, bytes: &[u8]) {
    std::fs::write(dir.join("state"), bytes).expect("the folder is ours");
    if let Ok(state) = State::open(dir) {
        assert!(matches!(bytes[..], [b'F', b'S', b'C', b'A', 1 | 2, 0, 0, 0, ..]));
        assert_eq!(state.secret().map(u64::to_le_bytes), [&bytes[16..24], &bytes[32..40]]);
    }
}

/// An index whose rows are overwritten.
#[derive(Debug)]
pub struct Rows(Index);

impl Rows {
    /// Makes one in `dir`.
    pub fn open(dir: &Path) -> Rows {
        Rows(Index::open(dir, 8 << 20, 0).expect("the folder is ours"))
    }

    /// Reads `value` as each kind of row. A purge log that resumes from it numbers its purges
    /// higher.
    pub fn check(&self, value: &[u8]) {
        let Rows(index) = self;
        for row in [Row::Object, Row::Purge, Row::PurgeLog, Row::Writer] {
            index.store.put(row.key(0), value).expect("the folder is ours");
        }
        assert!(
            index.index_entries(0, ReadMode::Blocking).map_or(0, |all| all.len()) <= value.len()
        );
        let _ = (index.purge(0, ReadMode::Blocking), index.progress());
        if let Ok(history) = index.history() {
            let before = history.sequence;
            let purge_log = PurgeLog::default();
            purge_log.resume(history.next_run());
            assert!(purge_log.record(&[Scope::All], Purge::Hard, drop) > before);
        }
    }
}

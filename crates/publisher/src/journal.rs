//! Keeps a set's open tickets on disk, in a store whose keys `spec/ids.md` describes.
//!
//! A lost ticket is a row that a restarted publisher's scan can miss.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forestall_store::{Batch, Durability, Options, Store};

use crate::feed::{SavedTickets, TicketRecord};

const VERSION_KEY: &str = "version";
const VERSION: &[u8] = b"forestall-tickets-1";
const LEASE_KEY: &str = "lease_ms";
const ROWS_KEY: &str = "rows";
const TICKET_PREFIX: &[u8] = b"ticket/";

#[derive(Debug)]
pub(crate) struct Journal(Store);

impl Journal {
    /// Reads what was saved. The longer of its lease and `lease` is on disk when this returns.
    pub(crate) fn open(folder: &Path, lease: Duration) -> Result<(Journal, SavedTickets), String> {
        let options = Options::new().memtable_bytes(1 << 20).cache_bytes(1 << 20).filters(false);
        let journal = Journal(options.open(folder).map_err(|error| match error {
            forestall_store::Error::Locked { .. } => format!(
                "another publisher keeps its tickets in {}; give each its own `state_dir`",
                folder.display()
            ),
            error => format!("cannot keep tickets: {error}"),
        })?);
        let in_folder = |why| format!("the tickets in {}: {why}", folder.display());
        let saved = journal.read().map_err(in_folder)?;
        journal.save_lease(lease.max(saved.lease)).map_err(|error| in_folder(error.into()))?;
        Ok((journal, saved))
    }

    fn read(&self) -> Result<SavedTickets, Box<dyn std::error::Error>> {
        match self.0.get(VERSION_KEY)? {
            Some(version) if version == VERSION => {}
            None if self.0.scan().next().is_none() => return Ok(SavedTickets::default()),
            _ => return Err("their format is unknown; upgrade, or name another folder".into()),
        }
        let lease = self.0.get(LEASE_KEY)?.ok_or("the lease is missing")?;
        let lease = Duration::from_millis(str::from_utf8(&lease)?.parse()?);
        let mut saved = SavedTickets { lease, ..SavedTickets::default() };
        for pair in self.0.prefix(TICKET_PREFIX) {
            let (key, _) = pair?;
            let mut parts = key[TICKET_PREFIX.len()..].splitn(2, |&byte| byte == b'/');
            let (name, id) = parts.next().zip(parts.next()).ok_or("a ticket has no id")?;
            saved.tickets.entry(str::from_utf8(name)?.to_owned()).or_default().insert(id.into());
        }
        Ok(saved)
    }

    /// Tells the next run how long claims may outlive this one.
    pub(crate) fn save_lease(&self, lease: Duration) -> forestall_store::Result<()> {
        let mut batch = Batch::new();
        batch.put(VERSION_KEY, VERSION).put(LEASE_KEY, lease.as_millis().to_string());
        self.0.write_with(&batch, Durability::Synced)
    }

    /// About how many ids an earlier run found in this source, or 0.
    pub(crate) fn rows(&self, source: &str) -> u64 {
        let text = self.0.get(ROWS_KEY).ok().flatten().unwrap_or_default();
        let pair = str::from_utf8(&text).ok().and_then(|text| text.split_once(' '));
        pair.filter(|&(_, name)| name == source)
            .and_then(|(rows, _)| rows.parse().ok())
            .unwrap_or(0)
    }

    pub(crate) fn save_rows(&self, source: &str, rows: u64) -> forestall_store::Result<()> {
        self.0.put(ROWS_KEY, format!("{rows} {source}"))
    }

    /// Every ticket that `records` open is on the disk when this returns.
    pub(crate) fn write(&self, records: &[TicketRecord]) -> forestall_store::Result<()> {
        let mut batch = Batch::new();
        for TicketRecord { ticket, id, is_open } in records {
            let key = [TICKET_PREFIX, ticket.as_bytes(), b"/", id].concat();
            if *is_open {
                batch.put(key, "")
            } else {
                batch.delete(key)
            };
        }
        let opens_any = records.iter().any(|record| record.is_open);
        self.0.write_with(&batch, if opens_any { Durability::Synced } else { Durability::Written })
    }
}

/// The default folder for a set's tickets. It depends only on the set's name, so that they are
/// found again whatever else has changed.
pub(crate) fn default_folder(set: &str, port: u16) -> Result<PathBuf, String> {
    let state = forestall_setup::state_folder();
    let state = state.ok_or("this user has no home folder; name a `state_dir`")?;
    let folder = state.join("tickets").join(set);
    // The first layout had a folder for each port.
    let by_port = state.join(format!("ids/{port}")).join(set);
    match (by_port.exists(), folder.exists()) {
        (false, _) => Ok(folder),
        (true, true) => Ok(by_port),
        (true, false) => fs::create_dir_all(state.join("tickets"))
            .and_then(|()| fs::rename(&by_port, &folder))
            .map_err(|error| format!("cannot move {}: {error}", by_port.display()))
            .map(|()| folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn record(ticket: &str, id: &str, is_open: bool) -> TicketRecord {
        TicketRecord { ticket: ticket.to_owned(), id: id.into(), is_open }
    }

    fn fill(folder: &Path) {
        let (journal, saved) = Journal::open(folder, 5 * SECOND).unwrap();
        assert_eq!(saved, SavedTickets::default());
        let opened = [("a", "1"), ("a", "x/é"), ("b", "2")].map(|(t, id)| record(t, id, true));
        journal.write(&opened).unwrap();
        journal.write(&[record("b", "2", false)]).unwrap();
    }

    fn expected() -> SavedTickets {
        let ids = ["1", "x/é"].map(Vec::from).into();
        SavedTickets { tickets: [("a".to_owned(), ids)].into(), lease: 5 * SECOND }
    }

    #[test]
    fn open_tickets_and_the_longest_lease_outlast_restarts() {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path());
        for _ in 0..2 {
            assert_eq!(Journal::open(folder.path(), SECOND).unwrap().1, expected());
        }
    }

    #[test]
    fn the_first_format_still_opens() {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tickets-1");
        for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        assert_eq!(Journal::open(folder.path(), SECOND).unwrap().1, expected());
    }

    #[test]
    fn a_folder_that_is_in_use_or_holds_something_else_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder).unwrap();
        assert!(Journal::open(folder.path(), SECOND).unwrap_err().contains("another publisher"));
        store.put("fruit", "lime").unwrap();
        drop(store);
        assert!(Journal::open(folder.path(), SECOND).unwrap_err().contains("format is unknown"));
    }
}

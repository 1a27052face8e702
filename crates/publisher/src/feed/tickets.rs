//! Writes that were announced and may yet be committed. Every snapshot must hold their ids, since
//! no scan can be relied on to see them.
//!
//! Memory is bounded, but writes must not be refused. So on overflow ids are dropped, and a
//! wildcard ticket for **any** id replaces them until those writes are known to be over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use forestall_ids::protocol::clock::Time;

/// The wildcard id. It is not UTF-8, so no writer can announce it.
const ANY_ID: &[u8] = b"\xff";

/// What a publisher finds on its disk when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedTickets {
    /// The open tickets, with their ids.
    pub tickets: BTreeMap<String, BTreeSet<Vec<u8>>>,
    /// The longest lease that an earlier run may have given and that may still be live.
    pub lease: Duration,
}

/// A change to the open tickets, for the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TicketRecord {
    /// The ticket's name.
    pub ticket: String,
    /// One of its ids.
    pub id: Vec<u8>,
    /// Whether the pair is to be kept or removed.
    pub is_open: bool,
}

#[derive(Debug, Default)]
pub(super) struct TicketTable {
    open: BTreeMap<String, OpenTicket>,
    id_count: usize,
    /// How many of the open tickets are wildcards.
    wildcard_count: usize,
    unwritten: Vec<TicketRecord>,
    /// How many records there have been, and how many of them are written.
    recorded: u64,
    synced: u64,
    next_expiry: Time,
}

#[derive(Debug)]
pub(super) struct OpenTicket {
    /// Lower for older tickets.
    pub(super) order: u64,
    last_announced: Time,
    pub(super) ids: BTreeSet<Vec<u8>>,
}

impl TicketTable {
    pub(super) fn new(saved: SavedTickets, now: Time) -> TicketTable {
        let id_count = saved.tickets.values().map(BTreeSet::len).sum();
        let wildcard_count = saved.tickets.values().filter(|ids| ids.contains(ANY_ID)).count();
        let ticket = |ids| OpenTicket { order: 0, last_announced: now, ids };
        let open = saved.tickets.into_iter().map(|(name, ids)| (name, ticket(ids)));
        TicketTable { open: open.collect(), id_count, wildcard_count, ..TicketTable::default() }
    }

    /// A ticket that is open already gains the ids.
    pub(super) fn open(&mut self, name: &str, ids: &[impl AsRef<[u8]>], now: Time) {
        for id in ids.iter().map(AsRef::as_ref) {
            let new =
                OpenTicket { order: self.recorded + 1, last_announced: now, ids: BTreeSet::new() };
            let ticket = self.open.entry(name.to_owned()).or_insert(new);
            ticket.last_announced = now;
            if ticket.ids.insert(id.to_vec()) {
                self.unwritten.push(TicketRecord {
                    ticket: name.to_owned(),
                    id: id.into(),
                    is_open: true,
                });
                self.id_count += 1;
                self.wildcard_count += usize::from(id == ANY_ID);
                self.recorded += 1;
            }
        }
    }

    pub(super) fn close(&mut self, name: &str) {
        for id in self.open.remove(name).into_iter().flat_map(|ticket| ticket.ids) {
            self.wildcard_count -= usize::from(id == ANY_ID);
            self.unwritten.push(TicketRecord { ticket: name.to_owned(), id, is_open: false });
            self.id_count -= 1;
            self.recorded += 1;
        }
    }

    /// Closes the tickets that have had no announce for `ttl`. Only a live set may.
    pub(super) fn expire(&mut self, ttl: Duration, now: Time) {
        if now >= self.next_expiry {
            self.next_expiry = now + ttl / 100;
            self.close_where(|ticket| ticket.last_announced + ttl <= now);
        }
    }

    /// Closes the tickets that `is_over` selects, without a `done` from their writers.
    pub(super) fn close_where(&mut self, is_over: impl Fn(&OpenTicket) -> bool) {
        let over = self.open.iter().filter(|(_, ticket)| is_over(ticket));
        let over: Vec<_> = over.map(|(name, _)| name.clone()).collect();
        over.iter().for_each(|name| self.close(name));
    }

    /// Drops more than `count` ids, and opens one wildcard ticket in their place.
    ///
    /// If one ticket has that many ids, the wildcard takes its name, so that its writer's `done`
    /// ends the overflow. Otherwise the oldest tickets go, being the likeliest to have leaked, and
    /// the wildcard gets a new name.
    pub(super) fn overflow(&mut self, count: usize, epoch: &str, now: Time) {
        let mut names = Vec::new();
        let mut wildcard_name = format!("forgotten-{epoch}-{}", self.recorded);
        if let Some((name, _)) = self.open.iter().find(|(_, ticket)| ticket.ids.len() > count) {
            names.push(name.clone());
            wildcard_name.clone_from(name);
        } else {
            let mut freed = 0;
            for name in self.names() {
                names.push(name.to_owned());
                freed += self.open[name].ids.len();
                if freed > count {
                    break;
                }
            }
        }
        names.iter().for_each(|name| self.close(name));
        self.open(&wildcard_name, &[ANY_ID], now);
    }

    /// Whether a write may be open whose ids are not known.
    pub(super) fn has_overflowed(&self) -> bool {
        self.wildcard_count > 0
    }

    pub(super) fn ids(&self) -> Vec<Vec<u8>> {
        let all = self.open.values().flat_map(|ticket| &ticket.ids);
        all.filter(|&id| id != ANY_ID).cloned().collect()
    }

    pub(super) fn names(&self) -> Vec<&str> {
        let mut open: Vec<_> = self.open.iter().collect();
        open.sort_by_key(|(_, ticket)| ticket.order);
        open.into_iter().map(|(name, _)| name.as_str()).collect()
    }

    pub(super) fn id_count(&self) -> usize {
        self.id_count
    }

    pub(super) fn recorded(&self) -> u64 {
        self.recorded
    }

    pub(super) fn take_records(&mut self) -> (Vec<TicketRecord>, u64) {
        (std::mem::take(&mut self.unwritten), self.recorded)
    }

    pub(super) fn synced(&mut self, number: u64) {
        self.synced = number;
    }

    pub(super) fn is_synced(&self, number: u64) -> bool {
        self.synced >= number
    }
}

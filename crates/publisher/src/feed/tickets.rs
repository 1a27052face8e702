//! Writes that were announced and may yet be committed. Every snapshot must hold their ids, since
//! no scan can be relied on to see them.
//!
//! Memory has an end, and writes must not stop at it. So ids are forgotten when there are far too
//! many, and a ticket for **any** id stands in their place until those writes are known to be over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use forestall_ids::protocol::clock::Time;

/// Stands for every id. It is not UTF-8, so no writer can announce it.
const ANY_ID: &[u8] = b"\xff";

/// What a publisher finds on its disk when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    /// The open tickets, with their ids.
    pub tickets: BTreeMap<String, BTreeSet<Vec<u8>>>,
    /// The longest lease that an earlier run may have given and that may still be live.
    pub lease: Duration,
}

/// A change for the disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The ticket's name.
    pub ticket: String,
    /// One of its ids.
    pub id: Vec<u8>,
    /// Whether the pair is to be kept or removed.
    pub is_open: bool,
}

#[derive(Debug, Default)]
pub(super) struct Tickets {
    open: BTreeMap<String, Ticket>,
    id_count: usize,
    /// How many of them are for any id.
    blanket_count: usize,
    unwritten: Vec<Record>,
    /// How many records there have been, and how many of them are written.
    recorded: u64,
    synced: u64,
    next_expiry: Time,
}

#[derive(Debug)]
struct Ticket {
    /// Lower for older tickets.
    order: u64,
    last_announced: Time,
    ids: BTreeSet<Vec<u8>>,
}

impl Tickets {
    pub(super) fn new(saved: Saved, now: Time) -> Tickets {
        let id_count = saved.tickets.values().map(BTreeSet::len).sum();
        let blanket_count = saved.tickets.values().filter(|ids| ids.contains(ANY_ID)).count();
        let ticket = |ids| Ticket { order: 0, last_announced: now, ids };
        let open = saved.tickets.into_iter().map(|(name, ids)| (name, ticket(ids)));
        Tickets { open: open.collect(), id_count, blanket_count, ..Tickets::default() }
    }

    /// A ticket that is open already gains the ids.
    pub(super) fn open(&mut self, name: &str, ids: &[impl AsRef<[u8]>], now: Time) {
        for id in ids.iter().map(AsRef::as_ref) {
            let new =
                Ticket { order: self.recorded + 1, last_announced: now, ids: BTreeSet::new() };
            let ticket = self.open.entry(name.to_owned()).or_insert(new);
            ticket.last_announced = now;
            if ticket.ids.insert(id.to_vec()) {
                self.unwritten.push(Record {
                    ticket: name.to_owned(),
                    id: id.into(),
                    is_open: true,
                });
                self.id_count += 1;
                self.blanket_count += usize::from(id == ANY_ID);
                self.recorded += 1;
            }
        }
    }

    pub(super) fn close(&mut self, name: &str) {
        for id in self.open.remove(name).into_iter().flat_map(|ticket| ticket.ids) {
            self.blanket_count -= usize::from(id == ANY_ID);
            self.unwritten.push(Record { ticket: name.to_owned(), id, is_open: false });
            self.id_count -= 1;
            self.recorded += 1;
        }
    }

    /// Closes the tickets that have had no announce for `life`. Only a live set may.
    pub(super) fn expire(&mut self, life: Duration, now: Time) {
        if now >= self.next_expiry {
            self.next_expiry = now + life / 100;
            let over = self.open.iter().filter(|(_, ticket)| ticket.last_announced + life <= now);
            let over: Vec<_> = over.map(|(name, _)| name.clone()).collect();
            over.iter().for_each(|name| self.close(name));
        }
    }

    /// Closes the tickets that `is_over` picks by their order and ids. No rule allows this.
    pub(super) fn close_unasked(&mut self, is_over: impl Fn(u64, &BTreeSet<Vec<u8>>) -> bool) {
        let over = self.open.iter().filter(|(_, ticket)| is_over(ticket.order, &ticket.ids));
        let over: Vec<_> = over.map(|(name, _)| name.clone()).collect();
        over.iter().for_each(|name| self.close(name));
    }

    /// Forgets more than `count` ids, and opens one ticket for any id in their place.
    ///
    /// A ticket that has so many by itself keeps its name, so that its writer's `done` mends all.
    /// Otherwise the oldest go, being the likeliest to have leaked, and no name is used twice.
    pub(super) fn forget(&mut self, count: usize, epoch: &str, now: Time) {
        let (mut names, mut heir) = (Vec::new(), format!("forgotten-{epoch}-{}", self.recorded));
        if let Some((name, _)) = self.open.iter().find(|(_, ticket)| ticket.ids.len() > count) {
            names.push(name.clone());
            heir.clone_from(name);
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
        self.open(&heir, &[ANY_ID], now);
    }

    /// Whether a write may be open whose ids are not known.
    pub(super) fn has_forgotten(&self) -> bool {
        self.blanket_count > 0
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

    pub(super) fn take_records(&mut self) -> (Vec<Record>, u64) {
        (std::mem::take(&mut self.unwritten), self.recorded)
    }

    pub(super) fn synced(&mut self, number: u64) {
        self.synced = number;
    }

    pub(super) fn is_synced(&self, number: u64) -> bool {
        self.synced >= number
    }
}

//! A publisher's process: the real feed, driven as its threads drive it, with a disk that keeps
//! only what was synced.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use forestall_ids::Mode;
use forestall_ids::protocol::clock::Time;
use forestall_ids::protocol::wire::{Announce, Poll};
use forestall_publisher::feed::{
    Feed, OpenTransactions, PendingAnnounce, PendingSync, Rebuild, RebuildStart, SavedTickets,
    Terms, Wait,
};

use crate::database::{Change, Database};
use crate::reader::Reader;
use crate::world::{World, ms};
use crate::writer::Write;

#[derive(Default)]
pub(crate) struct Publisher {
    pub(crate) machine: usize,
    /// `None` while it is down.
    pub(crate) feed: Option<Feed>,
    pub(crate) stream: Option<Stream>,
    disk: SavedTickets,
    is_syncing: bool,
    /// Rises at each crash, and `round` at each crash or lost stream. Older timers do nothing.
    life: u64,
    round: u64,
    polls: Vec<HeldPoll>,
    announces: Vec<(usize, PendingAnnounce)>,
    syncs: Vec<(usize, PendingSync)>,
    /// The database's stamp before the newest snapshot's scan.
    published_stamp: Option<u64>,
    /// When the announces and syncs are next looked at.
    alarm: Time,
}

pub(crate) struct Stream {
    pub(crate) name: u64,
    pub(crate) changes: VecDeque<Change>,
    pub(crate) busy_until: Duration,
    shape: u64,
}

struct HeldPoll {
    reader: usize,
    poll: Poll,
    arrived: Time,
}

impl Publisher {
    pub(crate) fn add(world: &mut World) {
        let machine = world.add_machine();
        world.publishers.push(Publisher { machine, ..Publisher::default() });
        Publisher::start(world, world.publishers.len() - 1);
    }

    /// Not always with the lease that it had before.
    fn start(world: &mut World, index: usize) {
        let lease = world.terms.lease / if world.chance(0.3) { 2 } else { 1 };
        let terms = Terms { lease, ..world.terms.clone() };
        let entropy = [world.random.u64(..), world.random.u64(..)];
        let now = world.clock(world.publishers[index].machine);
        let this = &mut world.publishers[index];
        this.feed = Some(Feed::new(terms, this.disk.clone(), entropy, now));
        this.disk.lease = this.disk.lease.max(lease);
        Publisher::connect(world, index);
    }

    pub(crate) fn crash(world: &mut World, index: usize) {
        let this = &mut world.publishers[index];
        if this.feed.is_some() {
            let machine = this.machine;
            let disk = this.disk.clone();
            let life = this.life;
            let round = this.round;
            *this = Publisher {
                machine,
                disk,
                life: life + 1,
                round: round + 1,
                ..Publisher::default()
            };
            let down = world.delay(0.5, ms(2500));
            world.plan(Some(machine), down, move |world| Publisher::start(world, index));
        }
    }

    /// Uses the feed, if the publisher is up, and then serves whoever was waiting.
    pub(crate) fn change<T>(
        world: &mut World,
        index: usize,
        change: impl FnOnce(&mut Feed, Time) -> T,
    ) -> Option<T> {
        let now = world.clock(world.publishers[index].machine);
        let result = change(world.publishers[index].feed.as_mut()?, now);
        Publisher::write_tickets(world, index);
        Publisher::serve(world, index);
        Some(result)
    }

    /// Goes on with the scans or the heartbeats later, unless a fault has ended them.
    fn later(
        world: &mut World,
        index: usize,
        delay: Duration,
        action: impl FnOnce(&mut World) + 'static,
    ) {
        let Publisher { machine, round, .. } = world.publishers[index];
        world.timer(machine, delay, move |world| {
            if world.publishers[index].round == round {
                action(world);
            }
        });
    }

    fn connect(world: &mut World, index: usize) {
        if world.terms.mode == Mode::Follow {
            let name = world.publishers[index].round;
            let shape = world.database.shape;
            let stream = Stream { name, changes: VecDeque::new(), busy_until: ms(0), shape };
            world.publishers[index].stream = Some(stream);
            Publisher::start_epoch(world, index);
            Publisher::heartbeat(world, index);
        }
        if world.terms.is_watched {
            Publisher::check_source(world, index);
        }
        Publisher::rebuild(world, index);
    }

    fn start_epoch(world: &mut World, index: usize) {
        let entropy = [world.random.u64(..), world.random.u64(..)];
        Publisher::change(world, index, |feed, now| feed.start_epoch(entropy, now));
    }

    pub(crate) fn lose_stream(world: &mut World, index: usize) {
        if world.publishers[index].stream.take().is_some() {
            world.publishers[index].round += 1;
            Publisher::start_epoch(world, index);
            let away = world.delay(0.7, ms(2000));
            Publisher::later(world, index, away, move |world| Publisher::connect(world, index));
        }
    }

    fn heartbeat(world: &mut World, index: usize) {
        let this = &world.publishers[index];
        if this.stream.as_ref().is_some_and(|stream| stream.shape != world.database.shape) {
            return Publisher::lose_stream(world, index);
        }
        if let Some(sent) = Publisher::change(world, index, Feed::send_heartbeat) {
            Database::stream(world, index, Change::Heartbeat(sent));
        }
        Publisher::later(world, index, ms(200), move |world| Publisher::heartbeat(world, index));
    }

    fn check_source(world: &mut World, index: usize) {
        let is_unchanged = world.publishers[index].published_stamp == Some(world.database.stamp);
        Publisher::change(world, index, |feed, now| feed.record_source_check(is_unchanged, now));
        Publisher::later(world, index, ms(200), move |world| Publisher::check_source(world, index));
    }

    pub(crate) fn read_stream(world: &mut World, index: usize, name: u64) {
        let stream = world.publishers[index].stream.as_mut().filter(|stream| stream.name == name);
        if let Some(change) = stream.and_then(|stream| stream.changes.pop_front()) {
            Publisher::change(world, index, |feed, now| match change {
                Change::Insert(id) => feed.add(&[id]),
                Change::Heartbeat(sent) => feed.receive_heartbeat(sent.as_bytes(), now),
            });
        }
    }

    /// A count that is far off makes a filter of another size, which readers must download.
    fn rebuild(world: &mut World, index: usize) {
        let expected = if world.chance(0.2) { 3000 } else { world.database.rows.len() as u64 };
        let Some(note) =
            Publisher::change(world, index, |feed, now| feed.begin_rebuild(expected, now))
        else {
            return;
        };
        Publisher::scan(
            world,
            index,
            note,
            OpenTransactions::new(world.database.committing.clone()),
        );
    }

    fn scan(
        world: &mut World,
        index: usize,
        note: RebuildStart,
        mut open: OpenTransactions<usize>,
    ) {
        if open.awaited().is_some() {
            return Publisher::later(world, index, ms(100), move |world| {
                open.update(&world.database.committing);
                Publisher::scan(world, index, note, open);
            });
        }
        let seen = world.database.rows.clone();
        let time = world.delay(0.5, ms(3000));
        let stamp = world.database.stamp;
        Publisher::later(world, index, time, move |world| {
            Publisher::publish(world, index, &note, seen, stamp)
        });
    }

    fn publish(
        world: &mut World,
        index: usize,
        note: &RebuildStart,
        mut seen: BTreeSet<String>,
        stamp: u64,
    ) {
        let scan = if world.chance(0.08) { Err(()) } else { Ok(()) };
        seen.retain(|_| scan.is_ok() || world.random.bool());
        let mut rebuild = Rebuild::new(note).expect("a small filter");
        seen.iter().for_each(|id| rebuild.add(id.as_bytes()));
        let is_published = Publisher::change(world, index, |feed, now| {
            let built = rebuild.finish(scan).map_err(|()| feed.scan_failed());
            built.is_ok_and(|built| feed.publish(note, built, now))
        });
        if is_published == Some(true) {
            world.publishers[index].published_stamp = Some(stamp);
        }
        Publisher::later(world, index, world.terms.every, move |world| {
            Publisher::rebuild(world, index)
        });
    }

    fn write_tickets(world: &mut World, index: usize) {
        let this = &mut world.publishers[index];
        if this.is_syncing {
            return;
        }
        let Some(feed) = this.feed.as_mut() else { return };
        let (records, number) = feed.take_records();
        let life = this.life;
        let machine = this.machine;
        if records.is_empty() {
            return;
        }
        this.is_syncing = true;
        let time = world.delay(0.3, ms(2500));
        world.timer(machine, time, move |world| {
            let this = &mut world.publishers[index];
            if this.life != life {
                return;
            }
            for record in records {
                let ids = this.disk.tickets.entry(record.ticket).or_default();
                let _ = if record.is_open { ids.insert(record.id) } else { ids.remove(&record.id) };
            }
            this.disk.tickets.retain(|_, ids| !ids.is_empty());
            this.is_syncing = false;
            Publisher::change(world, index, |feed, _| feed.synced(number));
        });
    }

    pub(crate) fn poll(world: &mut World, index: usize, reader: usize, query: &str) {
        let poll = Poll::from_query(query).expect("requests are not damaged");
        let machine = world.publishers[index].machine;
        let wait = ms(poll.wait_ms);
        let arrived = world.clock(machine);
        let this = &mut world.publishers[index];
        let Some(feed) = &mut this.feed else { return Reader::refuse(world, reader, poll.nonce) };
        feed.acknowledge(&poll);
        this.polls.push(HeldPoll { reader, poll, arrived });
        Publisher::serve(world, index);
        world.timer(machine, wait, move |world| Publisher::serve(world, index));
    }

    pub(crate) fn announce(world: &mut World, index: usize, write: usize, announce: &Announce) {
        let Some(Ok(pending)) =
            Publisher::change(world, index, |feed, now| feed.announce(announce, now))
        else {
            return;
        };
        world.publishers[index].announces.push((write, pending));
        Publisher::serve(world, index);
    }

    pub(crate) fn begin_sync(world: &mut World, index: usize, write: usize) {
        if let Some(Some(sync)) = Publisher::change(world, index, |feed, now| feed.begin_sync(now))
        {
            world.publishers[index].syncs.push((write, sync));
            Publisher::serve(world, index);
        }
    }

    /// Answers the polls, the announces and the syncs whose time has come.
    fn serve(world: &mut World, index: usize) {
        let machine = world.publishers[index].machine;
        let now = world.clock(machine);
        let Publisher { feed: Some(feed), polls, announces, syncs, .. } =
            &mut world.publishers[index]
        else {
            return;
        };
        let is_due = |held: &mut HeldPoll| {
            feed.has_update(&held.poll) || now >= held.arrived + ms(held.poll.wait_ms)
        };
        let due: Vec<_> = polls.extract_if(.., is_due).collect();
        let reply =
            |held: &HeldPoll| (held.reader, feed.reply(&held.poll, held.arrived, now).to_bytes());
        let replies: Vec<_> = due.iter().map(reply).collect();
        let over = announces.extract_if(.., |(_, pending)| feed.wait(pending, now) == Wait::Done);
        let over: Vec<_> = over.map(|(write, _)| write).collect();
        let waits = announces.iter().filter_map(|(_, pending)| match feed.wait(pending, now) {
            Wait::Until(until) => Some(until),
            _ => None,
        });
        let mut next = waits.min();
        let mut synced = Vec::new();
        syncs.retain_mut(|(write, sync)| {
            let Wait::Until(until) = feed.advance_sync(sync, now) else {
                synced.push(*write);
                return false;
            };
            next = Some(next.map_or(until, |next| next.min(until)));
            true
        });
        if let Some(until) = next
            && std::mem::replace(&mut world.publishers[index].alarm, until) != until
        {
            world.timer(machine, until - now, move |world| Publisher::serve(world, index));
        }
        for (reader, bytes) in replies {
            let bytes = Rc::new(world.damage(bytes));
            let to = world.readers[reader].machine;
            world
                .send(Some(machine), Some(to), move |world| Reader::receive(world, reader, &bytes));
        }
        for write in over {
            Write::announced(world, write, index);
        }
        for write in synced {
            Write::synced(world, write, index);
        }
    }
}

//! Writers: they announce before, after or not at all, or sync, take their time, and sometimes roll back.

use forestall_ids::Mode;
use forestall_ids::protocol::round::Round;
use forestall_ids::protocol::wire::{Announce, VERSION};
use forestall_publisher::feed::Feed;

use crate::database::Database;
use crate::publisher::Publisher;
use crate::world::{World, ms};

/// Few enough that ids are deleted and made again.
const IDS: u32 = 30;
const TRIES: u32 = 2;
const ANNOUNCE_TIMEOUT_MS: u64 = 3500;

pub(crate) struct Write {
    pub(crate) id: String,
    pub(crate) state: State,
    has_ticket: bool,
    round: Round,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Announcing,
    Open,
    Committed,
    RolledBack,
    Deleted,
}

impl Write {
    pub(crate) fn add(world: &mut World, id: String) -> usize {
        let round = Round::default();
        world.writes.push(Write { id, state: State::Announcing, has_ticket: false, round });
        world.writes.len() - 1
    }

    fn ticket(write: usize) -> String {
        format!("t{write}")
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.state, State::RolledBack | State::Deleted)
    }

    /// A row that has the id already is deleted, now or while the write is open.
    pub(crate) fn start(world: &mut World) {
        let id = world.random.u32(..IDS).to_string();
        if world.database.has(&id) {
            let delay = world.delay(0.7, ms(4000));
            let id = id.clone();
            world.plan(None, delay, move |world| Database::delete(world, &id));
        }
        let write = Write::add(world, id);
        if world.terms.mode == Mode::Strict || world.random.u8(..3) == 0 {
            world.writes[write].has_ticket = true;
            world.writes[write].round = Round::new(world.publishers.len());
            Write::announce(world, write, TRIES);
        } else {
            Write::open(world, write);
        }
    }

    fn announce(world: &mut World, write: usize, tries: u32) {
        if world.writes[write].state != State::Announcing {
            return;
        }
        if tries == 0 && world.terms.mode == Mode::Strict {
            return Write::roll_back(world, write);
        }
        if tries == 0 {
            return Write::open(world, write);
        }
        for publisher in world.writes[write].round.awaited() {
            Write::send(world, write, publisher, false);
        }
        world.plan(None, ms(ANNOUNCE_TIMEOUT_MS), move |world| {
            Write::announce(world, write, tries - 1)
        });
    }

    fn send(world: &mut World, write: usize, publisher: usize, committed: bool) {
        let ids = vec![world.writes[write].id.clone()];
        let announce = Announce { v: VERSION, ticket: Write::ticket(write), ids, committed };
        let to = Some(world.publishers[publisher].machine);
        world.send(None, to, move |world| Publisher::announce(world, publisher, write, &announce));
    }

    /// A publisher has let the announce return. Its promise holds even if the answer is lost.
    pub(crate) fn announced(world: &mut World, write: usize, publisher: usize) {
        if !world.writes[write].is_gone() {
            world.promise(write, Some(publisher), ms(0), true, "its announce has returned");
        }
        world.send(Some(world.publishers[publisher].machine), None, move |world| {
            let this = &mut world.writes[write];
            this.round.receive(publisher);
            if this.round.is_complete() && this.state == State::Announcing {
                Write::open(world, write);
            }
        });
    }

    pub(crate) fn synced(world: &mut World, write: usize, publisher: usize) {
        if !world.writes[write].is_gone() {
            world.promise(write, Some(publisher), ms(0), true, "a sync after it has returned");
        }
    }

    fn open(world: &mut World, write: usize) {
        world.writes[write].state = State::Open;
        let time = world.delay(0.35, ms(8000));
        world.plan(None, time, move |world| match world.random.u8(..8) {
            0 => Write::roll_back(world, write),
            _ => Database::commit(world, write),
        });
    }

    pub(crate) fn committed(world: &mut World, write: usize) {
        if world.writes[write].has_ticket {
            Write::done(world, write);
        } else if world.random.bool() {
            (0..world.publishers.len())
                .for_each(|publisher| Write::send(world, write, publisher, true));
        } else {
            for publisher in 0..world.publishers.len() {
                let to = Some(world.publishers[publisher].machine);
                world.send(None, to, move |world| Publisher::begin_sync(world, publisher, write));
            }
        }
    }

    fn roll_back(world: &mut World, write: usize) {
        world.writes[write].state = State::RolledBack;
        world.release();
        Write::done(world, write);
    }

    /// It is sent again, since the first may be lost.
    fn done(world: &mut World, write: usize) {
        for (publisher, delay) in (0..world.publishers.len()).flat_map(|p| [(p, 0), (p, 3000)]) {
            let to = Some(world.publishers[publisher].machine);
            let close = move |world: &mut World| {
                Publisher::change(world, publisher, |feed, _| feed.done(&Write::ticket(write)));
            };
            world.plan(None, ms(delay), move |world| world.send(None, to, close));
        }
    }

    fn is_over(&self) -> bool {
        !matches!(self.state, State::Announcing | State::Open)
    }

    /// As an operator would: list the tickets, wait until the writes that had begun have ended, and
    /// close them. That includes those that stand for forgotten ones.
    pub(crate) fn operate(world: &mut World) {
        let list = |publisher: &Publisher| {
            let open = publisher.feed.iter().flat_map(Feed::open_tickets);
            open.map(str::to_owned).collect()
        };
        let lists = world.publishers.iter().map(list).collect();
        Write::close_listed(world, lists, world.writes.len());
    }

    fn close_listed(world: &mut World, lists: Vec<Vec<String>>, begun: usize) {
        if !world.writes[..begun].iter().all(Write::is_over) {
            return world
                .plan(None, ms(100), move |world| Write::close_listed(world, lists, begun));
        }
        for (publisher, tickets) in lists.into_iter().enumerate() {
            Publisher::change(world, publisher, |feed, _| {
                tickets.iter().for_each(|ticket| feed.done(ticket));
            });
        }
        world.plan(None, ms(300), Write::operate);
    }
}

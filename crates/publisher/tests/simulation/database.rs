//! The database: its rows, the commits that are not yet visible, and a change stream to each
//! publisher.

use std::collections::BTreeSet;

use forestall_ids::Mode;

use crate::publisher::Publisher;
use crate::world::{World, ms};
use crate::writer::{State, Write};

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) rows: BTreeSet<String>,
    /// The writes that are in the stream but hidden from scans, as if they awaited a standby.
    pub(crate) committing: Vec<usize>,
    /// Rises when rows come in that are not streamed.
    pub(crate) shape: u64,
    /// Rises when the rows change.
    pub(crate) stamp: u64,
}

/// What a stream carries.
pub(crate) enum Change {
    Insert(String),
    Heartbeat(String),
}

impl Database {
    pub(crate) fn has(&self, id: &str) -> bool {
        self.rows.contains(id)
    }

    /// Streams the row at once, and shows it a little later.
    pub(crate) fn commit(world: &mut World, write: usize) {
        for publisher in 0..world.publishers.len() {
            Database::stream(world, publisher, Change::Insert(world.writes[write].id.clone()));
        }
        let hidden = world.delay(0.15, ms(3000));
        world.database.committing.push(write);
        world.plan(None, hidden, move |world| {
            world.database.committing.retain(|&other| other != write);
            Database::show(world, write);
            Write::committed(world, write);
        });
    }

    fn show(world: &mut World, write: usize) {
        world.database.rows.insert(world.writes[write].id.clone());
        world.database.stamp += 1;
        world.writes[write].state = State::Committed;
        match world.terms.mode {
            Mode::Strict => world.promise(write, None, ms(0), true, "it is committed"),
            _ => {
                let bound = world.terms.staleness_bound();
                world.promise(write, None, bound, false, "it is older than the staleness bound");
            }
        }
    }

    pub(crate) fn delete(world: &mut World, id: &str) {
        world.database.rows.remove(id);
        world.database.stamp += 1;
        for write in world.writes.iter_mut().filter(|w| w.id == id && w.state == State::Committed) {
            write.state = State::Deleted;
        }
        world.release();
    }

    /// A row appears that nobody announced or streamed. In strict mode that would break the rules.
    pub(crate) fn attach_partition(world: &mut World) {
        if world.terms.mode != Mode::Strict {
            world.database.shape += 1;
            let write = Write::add(world, (5000 + world.database.shape).to_string());
            Database::show(world, write);
        }
    }

    /// A stream keeps its order, however late it is.
    pub(crate) fn stream(world: &mut World, index: usize, change: Change) {
        let now = world.now;
        let delay = world.delay(0.02, ms(1500));
        let publisher = &mut world.publishers[index];
        let Some(stream) = &mut publisher.stream else { return };
        stream.busy_until = stream.busy_until.max(now + delay);
        stream.changes.push_back(change);
        let delay = stream.busy_until - now;
        let machine = publisher.machine;
        let name = stream.name;
        world.plan(Some(machine), delay, move |world| Publisher::read_stream(world, index, name));
    }

    pub(crate) fn stall_stream(world: &mut World, index: usize) {
        let until = world.now + ms(world.random.u64(..6000));
        if let Some(stream) = &mut world.publishers[index].stream {
            stream.busy_until = stream.busy_until.max(until);
        }
    }
}

//! A reader's process: the real follower, driven as its thread drives it.

use std::sync::Arc;

use forestall_ids::protocol::claim::Current;
use forestall_ids::protocol::follower::{Follower, open_snapshot};

use crate::publisher::Publisher;
use crate::world::{World, ms};

const POLL_TIMEOUT_MS: u64 = 1500;

pub(crate) struct Reader {
    pub(crate) machine: usize,
    pub(crate) publisher: usize,
    pub(crate) is_registered: bool,
    pub(crate) current: Arc<Current>,
    follower: Follower,
    /// Of the poll that is in progress.
    nonce: Option<String>,
    downloading: Option<String>,
}

impl Reader {
    pub(crate) fn add(world: &mut World) {
        let machine = world.add_machine();
        let index = world.readers.len();
        let publisher = index % world.publishers.len();
        let is_registered = world.random.u8(..4) > 0;
        let reader = Reader::new(world, machine, publisher, is_registered);
        world.readers.push(reader);
        Reader::poll(world, index);
    }

    fn new(world: &mut World, machine: usize, publisher: usize, is_registered: bool) -> Reader {
        let current = Arc::<Current>::default();
        let name = if is_registered { Some(format!("{:x}", world.random.u64(..))) } else { None };
        let follower = Follower::new(name, Arc::clone(&current));
        Reader {
            machine,
            publisher,
            is_registered,
            current,
            follower,
            nonce: None,
            downloading: None,
        }
    }

    pub(crate) fn restart(world: &mut World) {
        let index = world.random.usize(..world.readers.len());
        let Reader { machine, publisher, is_registered, .. } = world.readers[index];
        world.readers[index] = Reader::new(world, machine, publisher, is_registered);
        Reader::poll(world, index);
    }

    fn poll(world: &mut World, index: usize) {
        let Reader { machine, publisher, .. } = world.readers[index];
        let nonce = format!("{:x}", world.random.u64(..));
        let now = world.clock(machine);
        let poll = world.readers[index].follower.poll(nonce.clone(), now);
        world.readers[index].nonce = poll.as_ref().map(|poll| poll.nonce.clone());
        world.check(index);
        let Some(poll) = poll else { return };
        let query = poll.to_query();
        let to = world.publishers[publisher].machine;
        world.send(Some(machine), Some(to), move |world| {
            Publisher::poll(world, publisher, index, &query)
        });
        let timeout = ms(poll.wait_ms + POLL_TIMEOUT_MS);
        world.timer(machine, timeout, move |world| Reader::give_up(world, index, &nonce));
    }

    /// Nothing listens at the publisher's port.
    pub(crate) fn refuse(world: &mut World, index: usize, nonce: String) {
        let machine = world.readers[index].machine;
        world.timer(machine, ms(200), move |world| Reader::give_up(world, index, &nonce));
    }

    fn give_up(world: &mut World, index: usize, nonce: &str) {
        if world.readers[index].nonce.as_deref() == Some(nonce) {
            Reader::poll(world, index);
        }
    }

    /// Replies to earlier polls come here too, as they would through a cache.
    pub(crate) fn receive(world: &mut World, index: usize, body: &[u8]) {
        let now = world.clock(world.readers[index].machine);
        let is_taken = world.readers[index].follower.receive(body, now).is_ok();
        world.check(index);
        if is_taken {
            Reader::download(world, index);
            Reader::poll(world, index);
        }
    }

    fn download(world: &mut World, index: usize) {
        let this = &mut world.readers[index];
        let wanted = this.follower.download().map(str::to_owned);
        let is_new = std::mem::replace(&mut this.downloading, wanted.clone()) != wanted;
        if !is_new {
            return;
        }
        let Some(hash) = wanted else { return };
        let machine = this.machine;
        let feed = &world.publishers[this.publisher].feed;
        let file =
            feed.as_ref().and_then(|feed| feed.snapshot(&hash)).filter(|_| !world.chance(0.05));
        let file = file.map(|file| world.damage(file.into()));
        let time = world.delay(0.4, ms(5000)) + ms(20);
        world.timer(machine, time, move |world| {
            let this = &mut world.readers[index];
            this.follower.downloaded(&hash, file.and_then(|file| open_snapshot(&hash, file).ok()));
            this.downloading = this.follower.download().map(str::to_owned);
            if this.nonce.is_none() {
                Reader::poll(world, index);
            }
        });
    }
}

//! Power cuts and failing calls, on a disk that loses and tears what was not synced.
//!
//! After either, the store must hold exactly what it held after some write, and that write must be
//! no earlier than the last durable one. So nothing durable is lost, no deleted key returns, and no
//! batch is split.

use fastrand::Rng;
use forestall_store::disk::SimulatedDisk;
use forestall_store::{Batch, Durability, Options, Store};

use crate::support::{Contents, DIR, contents, key, seeded, text, tiny};

#[test]
fn the_disk_dying_at_every_call_in_turn_loses_nothing_durable() {
    for mut rng in seeded(1) {
        let (seed, calls) = busy_session(&mut rng);
        for call in 0..calls {
            let mut session = Session::new(seed);
            session.disk.fail_calls(call..u64::MAX);
            while session.steps < STEPS && session.step() {}
            (0..2).for_each(|_| drop(session.cut_power(&mut rng)));
        }
    }
}

#[test]
fn every_call_failing_once_in_turn_loses_nothing_and_the_store_carries_on() {
    for mut rng in seeded(1) {
        let (seed, calls) = busy_session(&mut rng);
        for call in 0..calls {
            let mut session = Session::new(seed);
            session.disk.fail_calls(call..call + 1);
            while session.disk.calls() <= call && session.steps < STEPS {
                session.step();
            }
            session.disk.fail_calls(0..0);
            for _ in 0..3 {
                session.cut_power(&mut rng);
                session.step();
                session.step();
            }
            assert!(session.write(Durability::Synced), "writes did not resume after call {call}");
            session.cut_power(&mut rng);
        }
    }
}

#[test]
fn power_cuts_in_background_work_and_in_recovery_lose_nothing_durable() {
    for mut rng in seeded(4) {
        let mut session = Session::new(rng.u64(..));
        session.waits_for_compaction = false;
        for _ in 0..60 {
            let within = rng.choice([30, 900]).unwrap();
            let start = session.disk.calls() + rng.u64(..within);
            let length = rng.choice([1, 3, 40, 1 << 40]).unwrap();
            session.disk.fail_calls(start..start + length);
            (0..rng.usize(1..60)).for_each(|_| _ = session.step());
            let (disk, state) = session.cut_power(&mut rng);
            session.store = None;
            session.disk = disk;
            session.possible = vec![state];
        }
    }
}

#[test]
fn a_sync_that_failed_is_never_taken_for_one_that_worked() {
    for mut rng in seeded(20) {
        let disk = SimulatedDisk::new();
        let options = tiny(&disk).auto_compaction(false);
        let store = options.open(DIR).unwrap();
        store.put("first", "").and_then(|()| store.sync()).unwrap();
        store.put("acknowledged", "kept").unwrap();
        disk.fail_calls(disk.calls()..disk.calls() + 1);
        let error = store.sync().unwrap_err();
        assert_eq!(error.to_string(), "store/00000001.wal: cannot sync: simulated failure");

        store.sync().unwrap();
        let store = tiny(&disk.after_power_cut(rng.u64(..))).open(DIR).unwrap();
        assert_eq!(text(&store, "acknowledged").unwrap(), "kept");
    }
}

const STEPS: usize = 40;

/// The seed of a session that gives the disk plenty to do, and its calls when none fails.
fn busy_session(rng: &mut Rng) -> (u64, u64) {
    let mut sessions = (0..20).map(|_| {
        let seed = rng.u64(..);
        let mut session = Session::new(seed);
        (0..STEPS).for_each(|_| assert!(session.step()));
        (seed, session.disk.calls())
    });
    sessions.find(|&(_, calls)| calls > 300).unwrap()
}

/// A program that uses a store, and knows what a crash may leave of it.
struct Session {
    rng: Rng,
    disk: SimulatedDisk,
    store: Option<Store>,
    /// Every state that the store may be found in after a crash.
    possible: Vec<Contents>,
    /// The state that readers see.
    now: Contents,
    steps: usize,
    /// Makes the order of the disk's calls repeatable.
    waits_for_compaction: bool,
}

impl Session {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            disk: SimulatedDisk::new(),
            store: None,
            possible: vec![Contents::new()],
            now: Contents::new(),
            steps: 0,
            waits_for_compaction: true,
        }
    }

    fn options(disk: &SimulatedDisk) -> Options {
        tiny(disk).block_bytes(256).table_bytes(1024).runs_max(6)
    }

    /// Does one random thing, and says whether it worked.
    fn step(&mut self) -> bool {
        self.steps += 1;
        let choice = self.rng.u8(..40);
        let Some(store) = &self.store else { return self.open() };
        let worked = match choice {
            0..10 => self.write(Durability::Buffered),
            10..28 => self.write(Durability::Written),
            28..35 => self.write(Durability::Synced),
            35 => self.made_durable(store.sync().is_ok()),
            36 => self.made_durable(store.flush().is_ok()),
            37 => self.made_durable(store.compact().is_ok()),
            _ => {
                let closed = self.store.take().unwrap().close();
                self.made_durable(closed.is_ok())
            }
        };
        let waiting = self.store.as_ref().filter(|_| self.waits_for_compaction);
        waiting.is_none_or(|store| store.wait_for_compaction().is_ok()) && worked
    }

    fn open(&mut self) -> bool {
        let Ok(store) = Self::options(&self.disk).open(DIR) else { return false };
        let Ok(now) = store.scan().collect() else { return false };
        assert!(self.possible.contains(&now), "a reopening changed the store");
        self.store = Some(store);
        self.now = now;
        self.made_durable(true)
    }

    fn write(&mut self, durability: Durability) -> bool {
        if self.store.is_none() && !self.open() {
            return false;
        }
        // Each batch has a mark of its own, which shows whether a failed one took effect.
        let mark = self.rng.u64(..).to_string();
        let mut batch = Batch::new();
        let mut next = self.now.clone();
        batch.put("mark", &mark);
        next.insert("mark".into(), mark.clone().into());
        for _ in 0..self.rng.usize(1..4) {
            let key = key(self.rng.u32(..24)).into_bytes();
            if self.rng.u8(..3) == 0 {
                batch.delete(&key);
                next.remove(&key);
            } else {
                let value = vec![self.rng.u8(1..); self.rng.usize(..200)];
                batch.put(&key, &value);
                next.insert(key, value);
            }
        }
        let store = self.store.as_ref().unwrap();
        let worked = store.write_with(&batch, durability).is_ok();
        if worked || store.get("mark").is_ok_and(|found| found == Some(mark.into())) {
            self.now = next.clone();
        }
        self.possible.push(next);
        self.made_durable(worked && durability == Durability::Synced);
        worked
    }

    fn made_durable(&mut self, worked: bool) -> bool {
        if worked {
            self.possible = vec![self.now.clone()];
        }
        worked
    }

    /// Checks what a power cut would leave now. Returns that disk, not yet recovered, and its state.
    fn cut_power(&self, rng: &mut Rng) -> (SimulatedDisk, Contents) {
        let disk = self.disk.after_power_cut(rng.u64(..));
        let copy = disk.after_power_cut(0);
        let store = Self::options(&copy).auto_compaction(false).open(DIR).unwrap();
        let state = contents(&store);
        assert!(self.possible.contains(&state), "after {} calls: {state:?}", self.disk.calls());
        for key in (0..24).map(key) {
            assert_eq!(store.get(&key).unwrap().as_ref(), state.get(key.as_bytes()));
        }
        assert_eq!(store.disk_bytes(), copy.used_bytes());
        (disk, state)
    }
}

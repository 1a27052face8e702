//! True time, the network, the faults, and the promises that every lookup is held to.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use forestall_filter::KeyType;
use forestall_ids::protocol::clock::Time;
use forestall_ids::{Answer, Mode};
use forestall_publisher::feed::{Limits, Terms};

use crate::database::Database;
use crate::publisher::Publisher;
use crate::reader::Reader;
use crate::writer::Write;

/// Faults and writes stop here, and by the end everything must have healed.
const CALM: Duration = Duration::from_secs(25);
const END: Duration = Duration::from_secs(45);
/// Clocks' rates differ from the true one by less than half a percent, so from each other by under 1%.
const DRIFT: f64 = 0.0049;

type Action = Box<dyn FnOnce(&mut World)>;

pub(crate) struct World {
    pub(crate) random: Rng,
    /// The true time, which no machine knows.
    pub(crate) now: Duration,
    pub(crate) terms: Terms,
    pub(crate) database: Database,
    pub(crate) publishers: Vec<Publisher>,
    pub(crate) readers: Vec<Reader>,
    pub(crate) writes: Vec<Write>,
    machines: Vec<Machine>,
    /// By time, and then by the order in which they were planned.
    plans: BTreeMap<(Duration, u64), (Option<usize>, Action)>,
    planned: u64,
    /// The chance of each kind of trouble for a message.
    trouble: f64,
    promises: Vec<Promise>,
    failure: Option<String>,
    pub(crate) checks: u64,
    pub(crate) checks_under_claim: u64,
}

struct Machine {
    offset: Duration,
    rate: f64,
    paused_until: Duration,
    cut_off_until: Duration,
}

/// A reader must not call this write's id absent, from a time on, until the row is gone.
struct Promise {
    write: usize,
    reader: usize,
    from: Duration,
    because: &'static str,
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    /// Runs one seed to its end, or to the first wrong "absent".
    pub(crate) fn run(seed: u64) -> Result<World, String> {
        let mut world = World::new(Rng::with_seed(seed));
        for _ in 0..world.random.usize(1..=2) {
            Publisher::add(&mut world);
        }
        for _ in 0..3 {
            Reader::add(&mut world);
        }
        world.write_now_and_then();
        world.fail_now_and_then();
        Write::operate(&mut world);
        while let Some(((at, _), (machine, action))) = world.plans.pop_first()
            && at < END
        {
            world.now = at;
            match machine.map(|machine| world.machines[machine].paused_until) {
                Some(until) if until > at => world.plan(machine, until - at, action),
                _ => action(&mut world),
            }
            if let Some(why) = world.failure.take() {
                return Err(why);
            }
        }
        Ok(world)
    }

    fn new(mut random: Rng) -> World {
        let mode = random.choice([Mode::Scan, Mode::Follow, Mode::Strict]).expect("three modes");
        let terms = Terms {
            mode,
            is_watched: mode == Mode::Scan && random.bool(),
            every: ms(random.u64(200..1500)),
            lease: ms(random.u64(600..3000)),
            staleness: Some(ms(if mode == Mode::Scan { 4000 } else { random.u64(800..2500) })),
            limits: Limits {
                readers: random.usize(2..=4),
                tickets: random.choice([1, 3, 100, 100]).expect("four caps"),
                // Longer than any write takes.
                ticket_ttl: ms(19_000),
                log: random.choice([8, 1000, 1000]).expect("three sizes"),
                additions_per_reply: random.choice([1, 2, 1000]).expect("three sizes"),
            },
            ..Terms::new(KeyType::Int)
        };
        World {
            trouble: random.choice([0.0, 0.005, 0.02, 0.05]).expect("four chances"),
            random,
            now: Duration::ZERO,
            terms,
            database: Database::default(),
            publishers: Vec::new(),
            readers: Vec::new(),
            writes: Vec::new(),
            machines: Vec::new(),
            plans: BTreeMap::new(),
            planned: 0,
            promises: Vec::new(),
            failure: None,
            checks: 0,
            checks_under_claim: 0,
        }
    }

    /// The worst rates are the likeliest, since they are the ones that find faults.
    pub(crate) fn add_machine(&mut self) -> usize {
        let rate = 1.0 + DRIFT * self.random.choice([-1.0, -1.0, 0.3, 1.0, 1.0]).expect("five");
        let offset = ms(self.random.u64(1..1 << 30));
        self.machines.push(Machine { offset, rate, paused_until: ms(0), cut_off_until: ms(0) });
        self.machines.len() - 1
    }

    pub(crate) fn clock(&self, machine: usize) -> Time {
        self.machines[machine].offset + self.now.mul_f64(self.machines[machine].rate)
    }

    /// Does something later, on a machine that may be paused by then, or on none.
    pub(crate) fn plan(
        &mut self,
        machine: Option<usize>,
        delay: Duration,
        action: impl FnOnce(&mut World) + 'static,
    ) {
        self.planned += 1;
        self.plans.insert((self.now + delay, self.planned), (machine, Box::new(action)));
    }

    /// Does something once a machine's own clock has moved on by `delay`.
    pub(crate) fn timer(
        &mut self,
        machine: usize,
        delay: Duration,
        action: impl FnOnce(&mut World) + 'static,
    ) {
        let delay = delay.div_f64(self.machines[machine].rate) + Duration::from_micros(1);
        self.plan(Some(machine), delay, action);
    }

    /// Never once things have calmed down.
    pub(crate) fn chance(&mut self, of: f64) -> bool {
        self.now < CALM && self.random.f64() < of
    }

    /// A time that is mostly short, and now and then up to `long`.
    pub(crate) fn delay(&mut self, chance: f64, long: Duration) -> Duration {
        let longest = if self.chance(chance) { long } else { ms(3) };
        longest.mul_f64(self.random.f64())
    }

    /// Sends a message, which arrives once, twice or never.
    pub(crate) fn send(
        &mut self,
        from: Option<usize>,
        to: Option<usize>,
        arrive: impl FnOnce(&mut World) + Clone + 'static,
    ) {
        let is_cut = |machine: usize| self.machines[machine].cut_off_until > self.now;
        if from.is_some_and(is_cut) || to.is_some_and(is_cut) || self.chance(self.trouble) {
            return;
        }
        if self.chance(self.trouble) {
            let delay = self.delay(1.0, ms(5000));
            self.plan(to, delay, arrive.clone());
        }
        let delay = self.delay(2.0 * self.trouble, ms(4000));
        self.plan(to, delay, arrive);
    }

    /// Now and then changes one bit.
    pub(crate) fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.chance(self.trouble) {
            let at = self.random.usize(..bytes.len());
            bytes[at] ^= 1 << self.random.u8(..7);
        }
        bytes
    }

    fn write_now_and_then(&mut self) {
        if self.chance(1.0) {
            Write::start(self);
            let pause = ms(self.random.u64(..900));
            self.plan(None, pause, World::write_now_and_then);
        }
    }

    fn fail_now_and_then(&mut self) {
        if !self.chance(1.0) {
            return;
        }
        let until = self.now + ms(self.random.u64(..5000));
        let machine = self.random.usize(..self.machines.len());
        let publisher = self.random.usize(..self.publishers.len());
        match self.random.u8(..12) {
            0..2 => self.machines[machine].paused_until = until,
            2..5 => self.machines[machine].cut_off_until = until,
            5..7 => Publisher::crash(self, publisher),
            7 => Publisher::lose_stream(self, publisher),
            8 => Database::attach_partition(self),
            9 => Reader::restart(self),
            _ => Database::stall_stream(self, publisher),
        }
        let pause = ms(self.random.u64(..6000));
        self.plan(None, pause, World::fail_now_and_then);
    }

    /// Promises that, `after` from now, no reader of `publisher` calls the write's id absent.
    /// With `waits_for_readers`, one that is not registered gets a lease more.
    pub(crate) fn promise(
        &mut self,
        write: usize,
        publisher: Option<usize>,
        after: Duration,
        waits_for_readers: bool,
        because: &'static str,
    ) {
        for reader in 0..self.readers.len() {
            if publisher.is_none_or(|publisher| self.readers[reader].publisher == publisher) {
                let is_late = waits_for_readers && !self.readers[reader].is_registered;
                let after = if is_late { self.terms.lease } else { after }.div_f64(1.0 - DRIFT);
                self.promises.push(Promise { write, reader, from: self.now + after, because });
                self.plan(None, after, move |world| world.check(reader));
            }
        }
    }

    /// Ends the promises about writes that were rolled back, or whose rows were deleted.
    pub(crate) fn release(&mut self) {
        self.promises.retain(|promise| !self.writes[promise.write].is_gone());
    }

    /// Looks up every id that the reader must not call absent.
    ///
    /// Time alone only turns "absent" into "maybe". So checking whenever a reader changes or a
    /// promise begins is the same as checking at every moment.
    pub(crate) fn check(&mut self, index: usize) {
        let reader = &self.readers[index];
        let now = self.clock(self.readers[index].machine);
        let has_claim = !reader.current.claim_left(now).is_zero();
        for promise in self.promises.iter().filter(|p| p.reader == index && p.from <= self.now) {
            let id = &self.writes[promise.write].id;
            self.checks += 1;
            self.checks_under_claim += u64::from(has_claim);
            if reader.current.check(id.as_bytes(), |_| true, || now) == Answer::Absent {
                let mode = self.terms.mode;
                let at = self.now;
                let because = promise.because;
                self.failure =
                    Some(format!("{mode:?}: {id} is absent at {at:.3?}, though {because}"));
            }
        }
    }

    /// What has not recovered by the end: each reader that the cap admits must refuse what is gone.
    pub(crate) fn unhealed(&self) -> Option<String> {
        let mut gone =
            self.writes.iter().map(|write| &write.id).filter(|id| !self.database.has(id));
        let unknown = "123456789".to_owned();
        let is_refused = |reader: &Reader, id: &String| {
            let now = self.clock(reader.machine);
            reader.current.check(id.as_bytes(), |_| true, || now) == Answer::Absent
        };
        let claiming: Vec<_> = self.readers.iter().filter(|r| is_refused(r, &unknown)).collect();
        if claiming.len() < self.readers.len().min(self.terms.limits.readers) {
            return Some(format!("only {} readers have a claim", claiming.len()));
        }
        let kept = gone.find(|id| !claiming.iter().all(|reader| is_refused(reader, id)));
        kept.map(|id| format!("{id} is gone, but still passes"))
    }
}

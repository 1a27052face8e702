//! Fuzzes the parser that `FUZZ_TARGET` names, or replays files through it.
//! `docs/testing/fuzzing.md` says how to run it, and `scripts/fuzz` does so.
#![cfg_attr(feature = "libfuzzer", no_main)]
#![allow(clippy::unwrap_used, reason = "a target reports by panicking, as a test does")]

mod corpus;
mod input;
mod memory;
mod targets;

// The command's own parser. The command is not a library, so the file is compiled here too.
#[path = "../../crates/forestall/src/store/field.rs"]
#[allow(dead_code, reason = "only the parser is fuzzed")]
mod field;

use std::cell::RefCell;
use std::time::Duration;
use std::{env, process};

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};

use targets::{Check, TARGETS, Target};

/// The chosen target, ready for inputs.
struct Session {
    check: Check,
    cpu_time_max: Duration,
}

thread_local!(static SESSION: RefCell<Session> = RefCell::new(Session::start()));

libfuzzer_sys::fuzz_target!(init: SESSION.with(|_| ()), |input: &[u8]| {
    SESSION.with_borrow_mut(|session| session.run(input));
});

#[cfg(not(feature = "libfuzzer"))]
fn main() {
    for path in env::args_os().skip(1) {
        SESSION.with_borrow_mut(|session| session.run(&std::fs::read(path).unwrap()));
    }
}

impl Session {
    /// Without a target, it lists them and exits. With `FUZZ_SEEDS`, it fills that folder first.
    fn start() -> Session {
        let Some(target) = env::var("FUZZ_TARGET").ok().and_then(|name| Target::named(&name))
        else {
            TARGETS.iter().for_each(|target| println!("{}", target.name));
            process::exit(0);
        };
        if let Some(folder) = env::var_os("FUZZ_SEEDS") {
            corpus::write(target, folder.as_ref());
        }
        let seconds = env::var("FUZZ_SECONDS").map_or(u64::MAX, |text| text.parse().unwrap());
        Session { check: (target.start)(), cpu_time_max: Duration::from_secs(seconds) }
    }

    fn run(&mut self, input: &[u8]) {
        memory::bounded(|| (self.check)(input));
        // libFuzzer's own limit is by the wall clock, which means little on a busy machine.
        if Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap() > self.cpu_time_max {
            kill_process(getpid(), Signal::USR1).unwrap();
        }
    }
}

#[test]
fn every_target_passes_its_seeds_and_has_a_dictionary() {
    for target in TARGETS {
        let (mut check, seeds) = ((target.start)(), (target.seeds)());
        assert!(!seeds.is_empty(), "{}", target.name);
        assert!(!corpus::words(target).is_empty(), "{}", target.name);
        seeds.iter().for_each(|seed| memory::bounded(|| check(seed)));
    }
}

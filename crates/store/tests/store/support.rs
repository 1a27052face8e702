//! What the tests share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};

use fastrand::Rng;
use forestall_store::disk::SimulatedDisk;
use forestall_store::{Options, Store};
pub(crate) use forestall_testing::eventually;
use forestall_testing::{TIMEOUT, env_number};

pub(crate) type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

/// The folder on a simulated disk.
pub(crate) const DIR: &str = "store";

/// Sizes at which a few hundred writes make many blocks, tables, runs and merges.
pub(crate) fn tiny(disk: &SimulatedDisk) -> Options {
    let options = Options::new().disk(disk.clone()).cache_bytes(8 << 10);
    options.memtable_bytes(1024).block_bytes(64).table_bytes(512)
}

/// A generator for each of `rounds` rounds. `STORE_ROUNDS` multiplies them for a long run, and
/// `STORE_SEED` repeats the one whose seed a failure printed last.
pub(crate) fn seeded(rounds: u64) -> impl Iterator<Item = Rng> {
    let seed = env_number("STORE_SEED");
    let rounds = if seed.is_some() { 1 } else { rounds * env_number("STORE_ROUNDS").unwrap_or(1) };
    (0..rounds).map(move |_| {
        let seed = seed.unwrap_or_else(|| fastrand::u64(..));
        println!("STORE_SEED={seed}");
        Rng::with_seed(seed)
    })
}

pub(crate) fn contents(store: &Store) -> Contents {
    store.scan().collect::<Result<_, _>>().unwrap()
}

pub(crate) fn key(number: u32) -> String {
    format!("key{number:06}")
}

pub(crate) fn text(store: &Store, key: impl AsRef<[u8]>) -> Option<String> {
    store.get(key).unwrap().map(|value| String::from_utf8(value).unwrap())
}

/// The files in `dir` whose names end in `suffix`, in order.
pub(crate) fn files(dir: impl AsRef<Path>, suffix: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|p| p.to_str().unwrap().ends_with(suffix)).collect();
    paths.sort();
    paths
}

/// Holds merges up, from inside their hook, until it is opened.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub(crate) fn pass(&self) {
        let (is_open, opened) = &*self.0;

        drop(opened.wait_timeout_while(is_open.lock().unwrap(), TIMEOUT, |is_open| !*is_open));
    }

    pub(crate) fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }
}

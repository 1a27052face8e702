//! Joins concurrent misses for one response into one fetch, across all workers.
//!
//! A flight lasts only until the response's head is known. From then on the response is in the
//! cache, where its body can be read as it arrives.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use forestall_policy::Variant;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Key;

const SHARDS: usize = 64;

type Shard<T> = Mutex<HashMap<u64, watch::Receiver<Option<T>>, foldhash::fast::RandomState>>;

/// The fetches under way. Each ends with a `T`, which every waiter must judge for itself: flights
/// are known by a hash, and the leader's response may be one that is not for them.
#[derive(Debug)]
pub struct Flights<T> {
    shards: Box<[Arc<Shard<T>>]>,
    hasher: foldhash::quality::RandomState,
}

/// A request's part in a flight.
#[derive(Debug)]
pub enum Join<T> {
    /// It fetches.
    Lead(Lead<T>),
    /// It waits.
    Wait(Wait<T>),
}

/// The duty to fetch. Dropping it lets the waiters go, with no result.
#[derive(Debug)]
pub struct Lead<T> {
    shard: Arc<Shard<T>>,
    id: u64,
    result: watch::Sender<Option<T>>,
}

/// A place among the waiters.
#[derive(Debug)]
pub struct Wait<T>(watch::Receiver<Option<T>>);

impl<T> Default for Flights<T> {
    fn default() -> Self {
        Flights {
            shards: (0..SHARDS).map(|_| Arc::default()).collect(),
            hasher: Default::default(),
        }
    }
}

impl<T> Flights<T> {
    /// Joins the flight for `key`, or starts it. Once a URL is known to vary, each variant has its own.
    pub fn join(&self, key: &Key, variant: &Variant) -> Join<T> {
        let id = self.hasher.hash_one((key.hash, variant));
        let shard = &self.shards[key.hash as usize % SHARDS];
        match shard.lock().entry(id) {
            Entry::Occupied(flight) => Join::Wait(Wait(flight.get().clone())),
            Entry::Vacant(place) => {
                let (result, waiters) = watch::channel(None);
                place.insert(waiters);
                Join::Lead(Lead { shard: Arc::clone(shard), id, result })
            }
        }
    }
}

impl<T> Lead<T> {
    /// Whether another request has joined, and still waits.
    pub fn has_waiters(&self) -> bool {
        // One is the list's own.
        self.result.receiver_count() > 1
    }

    /// A place among the waiters, for a request that has another make the fetch.
    pub fn subscribe(&self) -> Wait<T> {
        Wait(self.result.subscribe())
    }

    /// Ends the flight.
    pub fn land(self, result: T) {
        let waiters = self.result.clone();
        // Off the list first, so that a waiter who goes round again cannot rejoin it.
        drop(self);
        waiters.send_replace(Some(result));
    }
}

impl<T> Drop for Lead<T> {
    fn drop(&mut self) {
        self.shard.lock().remove(&self.id);
    }
}

impl<T: Clone> Wait<T> {
    /// The leader's result, if it had one to share.
    pub async fn landed(mut self) -> Option<T> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

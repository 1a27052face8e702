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
pub struct Coalescer<T> {
    shards: Box<[Arc<Shard<T>>]>,
    hasher: foldhash::quality::RandomState,
}

/// A request's part in a flight.
#[derive(Debug)]
pub enum Join<T> {
    /// It fetches.
    Leader(Leader<T>),
    /// It waits.
    Waiter(Waiter<T>),
}

/// The duty to fetch. Dropping it lets the waiters go, with no result.
#[derive(Debug)]
pub struct Leader<T> {
    shard: Arc<Shard<T>>,
    id: u64,
    result: watch::Sender<Option<T>>,
}

/// A place among the waiters.
#[derive(Debug)]
pub struct Waiter<T>(watch::Receiver<Option<T>>);

impl<T> Default for Coalescer<T> {
    fn default() -> Self {
        Coalescer {
            shards: (0..SHARDS).map(|_| Arc::default()).collect(),
            hasher: Default::default(),
        }
    }
}

impl<T> Coalescer<T> {
    /// Joins the flight for `key`, or starts it. Once a URL is known to vary, each variant has its own.
    pub fn join(&self, key: &Key, variant: &Variant) -> Join<T> {
        let id = self.hasher.hash_one((key.hash, variant));
        let shard = &self.shards[key.hash as usize % SHARDS];
        match shard.lock().entry(id) {
            Entry::Occupied(flight) => Join::Waiter(Waiter(flight.get().clone())),
            Entry::Vacant(place) => {
                let (result, waiters) = watch::channel(None);
                place.insert(waiters);
                Join::Leader(Leader { shard: Arc::clone(shard), id, result })
            }
        }
    }
}

impl<T> Leader<T> {
    /// Whether another request has joined, and still waits.
    pub fn has_waiters(&self) -> bool {
        // One is the list's own.
        self.result.receiver_count() > 1
    }

    /// A place among the waiters, for a request that has another make the fetch.
    pub fn subscribe(&self) -> Waiter<T> {
        Waiter(self.result.subscribe())
    }

    /// Ends the flight.
    pub fn finish(self, result: T) {
        let waiters = self.result.clone();
        // Off the list first, so that a waiter who goes round again cannot rejoin it.
        drop(self);
        waiters.send_replace(Some(result));
    }
}

impl<T> Drop for Leader<T> {
    fn drop(&mut self) {
        self.shard.lock().remove(&self.id);
    }
}

impl<T: Clone> Waiter<T> {
    /// The leader's result, if it had one to share.
    pub async fn result(mut self) -> Option<T> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

//! A rate of requests for each client, by the generic cell rate algorithm: all that is kept of a
//! client is the time at which it will have paid for its requests so far.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use forestall_policy::Time;
use parking_lot::Mutex;

const SHARDS: usize = 64;
/// With all shards, some 450,000 clients that owe time at once, in about 30 MB. More go free.
const SHARD_CLIENTS_MAX: usize = 7168;

#[derive(Debug)]
pub(crate) struct RateLimit {
    /// The route that it is for, or nothing if routes share it.
    scope: String,
    /// What one request costs.
    cost: Duration,
    /// How far ahead a client may be.
    credit: Duration,
    hasher: RandomState,
    shards: Box<[Mutex<HashMap<IpAddr, Duration>>]>,
}

impl RateLimit {
    /// One request for each `cost`, and `burst` of them at once.
    pub(crate) fn new(scope: &str, cost: Duration, burst: u32) -> RateLimit {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        RateLimit {
            scope: scope.to_owned(),
            cost,
            credit: cost * burst,
            hasher: RandomState::new(),
            shards,
        }
    }

    pub(crate) fn is_like(&self, other: &RateLimit) -> bool {
        (&self.scope, self.cost, self.credit) == (&other.scope, other.cost, other.credit)
    }

    /// The error says how long the client must wait.
    pub(crate) fn admit(&self, address: IpAddr, now: Time) -> Result<(), Duration> {
        let (client, now) = (network_of(address), now.since(Time(0)));
        let mut shard = self.shards[self.hasher.hash_one(client) as usize % SHARDS].lock();
        if shard.len() >= SHARD_CLIENTS_MAX && !shard.contains_key(&client) {
            return Ok(());
        }
        let paid_by = shard.entry(client).or_default();
        // The upper bound matters only when the clock has been set back.
        *paid_by = (*paid_by).clamp(now, now + self.credit);
        match (*paid_by + self.cost).saturating_sub(now + self.credit) {
            Duration::ZERO => *paid_by += self.cost,
            wait => return Err(wait),
        }
        Ok(())
    }

    /// Forgets the clients that owe nothing.
    pub(crate) fn prune(&self, now: Time) {
        let now = now.since(Time(0));
        self.shards.iter().for_each(|shard| shard.lock().retain(|_, paid_by| *paid_by > now));
    }
}

/// An IPv6 client has a whole /64 to choose from.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

//! The registered readers, which an announce must wait for, and their leases.

use std::collections::BTreeMap;

use forestall_ids::protocol::clock::Time;

#[derive(Debug, Default)]
pub(super) struct ReaderTable(BTreeMap<String, ReaderState>);

#[derive(Debug, Default)]
struct ReaderState {
    snapshot: u64,
    acknowledged: u64,
    /// All of its claims end by this time.
    lease_until: Time,
}

impl ReaderTable {
    /// Polls may arrive late and out of order, so the numbers never fall.
    pub(super) fn acknowledge(&mut self, name: &str, snapshot: u64, seq: u64) {
        if let Some(reader) = self.0.get_mut(name) {
            reader.snapshot = reader.snapshot.max(snapshot);
            reader.acknowledged = reader.acknowledged.max(seq);
        }
    }

    /// Records a lease. Returns `false` if `limit` other readers have one.
    pub(super) fn lease(&mut self, name: &str, now: Time, until: Time, limit: usize) -> bool {
        if !self.0.contains_key(name) {
            self.0.retain(|_, reader| reader.lease_until > now);
            if self.0.len() >= limit {
                return false;
            }
        }
        let reader = self.0.entry(name.to_owned()).or_default();
        reader.lease_until = reader.lease_until.max(until);
        true
    }

    pub(super) fn leases(&self, now: Time) -> Vec<(String, Time)> {
        let live = self.0.iter().filter(|(_, reader)| reader.lease_until > now);
        live.map(|(name, reader)| (name.clone(), reader.lease_until)).collect()
    }

    /// A reader that is gone has no claim, and so is not behind.
    pub(super) fn is_behind(&self, name: &str, seq: u64) -> bool {
        self.0.get(name).is_some_and(|reader| reader.acknowledged < seq)
    }

    /// The number of the newest snapshot that a reader has said it holds.
    pub(super) fn snapshot(&self, name: &str) -> Option<u64> {
        self.0.get(name).map(|reader| reader.snapshot)
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}

//! The lock that lets one edge at a time talk to the authority. Its object also carries the
//! holder's pending challenge.
//!
//! The holder keeps rewriting it. Another edge takes it over once it has seen no change for a while,
//! so the edges' clocks need not agree. Two holders would cost a needless order, and nothing else.

use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::challenge::PendingChallenge;
use super::store::Objects;

const OBJECT: &str = "lock.json";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const EXPIRY: Duration = Duration::from_secs(30);
const LOST: &str = "another edge took the lock on orders over";

#[derive(Debug)]
pub(super) struct OrderLock {
    objects: Objects,
    /// This process's random name.
    name: String,
    /// Another holder's bytes, and when they were first seen.
    seen: Option<(Vec<u8>, Instant)>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    holder: Option<String>,
    /// Makes the bytes of each write differ.
    nonce: String,
    challenge: Option<PendingChallenge>,
}

impl OrderLock {
    pub(super) fn new(objects: Objects, name: String) -> OrderLock {
        OrderLock { objects, name, seen: None }
    }

    /// Takes the lock unless a living edge has it.
    pub(super) async fn try_acquire(&mut self) -> Result<bool, String> {
        let old = self.objects.read(OBJECT).await?;
        let holder = Record::decode(old.as_deref()).holder;
        if let Some(bytes) = &old
            && holder.is_some_and(|holder| holder != self.name)
        {
            if !self.has_expired(bytes) {
                return Ok(false);
            }
            tracing::warn!("the edge that was ordering a certificate has stopped; taking over");
        }
        let new = Record { holder: Some(self.name.clone()), ..Record::default() };
        self.objects.swap(OBJECT, old.as_deref(), &new.encode()).await
    }

    fn has_expired(&mut self, bytes: &[u8]) -> bool {
        match &self.seen {
            Some((seen, since)) if seen == bytes => since.elapsed() >= EXPIRY,
            _ => {
                self.seen = Some((bytes.to_vec(), Instant::now()));
                false
            }
        }
    }

    /// Runs `work` with the acquired lock, and then releases that. Drops `work` if the lock is lost.
    pub(super) async fn hold<T>(
        &self,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let finished = Notify::new();
        // A heartbeat is never dropped halfway, or its write could land after the release.
        let mut heartbeats = pin!(async {
            while timeout(HEARTBEAT_INTERVAL, finished.notified()).await.is_err() {
                if self.update(|_| {}).await == Ok(false) {
                    return;
                }
            }
        });
        let result = tokio::select! {
            result = work => result,
            () = &mut heartbeats => return Err(LOST.to_owned()),
        };
        finished.notify_one();
        heartbeats.await;
        // After an error, the lock expires.
        let _ = self.update(|record| *record = Record::default()).await;
        result
    }

    /// Lets every edge answer `challenge`.
    pub(super) async fn publish(&self, challenge: &PendingChallenge) -> Result<(), String> {
        let is_ours = self.update(|record| record.challenge = Some(challenge.clone())).await?;
        if is_ours { Ok(()) } else { Err(LOST.to_owned()) }
    }

    /// Returns `false`, and changes nothing, if the lock is not ours.
    async fn update(&self, change: impl Fn(&mut Record)) -> Result<bool, String> {
        let change_ours = |old: Option<&[u8]>| {
            let mut record = Record::decode(old);
            if record.holder.as_ref() != Some(&self.name) {
                return None;
            }
            change(&mut record);
            Some(record.encode())
        };
        self.objects.update(OBJECT, change_ours).await
    }
}

/// The challenge that the lock's holder is waiting on.
pub(super) async fn pending_challenge(
    objects: &Objects,
) -> Result<Option<PendingChallenge>, String> {
    Ok(Record::decode(objects.read(OBJECT).await?.as_deref()).challenge)
}

impl Record {
    /// A missing or damaged object is a free lock.
    fn decode(bytes: Option<&[u8]>) -> Record {
        serde_json::from_slice(bytes.unwrap_or_default()).unwrap_or_default()
    }

    fn encode(self) -> Vec<u8> {
        let record = Record { nonce: format!("{:032x}", fastrand::u128(..)), ..self };
        serde_json::to_vec(&record).expect("plain strings")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;
    use crate::server::acme::testing::MemoryStore;

    fn two_edges() -> [OrderLock; 2] {
        let objects = MemoryStore::default().objects();
        ["a", "b"].map(|name| OrderLock::new(objects.clone(), name.to_owned()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_living_holder_keeps_the_lock_however_long_it_works() {
        let [mut a, mut b] = two_edges();
        assert_eq!(a.try_acquire().await, Ok(true));

        let held = a.hold(async {
            for _ in 0..200 {
                assert_eq!(b.try_acquire().await, Ok(false));
                sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        });

        assert_eq!(held.await, Ok(()));
        assert_eq!(b.try_acquire().await, Ok(true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_holder_loses_the_lock_and_stops_its_work_when_it_wakes() {
        let [mut a, mut b] = two_edges();
        assert_eq!(a.try_acquire().await, Ok(true));
        assert_eq!(b.try_acquire().await, Ok(false));

        sleep(EXPIRY).await;

        assert_eq!(b.try_acquire().await, Ok(true));
        assert_eq!(a.hold(pending::<Result<(), _>>()).await, Err(LOST.to_owned()));
        assert_eq!(a.try_acquire().await, Ok(false));
    }

    #[test]
    fn a_lock_of_version_1_is_read() {
        let sample =
            include_bytes!("../../../tests/fixtures/acme/v1/localhost-39005-dir/lock.json");

        let record = Record::decode(Some(sample));

        assert!(record.holder.is_some());
        assert!(matches!(record.challenge, Some(PendingChallenge::Http01 { .. })));
    }
}

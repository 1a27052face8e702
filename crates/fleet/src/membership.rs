//! Tracks the fleet's edges, and which purges each has applied (`spec/fleet.md`).
//!
//! Each edge keeps one entry in the membership stream, and confirms a purge by rewriting it. So a
//! confirmation survives a broken connection, and an edge that is down is still listed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::Confirmations;
use crate::connection::{Connection, ConnectionError, Consumer, Delivery};
use crate::message::VERSION;
use crate::position::Position;
use crate::siblings::{RunFile, common_position};
use crate::{Fleet, RETRY_DELAY_MAX};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The interval while another process of this edge is behind this one.
const HELD_BACK_INTERVAL: Duration = Duration::from_millis(250);
/// NATS may have lost the membership stream, or been down for longer than `forget_after`. Running
/// edges rewrite their entries within this time.
const REJOIN_TIME: Duration = RETRY_DELAY_MAX.saturating_mul(2);

#[derive(Debug, Deserialize, Serialize)]
struct Entry {
    version: u32,
    edge: String,
    /// A random id for this process.
    run: String,
    /// The ids of the edge's other processes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    siblings: Vec<String>,
    release: String,
    /// The last purge that all of those have applied and synced to disk.
    position: Option<Position>,
    /// It has stopped, and will catch up before it uses its cache again.
    left: bool,
}

/// The entries by subject, each with the time at which NATS stored it.
#[derive(Debug, Default)]
struct Membership(HashMap<String, (Entry, u64)>);

/// One row of `GET /fleet`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Member {
    name: String,
    release: String,
    /// `None` if it does not follow the same stream as this edge.
    sequence: Option<u64>,
    silent_seconds: u64,
}

impl Fleet {
    /// Writes this edge's entry. Returns how soon to write it again.
    pub(crate) async fn send_heartbeat(
        &self,
        connection: &Connection,
    ) -> Result<Duration, ConnectionError> {
        let left = self.has_left.load(SeqCst);
        let siblings = self.with_run_file(RunFile::siblings).await;
        if left && !siblings.is_empty() {
            // The edge is still there, and the entry is theirs now.
            return Ok(HEARTBEAT_INTERVAL);
        }
        let ours = *self.durable.lock();
        let position = common_position(ours, &siblings);
        let entry = Entry {
            version: VERSION,
            edge: self.edge_name.clone(),
            run: self.run.clone(),
            siblings: siblings.into_iter().map(|sibling| sibling.run).collect(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            position,
            left,
        };
        let payload = serde_json::to_vec(&entry).expect("plain strings");
        connection.store(&connection.own_subject, payload.into()).await?;
        Ok(if position == ours { HEARTBEAT_INTERVAL } else { HELD_BACK_INTERVAL })
    }

    /// `delay` is what the last [`Fleet::send_heartbeat`] returned.
    pub(crate) async fn keep_sending_heartbeats(
        &self,
        connection: &Connection,
        mut delay: Duration,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let _ = timeout(delay, self.heartbeat_due.notified()).await;
            delay = self.send_heartbeat(connection).await?;
        }
    }

    /// Rewrites the entry if another process has signed this edge off, or has set it back. Logs an
    /// error if that process is no sibling, since each would confirm the other's purges.
    pub(crate) async fn watch_own_entry(
        &self,
        connection: &Connection,
    ) -> Result<Infallible, ConnectionError> {
        let mut entries = connection.subscribe(&connection.own_subject).await?;
        let mut has_warned = false;
        while let Some(message) = entries.next().await {
            let Ok(entry) = serde_json::from_slice::<Entry>(&message.payload) else { continue };
            if entry.run == self.run || self.has_left.load(SeqCst) {
                continue;
            }
            if entry.left {
                self.heartbeat_due.notify_one();
                continue;
            }
            let siblings = self.with_run_file(RunFile::siblings).await;
            let is_sibling =
                entry.siblings.contains(&self.run) || siblings.iter().any(|it| it.run == entry.run);
            if is_sibling {
                let common = common_position(*self.durable.lock(), &siblings);
                if common.is_some_and(|common| !entry.covers(common)) {
                    self.heartbeat_due.notify_one();
                }
            } else if !has_warned {
                has_warned = true;
                tracing::error!(
                    "another edge is also called {}, so `purge --wait` cannot tell them apart; \
                     set `edge` under [fleet]",
                    self.edge_name
                );
            }
        }
        Err(connection.lost().await)
    }

    /// Runs `work` off this thread. Without a file, it returns the default.
    pub(crate) async fn with_run_file<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&RunFile) -> T + Send + 'static,
    ) -> T {
        let Some(file) = self.run_file.clone() else { return T::default() };
        spawn_blocking(move || work(&file)).await.unwrap_or_default()
    }

    /// Waits until every edge has confirmed `purge`, or until `deadline`. Returns `None` if the
    /// member list could not be read in time.
    pub(crate) async fn confirmations(
        &self,
        purge: Position,
        deadline: Instant,
    ) -> Option<Confirmations> {
        let mut latest = None;
        let forget_after = self.settings.forget_after;
        let watch = async |latest: &mut Option<Membership>| {
            let connection = self.wait_for_connection().await;
            let (membership, mut consumer) = Membership::read(&connection).await?;
            let membership = latest.insert(membership);
            let settled = (connection.opened + REJOIN_TIME).into();
            loop {
                let all_confirmed =
                    membership.members(forget_after).all(|(entry, _)| entry.covers(purge));
                tokio::select! {
                    () = sleep_until(settled), if all_confirmed => return Ok::<_, ConnectionError>(()),
                    delivery = consumer.next() => membership.update(&delivery?),
                }
            }
        };
        let retry = async {
            while watch(&mut latest).await.is_err() {
                tokio::time::sleep(RETRY_DELAY_MAX).await;
            }
        };
        let _ = timeout_at(deadline, retry).await;
        latest.map(|membership| membership.confirmations(purge, forget_after))
    }

    pub(crate) async fn members(
        &self,
        connection: &Connection,
    ) -> Result<Vec<Member>, ConnectionError> {
        let (membership, _) = Membership::read(connection).await?;
        let stream = self.applied().map(|ours| ours.stream);
        let member = |(entry, silence): (&Entry, Duration)| Member {
            name: entry.edge.clone(),
            release: entry.release.clone(),
            sequence: match entry.position {
                Some(position) if Some(position.stream) == stream => Some(position.sequence),
                _ => None,
            },
            silent_seconds: silence.as_secs(),
        };
        let mut members: Vec<_> =
            membership.members(self.settings.forget_after).map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }
}

impl Entry {
    fn covers(&self, purge: Position) -> bool {
        self.position.is_some_and(|position| position.covers(purge))
    }
}

impl Membership {
    /// Reads every entry, and returns a consumer for later changes. The stream holds this edge's
    /// own entry, so it is never empty.
    async fn read(connection: &Connection) -> Result<(Membership, Consumer), ConnectionError> {
        let (count, newest) = connection.membership_size().await?;
        let mut membership = Membership::default();
        let mut consumer = connection.consume(&connection.membership, 1).await?;
        loop {
            let delivery = consumer.next().await?;
            membership.update(&delivery);
            // NATS's count of what is pending cannot be trusted while entries are being replaced.
            let has_all = membership.0.len() as u64 >= count || delivery.pending == 0;
            if has_all && delivery.sequence >= newest {
                return Ok((membership, consumer));
            }
        }
    }

    /// An unreadable entry counts as an edge that has confirmed nothing.
    fn update(&mut self, Delivery { subject, payload, stored, .. }: &Delivery) {
        let entry = match serde_json::from_slice::<Entry>(payload) {
            Ok(entry) if entry.version == VERSION => entry,
            _ => Entry {
                version: VERSION,
                edge: subject.rsplit('.').next().unwrap_or_default().to_owned(),
                run: String::new(),
                siblings: Vec::new(),
                release: "unknown".to_owned(),
                position: None,
                left: false,
            },
        };
        self.0.insert(subject.to_string(), (entry, *stored));
    }

    /// The edges that have neither left nor been forgotten, and how long each has been silent. That
    /// is measured from the newest entry, so only NATS's clock matters.
    fn members(&self, forget_after: Duration) -> impl Iterator<Item = (&Entry, Duration)> {
        let newest = self.0.values().map(|(_, stored)| *stored).max().unwrap_or(0);
        let all =
            self.0.values().map(move |(entry, at)| (entry, Duration::from_nanos(newest - at)));
        all.filter(move |(entry, silence)| !entry.left && *silence <= forget_after)
    }

    fn confirmations(&self, purge: Position, forget_after: Duration) -> Confirmations {
        let mut confirmations = Confirmations::default();
        for (entry, _) in self.members(forget_after) {
            let list = if entry.covers(purge) {
                &mut confirmations.confirmed
            } else {
                &mut confirmations.silent
            };
            list.push(entry.edge.clone());
        }
        confirmations.confirmed.sort();
        confirmations.silent.sort();
        confirmations
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VECTORS;

    #[test]
    fn edges_are_expected_until_they_leave_or_are_forgotten() {
        let sample = std::fs::read_to_string(format!("{VECTORS}/edge.json")).expect("the vector");
        let purge = serde_json::from_str::<Entry>(&sample).expect("it is read").position;
        let mut membership = Membership::default();
        for (name, seconds, from, to) in [
            ("done", 1000, "", ""),
            ("behind", 400, "-42-", "-41-"),
            ("forgotten", 399, "-42-", "-41-"),
            ("gone", 1000, "false", "true"),
            ("newer", 1000, "\"version\": 1", "\"version\": 2"),
        ] {
            membership.update(&Delivery {
                subject: format!("forestall.default.edges.{name}").into(),
                payload: sample.replace("edge-1:443", name).replace(from, to).into(),
                stored: seconds * 1_000_000_000,
                sequence: 0,
                pending: 0,
            });
        }

        let confirmations =
            membership.confirmations(purge.expect("a position"), Duration::from_secs(600));

        assert_eq!(confirmations.confirmed, ["done"]);
        assert_eq!(confirmations.silent, ["behind", "newer"]);
    }
}

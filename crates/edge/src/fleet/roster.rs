//! Which edges there are, and how far each has come (`spec/fleet.md`).
//!
//! Each edge keeps one entry in a stream of its own. Writing it again is how an edge confirms a
//! purge, so a confirmation outlasts a broken connection, and an edge that is down is still known.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::link::{Delivery, Feed, Link, Trouble};
use super::message::VERSION;
use super::position::Position;
use super::{Fleet, RETRY_PAUSE_MAX};
use crate::admin::Confirmations;

const SIGN_PAUSE: Duration = Duration::from_secs(10);
/// NATS may have lost the roster, or been down for longer than edges are remembered. Those that
/// are running sign it again within this time.
const SETTLING: Duration = RETRY_PAUSE_MAX.saturating_mul(2);

#[derive(Debug, Deserialize, Serialize)]
struct Entry {
    version: u32,
    edge: String,
    /// Tells this process from any other.
    run: String,
    release: String,
    /// What it has applied, and could not lose in a crash.
    position: Option<Position>,
    /// It has stopped, and will catch up before it uses its cache again.
    left: bool,
}

/// The entries by subject, each with the time at which NATS stored it.
#[derive(Debug, Default)]
struct Roster(HashMap<String, (Entry, u64)>);

/// One row of `GET /fleet`.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Member {
    name: String,
    release: String,
    /// `None` if it does not follow the same stream as this edge.
    sequence: Option<u64>,
    silent_seconds: u64,
}

impl Fleet {
    pub(super) async fn sign(&self, link: &Link) -> Result<(), Trouble> {
        let entry = Entry {
            version: VERSION,
            edge: self.edge_name.clone(),
            run: self.run.clone(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            position: *self.durable.lock(),
            left: self.has_left.load(SeqCst),
        };
        let payload = serde_json::to_vec(&entry).expect("plain strings");
        link.store(&link.own_subject, payload.into()).await
    }

    pub(super) async fn keep_signing(&self, link: &Link) -> Result<Infallible, Trouble> {
        loop {
            let _ = timeout(SIGN_PAUSE, self.must_sign.notified()).await;
            self.sign(link).await?;
        }
    }

    /// Two edges of one name would confirm purges for each other.
    pub(super) async fn watch_for_namesakes(&self, link: &Link) -> Result<Infallible, Trouble> {
        let (mut entries, mut has_warned) = (link.overhear(&link.own_subject).await?, false);
        while let Some(message) = entries.next().await {
            let entry = serde_json::from_slice::<Entry>(&message.payload);
            if entry.is_ok_and(|entry| entry.run != self.run && !entry.left) && !has_warned {
                has_warned = true;
                tracing::error!(
                    "another edge is also called {}, so `purge --wait` cannot tell them apart; \
                     set `edge` under [fleet]",
                    self.edge_name
                );
            }
        }
        Err(link.lost().await)
    }

    /// Waits until every edge has come as far as `purge`, or until `deadline`.
    pub(super) async fn confirmations(
        &self,
        purge: Position,
        deadline: Instant,
    ) -> Option<Confirmations> {
        let (mut latest, remembered) = (None, self.settings.forget_after);
        let watch = async |latest: &mut Option<Roster>| {
            let link = self.linked().await;
            let (roster, mut feed) = Roster::read(&link).await?;
            let (roster, settled) = (latest.insert(roster), (link.opened + SETTLING).into());
            loop {
                let is_answered = roster.members(remembered).all(|(entry, _)| entry.covers(purge));
                tokio::select! {
                    () = sleep_until(settled), if is_answered => return Ok::<_, Trouble>(()),
                    delivery = feed.next() => roster.note(&delivery?),
                }
            }
        };
        let persist = async {
            while watch(&mut latest).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE_MAX).await;
            }
        };
        let _ = timeout_at(deadline, persist).await;
        latest.map(|roster| roster.confirmations(purge, remembered))
    }

    pub(super) async fn members(&self, link: &Link) -> Result<Vec<Member>, Trouble> {
        let (roster, stream) =
            (Roster::read(link).await?.0, self.applied().map(|ours| ours.stream));
        let member = |(entry, silence): (&Entry, Duration)| Member {
            name: entry.edge.clone(),
            release: entry.release.clone(),
            sequence: entry.position.filter(|at| Some(at.stream) == stream).map(|at| at.sequence),
            silent_seconds: silence.as_secs(),
        };
        let mut members: Vec<_> = roster.members(self.settings.forget_after).map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }
}

impl Entry {
    fn covers(&self, purge: Position) -> bool {
        self.position.is_some_and(|position| position.covers(purge))
    }
}

impl Roster {
    /// The whole of it, and its changes from then on. It has our own entry, so it is not empty.
    async fn read(link: &Link) -> Result<(Roster, Feed), Trouble> {
        let (count, newest) = link.roster_size().await?;
        let (mut roster, mut feed) = (Roster::default(), link.feed(&link.roster, 1).await?);
        loop {
            let delivery = feed.next().await?;
            roster.note(&delivery);
            // NATS's count of what is pending cannot be trusted while entries are being replaced.
            let has_all = roster.0.len() as u64 >= count || delivery.pending == 0;
            if has_all && delivery.sequence >= newest {
                return Ok((roster, feed));
            }
        }
    }

    /// An entry that cannot be read is an edge that has confirmed nothing.
    fn note(&mut self, Delivery { subject, payload, stored, .. }: &Delivery) {
        let entry = serde_json::from_slice::<Entry>(payload).ok();
        let entry = entry.filter(|entry| entry.version == VERSION).unwrap_or_else(|| Entry {
            version: VERSION,
            edge: subject.rsplit('.').next().unwrap_or_default().to_owned(),
            run: String::new(),
            release: "unknown".to_owned(),
            position: None,
            left: false,
        });
        self.0.insert(subject.to_string(), (entry, *stored));
    }

    /// The edges that count, and how long each has been silent. That is measured from the newest
    /// entry, so that only NATS's clock matters.
    fn members(&self, remembered: Duration) -> impl Iterator<Item = (&Entry, Duration)> {
        let newest = self.0.values().map(|(_, stored)| *stored).max().unwrap_or(0);
        let all =
            self.0.values().map(move |(entry, at)| (entry, Duration::from_nanos(newest - at)));
        all.filter(move |(entry, silence)| !entry.left && *silence <= remembered)
    }

    fn confirmations(&self, purge: Position, remembered: Duration) -> Confirmations {
        let mut answers = Confirmations::default();
        for (entry, _) in self.members(remembered) {
            let list =
                if entry.covers(purge) { &mut answers.confirmed } else { &mut answers.silent };
            list.push(entry.edge.clone());
        }
        answers.confirmed.sort();
        answers.silent.sort();
        answers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::VECTORS;

    #[test]
    fn edges_are_expected_until_they_leave_or_are_forgotten() {
        let sample = std::fs::read_to_string(format!("{VECTORS}/edge.json")).expect("the vector");
        let purge = serde_json::from_str::<Entry>(&sample).expect("it is read").position;
        let mut roster = Roster::default();
        for (name, seconds, from, to) in [
            ("done", 1000, "", ""),
            ("behind", 400, "-42-", "-41-"),
            ("forgotten", 399, "-42-", "-41-"),
            ("gone", 1000, "false", "true"),
            ("newer", 1000, "\"version\": 1", "\"version\": 2"),
        ] {
            roster.note(&Delivery {
                subject: format!("forestall.default.edges.{name}").into(),
                payload: sample.replace("edge-1:443", name).replace(from, to).into(),
                stored: seconds * 1_000_000_000,
                sequence: 0,
                pending: 0,
            });
        }

        let answers = roster.confirmations(purge.expect("a position"), Duration::from_secs(600));

        assert_eq!(answers.confirmed, ["done"]);
        assert_eq!(answers.silent, ["behind", "newer"]);
    }
}

//! Makes the origin, storage and the publisher fail, and stops the victim, each on its own schedule.

use anyhow::{Context, Result};
use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::sync::watch;

use crate::deck::Deck;
use crate::edge::VICTIM;
use crate::faults::Part;
use crate::rig::Rig;
use crate::{clock, disks, origin, relay};

const BETWEEN: std::ops::Range<u64> = 15..35;
/// Some outlast the origin's `response_timeout` and a look's timeout, and most a lease.
const LASTING: std::ops::Range<u64> = 1..7;

#[derive(Clone, Copy, Debug)]
enum FeedFault {
    PublisherKilled,
    PublisherFrozen,
    EdgesCutOff,
    DatabaseCloses,
    DatabaseHangs,
}

#[derive(Clone, Copy, Debug)]
enum Stop {
    Killed,
    KilledAndDiskDamaged,
    Terminated,
}

pub(crate) async fn of_the_origin(rig: &Rig, mut random: Rng) -> Result<()> {
    use origin::Trouble::*;
    let kinds = [Answers503, Closes, Hangs, CutsBodies];
    let mut deck = Deck::new(&rig.tally, "Faults of the origin", &kinds);
    loop {
        clock::sleep_about(&mut random, BETWEEN).await;
        let _fault = rig.faults.begin(Part::Origin);
        for_a_while(&rig.origin.trouble, deck.announce(&mut random), &mut random).await;
    }
}

pub(crate) async fn of_storage(rig: &Rig, mut random: Rng) -> Result<()> {
    use relay::Trouble::*;
    let kinds = [Closes, Hangs, CutsBodies, DamagesBodies];
    let mut deck = Deck::new(&rig.tally, "Faults of storage", &kinds);
    loop {
        clock::sleep_about(&mut random, BETWEEN).await;
        let _fault = rig.faults.begin(Part::Storage);
        for_a_while(&rig.storage.trouble, deck.announce(&mut random), &mut random).await;
    }
}

pub(crate) async fn of_the_feed(rig: &Rig, mut random: Rng) -> Result<()> {
    use FeedFault::*;
    use relay::Trouble::{Closes, Hangs};
    let kinds = [PublisherKilled, PublisherFrozen, EdgesCutOff, DatabaseCloses, DatabaseHangs];
    let mut deck = Deck::new(&rig.tally, "Faults of the publisher", &kinds);
    let signal = |signal| rig.publisher.lock().as_ref().context("no publisher")?.signal(signal);
    loop {
        clock::sleep_about(&mut random, BETWEEN).await;
        let _fault = rig.faults.begin(Part::Feed);
        match deck.announce(&mut random) {
            PublisherKilled => {
                *rig.feed.server.lock() = None;
                let publisher = rig.publisher.lock().take().context("no publisher")?;
                publisher.stop(Signal::SIGKILL).await?;
                clock::sleep_about(&mut random, 0..4).await;
                rig.start_publisher().await?;
            }
            PublisherFrozen => {
                signal(Signal::SIGSTOP)?;
                clock::sleep_about(&mut random, LASTING).await;
                signal(Signal::SIGCONT)?;
            }
            EdgesCutOff => for_a_while(&rig.feed.trouble, Closes, &mut random).await,
            DatabaseCloses => for_a_while(&rig.source.trouble, Closes, &mut random).await,
            DatabaseHangs => for_a_while(&rig.source.trouble, Hangs, &mut random).await,
        }
    }
}

pub(crate) async fn of_the_victim(rig: &Rig, mut random: Rng) -> Result<()> {
    let kinds = [Stop::Killed, Stop::Killed, Stop::KilledAndDiskDamaged, Stop::Terminated];
    let (mut deck, edge) = (Deck::new(&rig.tally, "Stops of an edge", &kinds), &rig.edges[VICTIM]);
    loop {
        clock::sleep_about(&mut random, 5..30).await;
        let _starts = rig.starts.lock().await;
        let (stop, _fault) = (deck.announce(&mut random), rig.faults.begin(Part::Edge(VICTIM)));
        edge.stop(if let Stop::Terminated = stop { Signal::SIGTERM } else { Signal::SIGKILL })
            .await?;
        if let Stop::KilledAndDiskDamaged = stop {
            disks::damage_somehow(&rig.tally, edge, &mut random);
        }
        edge.start(&rig.launcher).await?;
    }
}

async fn for_a_while<T>(switch: &watch::Sender<Option<T>>, trouble: T, random: &mut Rng) {
    switch.send_replace(Some(trouble));
    clock::sleep_about(random, LASTING).await;
    switch.send_replace(None);
}

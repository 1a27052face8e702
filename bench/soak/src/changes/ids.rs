//! Creates and deletes ids, and reads each back through every edge as soon as that is promised.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use http::{Method, StatusCode};

use crate::client::Protocol;
use crate::deck::{Deck, any};
use crate::exchange::Ask;
use crate::faults::Part;
use crate::history::{SLACK, Site};
use crate::rig::Rig;
use crate::tally::Finding;
use crate::{catalog, check, clock, oracle};

/// In `follow` mode, a row that nobody announced "can get a 404 for 2 s".
const STALENESS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Post,
    Put,
    UnannouncedInsert,
    Delete,
}

pub(crate) async fn keep_changing(rig: &Rig, mut random: Rng) -> Result<()> {
    let kinds = [Change::Post, Change::Put, Change::UnannouncedInsert, Change::Delete];
    let mut deck = Deck::new(&rig.tally, "Changes to the ids", &kinds);
    loop {
        clock::sleep_about(&mut random, 0..1).await;
        let change = deck.deal(&mut random);
        let (id, state) = match change {
            Change::Delete => (random.u64(..rig.next_id.load(Relaxed)), None),
            _ => (rig.next_id.fetch_add(1, Relaxed), Some(0)),
        };
        let read = Ask::get(Site::Api, &catalog::item(id));
        rig.history.change(Site::Api, &read.path, state, clock::now());
        let is_known = match change {
            Change::Delete => {
                rig.database.run(&format!("DELETE FROM items WHERE id = {id}")).await?;
                true
            }
            Change::UnannouncedInsert => false,
            Change::Post | Change::Put => create(rig, &mut random, change, id).await,
        };
        let mut due = clock::now();
        if !is_known {
            rig.database.insert(id).await?;
            due = clock::now() + STALENESS + SLACK;
        }
        rig.history.settle(Site::Api, &read.path, due);
        check::everywhere(rig, &read, *any(&mut random, &Protocol::ALL)).await;
    }
}

/// Creates the id through an edge, and says whether it was certainly announced.
async fn create(rig: &Rig, random: &mut Rng, change: Change, id: u64) -> bool {
    let (method, path) = match change {
        Change::Put => (Method::PUT, catalog::item(id)),
        _ => (Method::POST, catalog::ITEMS.to_owned()),
    };
    let ask = Ask { method, body: id.to_string().into(), ..Ask::get(Site::Api, &path) };
    let edge = any(random, &rig.edges);
    let answer = edge.send(&ask, *any(random, &Protocol::ALL)).await;
    if answer.status == Some(StatusCode::CREATED) {
        return !rig.faults.touched(&[Part::Feed, Part::Machine], &answer.span);
    }
    if !check::is_excused(rig, &oracle::excuses(edge.index, Site::Api), &answer.span).await {
        let (name, status, end) = (edge.name, answer.status, answer.end);
        rig.tally
            .find(Finding::Error, format_args!("{name}: a {change:?} got {status:?}, {end:?}"));
    }
    false
}

//! Edits the origin's pages, and purges them in every way that there is.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use http::{Method, StatusCode};

use crate::catalog::{self, BRIEF, PAGES};
use crate::client::Protocol;
use crate::deck::{Deck, any};
use crate::edge::Edge;
use crate::exchange::Ask;
use crate::history::{SLACK, Site};
use crate::rig::Rig;
use crate::tally::Finding;
use crate::{check, clock, oracle, traffic};

#[derive(Clone, Copy, Debug)]
enum Edit {
    PurgedByUrl,
    PurgedByPrefix,
    PurgedByTag,
    PurgedSoftly,
    PurgedByPut,
    PurgedWithAll,
    LeftToExpire,
}

enum Purge {
    Admin(String),
    Put(Box<Ask>),
}

pub(crate) async fn keep_changing(rig: &Rig, mut random: Rng) -> Result<()> {
    use Edit::*;
    let often = [PurgedByUrl, PurgedByPrefix, PurgedByTag, PurgedSoftly, PurgedByPut, LeftToExpire];
    let kinds = [often.repeat(15), vec![PurgedWithAll]].concat();
    let mut deck = Deck::new(&rig.tally, "Changes at the origin", &kinds);
    for version in 1.. {
        clock::sleep_about(&mut random, 0..3).await;
        let (edit, section) = (deck.announce(&mut random), catalog::popular_section(&mut random));
        let name = match edit {
            PurgedSoftly => "price.html",
            LeftToExpire => "ticker.html",
            _ => any(&mut random, &PAGES).0,
        };
        let (ask, protocol) =
            (traffic::page(section, name, &mut random), *any(&mut random, &Protocol::ALL));
        let paths = match edit {
            PurgedByPrefix | PurgedByTag | PurgedWithAll => catalog::section(section).collect(),
            _ => vec![ask.path.clone()],
        };
        let head_start = Duration::from_millis(random.u64(..5));
        let change = async {
            tokio::time::sleep(head_start).await;
            for path in &paths {
                rig.history.change(Site::App, path, Some(version), clock::now());
            }
            let mut due = clock::now() + BRIEF + SLACK;
            if let Some(purge) = Purge::new(edit, section, &ask.path) {
                join_all(rig.edges.iter().map(|edge| purge.insist(rig, edge))).await;
                due = clock::now();
            }
            paths.iter().for_each(|path| rig.history.settle(Site::App, path, due));
            check::everywhere(rig, &ask, protocol).await;
        };
        // A fetch of the old version is often under way as the purge comes.
        let reload = ask.clone().with("cache-control", "no-cache");
        tokio::join!(check::everywhere(rig, &reload, protocol), change);
    }
    Ok(())
}

impl Purge {
    fn new(edit: Edit, section: usize, path: &str) -> Option<Purge> {
        let host = Site::App.host();
        Some(Purge::Admin(match edit {
            Edit::PurgedByUrl => format!(r#"{{"urls": ["http://{host}{path}"]}}"#),
            Edit::PurgedByPrefix => format!(r#"{{"prefixes": ["/{section}/"]}}"#),
            Edit::PurgedByTag => format!(r#"{{"tags": ["{}"]}}"#, catalog::tag(path)),
            Edit::PurgedSoftly => format!(r#"{{"urls": ["{path}"], "soft": true}}"#),
            Edit::PurgedWithAll => r#"{"all": true}"#.to_owned(),
            Edit::PurgedByPut => {
                let put = Ask { method: Method::PUT, ..Ask::get(Site::App, path) };
                return Some(Purge::Put(Box::new(put)));
            }
            Edit::LeftToExpire => return None,
        }))
    }

    /// Tries until the edge confirms it, as an application would.
    async fn insist(&self, rig: &Rig, edge: &Edge) {
        let site = if let Purge::Put(_) = self { Site::App } else { Site::Folder };
        loop {
            let began = clock::now();
            let Err(error) = self.send(edge).await else { return };
            let span = began..clock::now();
            if !check::is_excused(rig, &oracle::excuses(edge.index, site), &span).await {
                rig.tally
                    .find(Finding::Error, format_args!("{}: a purge failed: {error:#}", edge.name));
            }
            clock::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn send(&self, edge: &Edge) -> Result<()> {
        match self {
            Purge::Admin(json) => drop(edge.admin(Method::POST, "/purge", json).await?),
            Purge::Put(put) => {
                let status = edge.send(put, Protocol::Http1).await.status;
                ensure!(status == Some(StatusCode::NO_CONTENT), "the PUT got {status:?}");
            }
        }
        Ok(())
    }
}

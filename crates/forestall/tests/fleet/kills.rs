//! Three edges and NATS under load, killed, cut off and restarted: no edge serves a page after
//! confirming its purge, nor later than `max_lag` after NATS stored that.
//!
//! Both limits are fixed before a request is sent, so a slow machine cannot make it seem late.
//! `FORESTALL_SEED=N` repeats a run's choices, and `FORESTALL_ROUNDS=N` makes it longer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::scene::{NAMES, Origin, PAGES, Page, Scene, current, get, order, try_get};
use crate::support::{Server, eventually};

const MAX_LAG: Duration = Duration::from_secs(1);
const KEYS: &str = "max_lag = '1s'\nkeep = 40";

/// What has been promised, and what has been checked.
#[derive(Default)]
struct PurgeLog {
    /// Each running edge's two ports. An edge is taken off before it is killed, since another test
    /// may get its ports.
    ports: [RwLock<Option<(String, String)>>; 3],
    /// By edge and page, the newest version whose purge it confirmed.
    confirmed: [[AtomicU64; PAGES]; 3],
    /// By page, each version whose purge NATS had stored, and by when.
    stored: [Mutex<Vec<(Instant, u64)>>; PAGES],
    is_over: AtomicBool,
    reads: AtomicU64,
    hits: AtomicU64,
    confirmations: AtomicU64,
}

impl PurgeLog {
    fn ports(&self, at: usize) -> Option<(String, String)> {
        self.ports[at].read().unwrap().clone()
    }

    fn list(&self, at: usize, edge: Option<&Server>) {
        *self.ports[at].write().unwrap() = edge.map(|e| (e.address().into(), e.admin().into()));
    }

    fn read(&self, at: usize, page: usize) -> Option<()> {
        let confirmed = self.confirmed[at][page].load(SeqCst);
        let stored = self.stored[page].lock().unwrap().clone();
        let overdue = stored.iter().filter(|(time, _)| time.elapsed() > MAX_LAG);
        let overdue = overdue.map(|&(_, version)| version).max().unwrap_or(0);

        let seen = try_get(&self.ports(at)?.0, page)?;

        let version = seen.version();
        let name = NAMES[at];
        assert!(
            version >= confirmed,
            "{name} has page {page} at {seen:?}, but confirmed {confirmed}"
        );
        assert!(version >= overdue, "{name} has page {page} at {seen:?}, but {overdue} is overdue");
        self.reads.fetch_add(1, SeqCst);
        self.hits.fetch_add(matches!(seen, Page::Hit(_)).into(), SeqCst);
        Some(())
    }

    fn change(&self, origin: &Origin, rng: &mut Rng) -> Option<()> {
        let at = rng.usize(..3);
        let page = rng.usize(..PAGES);
        let admin = self.ports(at)?.1;
        let version = origin.change(page);
        let mut purge = match rng.u8(..3) {
            0 => json!({ "urls": [format!("/{page}/")] }),
            1 => json!({ "prefixes": [format!("/{page}/")] }),
            _ => json!({ "tags": [format!("page-{page}")] }),
        };
        if rng.bool() {
            purge["wait"] = "200ms".into();
        }

        let answer: Value = serde_json::from_str(&order(&admin, &purge.to_string())?.1).ok()?;

        self.stored[page].lock().unwrap().push((Instant::now(), version));
        self.confirmed[at][page].fetch_max(version, SeqCst);
        for name in answer["confirmed"].as_array()? {
            let at = NAMES.iter().position(|known| name == known).unwrap();
            self.confirmed[at][page].fetch_max(version, SeqCst);
            self.confirmations.fetch_add(1, SeqCst);
        }
        Some(())
    }
}

/// Ends the load, also when the test fails.
struct StopOnDrop<'a>(&'a PurgeLog);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn no_edge_serves_a_page_after_confirming_its_purge_or_later_than_the_bound() {
    let mut rng = forestall_testing::random();
    let rounds = forestall_testing::env_number("FORESTALL_ROUNDS").unwrap_or(10);
    let mut scene = Scene::new();
    let purge_log = &PurgeLog::default();
    let origin = &scene.origin.clone();
    let mut edges = [0, 1, 2].map(|at| Some(scene.warm(at, KEYS)));

    thread::scope(|scope| {
        let _ending = StopOnDrop(purge_log);
        for turn in 0..8 {
            let mut rng = rng.fork();
            scope.spawn(move || {
                while !purge_log.is_over.load(SeqCst) {
                    let (_, pause) = match turn % 2 {
                        0 => (purge_log.read(rng.usize(..3), rng.usize(..PAGES)), 2),
                        _ => (purge_log.change(origin, &mut rng), 50),
                    };
                    sleep(Duration::from_millis(pause));
                }
            });
        }
        for round in 0..rounds {
            (0..3).for_each(|at| purge_log.list(at, edges[at].as_ref()));
            let before = purge_log.confirmations.load(SeqCst);
            eventually("purges are confirmed", || {
                purge_log.confirmations.load(SeqCst) > before + 10
            });

            let at = rng.usize(..3);
            let fault = round % 5;
            scene.links[at].cut(fault == 0);
            if fault >= 2 {
                scene.nats.kill();
            }
            if fault % 2 == 1 {
                purge_log.list(at, None);
                edges[at] = None;
            }
            if fault == 4 {
                std::fs::remove_dir_all(scene.nats.data()).unwrap();
            }
            // Some faults end within the bound, and some outlast it.
            sleep(MAX_LAG.mul_f64(rng.f64() * 1.5 + if fault == 0 { 1.0 } else { 0.0 }));
            purge_log.list(at, Some(edges[at].get_or_insert_with(|| scene.start(at, KEYS))));
            sleep(MAX_LAG.mul_f64(rng.f64() / 2.0));
            scene.links[at].cut(false);
            if fault >= 2 {
                scene.nats.start();
            }
        }
    });

    let edges = edges.map(|edge| current(edge.unwrap()));
    let version = origin.change(0);
    eventually("all confirm", || scene.purge(&edges[0], "--all --wait").1.contains("3 of 3"));
    edges.iter().for_each(|edge| assert_eq!(get(edge, 0), Page::Fetched(version)));
    let PurgeLog { reads, hits, confirmations, .. } = purge_log;
    println!(
        "{rounds} faults, {reads:?} responses, {hits:?} hits, {confirmations:?} confirmations"
    );
    assert!(hits.load(SeqCst) > 0);
}

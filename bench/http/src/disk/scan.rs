//! What URLs that are asked for once write, and what they cost a hot set beside them.

use std::cell::Cell;

use super::{object, start, wait_for_writes};
use crate::client::get_all;
use crate::nginx::{Nginx, OBJECT_BYTES};
use crate::process::written_bytes;
use crate::testbed::{Testbed, random_bytes};
use crate::verdicts::Verdicts;

const WRITTEN_PERCENT_MAX: f64 = 2.0;
const POINTS_LOST_MAX: f64 = 1.0;

/// One edge's run.
struct Outcome {
    hit_percent: f64,
    written_bytes: u64,
}

pub(super) async fn run(
    testbed: &Testbed,
    origin: &Nginx,
    urls: u32,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let alone = measure(testbed, origin, urls, false).await?;
    let beside = measure(testbed, origin, urls, true).await?;
    let bytes = f64::from(urls) * OBJECT_BYTES as f64;
    let written = (beside.written_bytes as f64 - alone.written_bytes as f64) / bytes * 100.0;
    let lost = alone.hit_percent - beside.hit_percent;
    println!(
        "| | Hot set alone | Beside {urls} one-hit URLs | Difference | Target |\n|---|--:|--:|--:|---|"
    );
    println!(
        "| Written, MB | {:.1} | {:.1} | {written:.2}% of their bytes | {} |",
        alone.written_bytes as f64 / 1e6,
        beside.written_bytes as f64 / 1e6,
        verdicts.under("bytes written", written, WRITTEN_PERCENT_MAX)
    );
    println!(
        "| The hot set's hits | {:.2}% | {:.2}% | {lost:.2} points | {} |",
        alone.hit_percent,
        beside.hit_percent,
        verdicts.at_most("hits lost", lost, POINTS_LOST_MAX)
    );
    Ok(())
}

/// The hot set is a twentieth as many objects as the scan, with Zipf's popularity, and gets one
/// request for every two of the scan's. Memory holds a tenth of it, and the disk all of it but
/// only an eighth of the scan. The first fifth of the run is a warm-up for the hit ratio.
async fn measure(
    testbed: &Testbed,
    origin: &Nginx,
    urls: u32,
    has_scan: bool,
) -> anyhow::Result<Outcome> {
    let hot = urls / 20;
    let body = random_bytes(OBJECT_BYTES);
    let bytes = |objects: u32| u64::from(objects) * OBJECT_BYTES as u64;
    let flags = format!("--memory {} --disk {}", bytes(hot) / 10, bytes(urls) / 8);
    let edge = start(testbed, origin, &testbed.folder()?, &flags)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let hot_requests = Cell::new(0);
    let hits = Cell::new(0);
    let paths = (0..urls / 2).flat_map(|step| {
        let popular = object("hot", f64::from(hot).powf(rng.f64()) as u32);
        if has_scan {
            vec![object("once", 2 * step), object("once", 2 * step + 1), popular]
        } else {
            vec![popular]
        }
    });
    let warm_up = urls / 10;
    get_all(edge.address, paths, |response| {
        if response.path.contains("/hot/") {
            hot_requests.set(hot_requests.get() + 1);
            hits.set(
                hits.get()
                    + u32::from(hot_requests.get() > warm_up && response.has_cache_status("hit")),
            );
        }
        response.expect_status(200)?.expect_body(&body)
    })
    .await?;
    wait_for_writes(&edge).await?;
    let hit_percent = f64::from(hits.get()) / f64::from(hot_requests.get() - warm_up) * 100.0;
    Ok(Outcome { hit_percent, written_bytes: written_bytes(edge.process.pid())? })
}

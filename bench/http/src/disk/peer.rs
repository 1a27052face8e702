//! Fills and disk hits, beside nginx's `proxy_cache`.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::ensure;
use nix::unistd::{Pid, sync};

use super::{Options, object, start, wait_for_writes};
use crate::client::{Protocol, get_all};
use crate::load::{Expected, Load};
use crate::nginx::{Nginx, OBJECT_BYTES};
use crate::pairs::{Comparison, Run, Side};
use crate::perf::{self, Unwind};
use crate::process::{cpu_time, written_bytes};
use crate::testbed::{Testbed, random_bytes};
use crate::verdicts::Verdicts;

const WRITTEN_MAX: f64 = 1.3;
const FILLS_RATIO_MIN: f64 = 2.0;
const HIT_RATIO_MAX: f64 = 1.0;

/// One contender's filling.
struct Fills {
    seconds: f64,
    cpu_seconds: f64,
}

pub(super) async fn run(
    testbed: &Testbed,
    origin: &Nginx,
    objects: u32,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let our_dir = testbed.folder()?;
    let their_dir = testbed.folder()?;
    let bytes = u64::from(objects) * OBJECT_BYTES as u64;
    let flags = format!("--admit always --memory {} --disk {}", bytes / 100, bytes * 4);
    let start_edge = || start(testbed, origin, &our_dir, &flags);
    let start_nginx =
        || Nginx::on_disk(testbed, origin.address, &their_dir, &options.nginx_open_files);
    let edge = start_edge()?;
    let nginx = start_nginx()?;
    let mut paths: Vec<_> = (0..objects).map(|number| object("peer", number)).collect();

    eprintln!("filling the edge, and then nginx");
    let ours = fill(edge.address, edge.process.pid(), &paths).await?;
    wait_for_writes(&edge).await?;
    let theirs = fill(nginx.address, nginx.workers[0], &paths).await?;
    sync();
    let written = [written_bytes(edge.process.pid())?, written_bytes(nginx.workers[0])?];

    // nginx keeps running for its hits: after a start it takes minutes to load its keys.
    drop(edge);
    let edge = start_edge()?;
    let from_disk = Cell::new(0);
    let body = random_bytes(OBJECT_BYTES);
    get_all(edge.address, paths.clone(), |response| {
        from_disk.set(from_disk.get() + u32::from(response.has_cache_status("detail=disk")));
        response.expect_body(&body)
    })
    .await?;

    eprintln!("disk hits, the edge / nginx");
    fastrand::Rng::with_seed(1).shuffle(&mut paths);
    let expected = Expected { status: 200, body_bytes: OBJECT_BYTES };
    let load = Load::browser(testbed, Protocol::Http1, &paths, expected)?;
    let counts = async || {
        let hits = edge.counter("forestall_cache_hits_total").await?;
        anyhow::Ok((hits, edge.counter("forestall_disk_hits_total").await?))
    };
    let before = counts().await?;
    let origin_requests = origin.requests().await?;
    let hits = Comparison::measure(options.schedule.pairs, async |side| match side {
        Side::Subject => {
            Run::measure(&load, edge.address, edge.process.pid(), options.schedule.seconds)
        }
        Side::Reference => {
            Run::measure(&load, nginx.address, nginx.workers[0], options.schedule.seconds)
        }
    })
    .await?;
    if let Some(file) = &options.perf {
        perf::record(testbed, &edge, &load, options.schedule.seconds, Unwind::FramePointers, file)?;
    }
    let after = counts().await?;
    let misses = origin.requests().await? - origin_requests - 1;
    let disk_share = (after.1 - before.1) as f64 / (after.0 - before.0) as f64;
    ensure!(misses == 0, "{misses} requests missed");
    ensure!(disk_share > 0.95, "only {disk_share} of the edge's hits were from the disk");

    drop(nginx);
    let nginx = start_nginx()?;
    let origin_requests = origin.requests().await?;
    fill(nginx.address, nginx.workers[0], &paths).await?;
    let kept = [from_disk.get(), objects - (origin.requests().await? - origin_requests - 1) as u32]
        .map(f64::from);

    let amplification =
        [0, 1].map(|side| written[side] as f64 / (kept[side] * OBJECT_BYTES as f64));
    let rates = [kept[0] / ours.seconds, kept[1] / theirs.seconds];
    let micros = [&ours, &theirs].map(|fills| fills.cpu_seconds * 1e6 / f64::from(objects));
    let row = |name: &str, [ours, theirs]: [f64; 2], digits: usize, verdict: String| {
        println!(
            "| {name} | {ours:.digits$} | {theirs:.digits$} | {:.2} | {verdict} |",
            ours / theirs
        );
    };
    println!("| | Forestall | nginx | Ratio | Target |\n|---|--:|--:|--:|---|");
    row("Objects that hit from disk after a restart", kept, 0, String::new());
    let verdict = verdicts.at_most("bytes written", amplification[0], WRITTEN_MAX);
    row("Bytes written for each byte cached", amplification, 2, verdict);
    row(
        "Fills a second",
        rates,
        0,
        verdicts.at_least("fills", rates[0] / rates[1], FILLS_RATIO_MIN),
    );
    row("CPU per fill, µs", micros, 1, String::new());
    println!(
        "\n| Disk hit, µs | nginx, µs | Ratio | Range | From the disk | Target |\n|--:|--:|--:|--:|--:|---|"
    );
    let verdict = verdicts.at_most("disk hits", hits.ratio, HIT_RATIO_MAX);
    println!("| {} | {:.1}% | {verdict} |", hits.cells(), disk_share * 100.0);
    Ok(())
}

async fn fill(address: SocketAddr, pid: Pid, paths: &[String]) -> anyhow::Result<Fills> {
    // So that neither pays for the other's writes.
    sync();
    let body = random_bytes(OBJECT_BYTES);
    let started = Instant::now();
    let cpu = cpu_time(pid)?;
    get_all(address, paths.to_vec(), |response| response.expect_status(200)?.expect_body(&body))
        .await?;
    Ok(Fills {
        seconds: started.elapsed().as_secs_f64(),
        cpu_seconds: (cpu_time(pid)? - cpu).as_secs_f64(),
    })
}

//! What a purge costs as a fleet grows: real edges on one core, and NATS on the other.
//!
//! In a real fleet each edge has its own machine, so NATS's CPU is the figure that carries over.
//! The wait is an upper limit, apart from the network, since here the edges take turns.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use tokio::time::sleep;

use crate::edge::Edge;
use crate::process::{Process, cpu_time, resident_bytes};
use crate::testbed::Testbed;

/// Each edge signs the roster once in this time, and asks for the newest purge twice.
const IDLE: Duration = Duration::from_secs(10);
const WAITS: u32 = 9;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The fleet's sizes, rising. Each edge is a process of its own
    #[arg(long, value_delimiter = ',', default_value = "10,100,1000")]
    edges: Vec<u32>,
    /// Purges that are sent one after another, without waiting for the edges
    #[arg(long, default_value_t = 500)]
    purges: u32,
}

pub(crate) async fn run(testbed: &Testbed, options: &Options) -> anyhow::Result<()> {
    let folder = testbed.folder()?;
    let mut command = Command::new("nats-server");
    command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]).arg(&folder);
    let mut nats = Process::start(command, testbed.load_core, &folder)?;
    let address = nats.wait_until(|output| {
        let (_, rest) = output.split_once("client connections on ")?;
        Some(rest.split_once('\n')?.0.to_owned())
    })?;

    println!(
        "| Edges | `--wait`, ms | NATS for it, ms | NATS for a purge, ms | An edge for a purge, µs \
         | NATS at rest, % of a core | NATS, MB |\n|--:|--:|--:|--:|--:|--:|--:|"
    );
    let mut edges = Vec::new();
    for &size in &options.edges {
        eprintln!("growing to {size} edges");
        for name in edges.len()..size as usize {
            let settings = format!(
                "fleet = {{ nats = '{address}', edge = '{name}' }}\n\
                 [[site]]\nroute = [{{ path = '/*', origin = 'http://127.0.0.1:9' }}]"
            );
            edges.push(Edge::configured(testbed, &settings, &["--disk", "0", "--memory", "4MiB"])?);
        }
        for edge in &edges {
            let started = Instant::now();
            while edge.counter("forestall_fleet_current").await? == 0 {
                ensure!(started.elapsed() < IDLE, "an edge did not catch up");
                sleep(Duration::from_millis(10)).await;
            }
        }
        measure(&nats, &edges, options.purges).await?;
    }
    Ok(())
}

async fn measure(nats: &Process, edges: &[Edge], purges: u32) -> anyhow::Result<()> {
    let first = &edges[0];
    let last = &edges[edges.len() - 1];
    let cpu = || anyhow::Ok([cpu_time(nats.pid())?, cpu_time(last.process.pid())?]);
    let resting = cpu()?;
    sleep(IDLE).await;

    let mut admin = first.admin().await?;
    let waiting = cpu()?;
    let mut waits = Vec::new();
    // It is answered with a 200 only if every edge has confirmed.
    let awaited = json!({ "tags": ["awaited"], "wait": "20s" });
    for _ in 0..WAITS {
        let started = Instant::now();
        first.purge(&mut admin, awaited.clone()).await?;
        waits.push(started.elapsed());
    }
    waits.sort();

    let received = last.counter("forestall_fleet_received_total").await?;
    let purging = cpu()?;
    for number in 0..purges {
        let url = format!("https://shop.example/products/{number}");
        first.purge(&mut admin, json!({ "urls": [url] })).await?;
    }
    first.purge(&mut admin, awaited).await?;
    let done = cpu()?;
    let applied = last.counter("forestall_fleet_received_total").await? - received;
    ensure!(applied == u64::from(purges) + 1, "the last edge applied {applied} purges");

    let millis = |time: Duration, count: u32| time.as_secs_f64() * 1e3 / f64::from(count);
    println!(
        "| {} | {:.1} | {:.1} | {:.2} | {:.0} | {:.1} | {:.0} |",
        edges.len(),
        millis(waits[waits.len() / 2], 1),
        millis(purging[0] - waiting[0], WAITS),
        millis(done[0] - purging[0], purges),
        millis(done[1] - purging[1], purges) * 1e3,
        (waiting[0] - resting[0]).div_duration_f64(IDLE) * 100.0,
        resident_bytes(nats.pid())? as f64 / 1e6,
    );
    Ok(())
}

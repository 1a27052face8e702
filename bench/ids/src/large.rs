//! A large set: the peak memory of the publisher and the edge through rebuilds, and the CPU that a
//! refusal takes beside a cache hit.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http::Response;

use crate::client::{Client, Protocol, SITE};
use crate::load::{Expected, Load, browser_request, wire_form};
use crate::pairs::{Comparison, Run, Schedule, Side};
use crate::process::peak_megabytes;
use crate::servers::{Server, origin};
use crate::testbed::{Testbed, random_bytes};
use crate::verdicts::Verdicts;

const HIT_BYTES: usize = 1024;
/// So many different ids that their probes do not stay in the processor's cache.
const ABSENT_IDS: u64 = 200_000;
const SLACK_MEGABYTES: f64 = 100.0;

#[derive(clap::Args)]
pub(crate) struct Large {
    /// Ids in the set
    #[arg(long, default_value_t = 50_000_000)]
    ids: u64,
    /// How often a fifth of the ids is replaced, so that the edge must download it again
    #[arg(long, default_value_t = 2)]
    rebuilds: u64,
    /// Measure only this
    #[arg(long, value_parser = ["memory", "cpu"])]
    only: Option<String>,
    #[command(flatten)]
    schedule: Schedule,
}

impl Large {
    pub(crate) async fn run(self, testbed: &Testbed) -> Result<()> {
        let (file, mut verdicts) = (testbed.folder()?.join("ids"), Verdicts::default());
        write_ids(&file, 0..self.ids)?;
        let origin = start_origin()?;
        let flags =
            ["--source", file.to_str().unwrap_or_default(), "--key", "int", "--every", "1h"];

        if self.only.as_deref() != Some("cpu") {
            let mut publisher = Server::publisher(testbed, &flags).await?;
            let mut edge = Server::edge(testbed, origin, Some(&publisher)).await?;
            write_ids(&file, self.ids / 1000..self.ids)?;
            publisher.await_metric("publisher_scans_total", 2.0).await?;
            // An edge polls three times a lease.
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            let downloads = publisher.metric("publisher_downloads_total").await? - 1.0;
            println!("Deleting 0.1% of the ids cost the edge {downloads} downloads.\n");
            // A fifth of the ids is enough for a download. New ones keep the filter's size.
            for round in 1..=self.rebuilds {
                let first = round * self.ids / 5;
                write_ids(&file, first..first + self.ids)?;
                edge.await_metric("id_downloads_total", 1.0 + downloads + round as f64).await?;
            }
            let filter = publisher.metric("publisher_snapshot_bytes").await? / 1e6;
            println!("{} ids make a filter of {filter:.1} MB.\n", self.ids);
            println!("| Process | Peak, MB | Target |\n|---|---|---|");
            for (name, server) in [("publisher", &publisher), ("edge", &edge)] {
                let peak = peak_megabytes(server.process.pid())?;
                let target = verdicts.under(name, peak, (3.0 * filter + SLACK_MEGABYTES).floor());
                println!("| {name} | {peak:.0} | {target} |");
            }
        }
        if self.only.as_deref() != Some("memory") {
            write_ids(&file, 0..self.ids)?;
            let publisher = Server::publisher(testbed, &flags).await?;
            println!(
                "\nA scan takes {:.1} s.\n",
                publisher.metric("publisher_scan_seconds").await?
            );
            let edge = Server::edge(testbed, origin, Some(&publisher)).await?;
            let comparison = self.compare(testbed, &edge).await?;
            let target = verdicts.at_most("a refusal's CPU", comparison.ratio, 1.0);
            println!(
                "| Refusal, µs | 1 KB hit, µs | Ratio | Range | Target |\n|---|---|---|---|---|"
            );
            println!("| {} | {target} |", comparison.cells());
        }
        verdicts.finish()
    }

    /// The hit is of one URL, on a route without a gate. The refusals pay for their false positives
    /// and audits, which go to the origin.
    async fn compare(&self, testbed: &Testbed, edge: &Server) -> Result<Comparison> {
        let mut client = Client::connect(edge.address, Protocol::Http1).await?;
        client.send(browser_request("/hit")?).await?.expect_status(200)?;
        let hit = client.send(browser_request("/hit")?).await?;
        anyhow::ensure!(hit.has_cache_status("hit"), "/hit is not cached");
        let absent = (0..ABSENT_IDS).map(|n| format!("/things/{}", self.ids + n));
        let refusals = load(testbed, absent, Expected { status: 404, body_bytes: 0 })?;
        let expected = Expected { status: 200, body_bytes: HIT_BYTES };
        let hits = load(testbed, ["/hit".to_owned()].into_iter(), expected)?;
        let run = async |side| {
            let load = if side == Side::Subject { &refusals } else { &hits };
            Run::measure(load, edge.address, edge.process.pid(), self.schedule.seconds)
        };
        Comparison::measure(self.schedule.pairs, run).await
    }
}

/// A browser's requests, each with an id such as a load balancer adds.
///
/// wrk's Lua hashes a long string by a few of its bytes, one group a quarter of the way in. If the
/// requests are all alike there, it takes many minutes to load them.
fn load(
    testbed: &Testbed,
    paths: impl Iterator<Item = String>,
    expected: Expected,
) -> Result<Load> {
    let browser = browser_request("/")?;
    let lines = browser.headers().iter().map(|(name, value)| Ok((name.as_str(), value.to_str()?)));
    let lines: Vec<_> = lines.collect::<Result<_>>()?;
    let requests = paths.map(|path| {
        let id = format!("{:032x}", fastrand::u128(..));
        let first = [("host", SITE), ("x-request-id", &id)];
        wire_form(&path, first.into_iter().chain(lines.iter().copied()))
    });
    Load::raw(testbed, requests, expected)
}

fn write_ids(file: &Path, ids: impl Iterator<Item = u64>) -> Result<()> {
    let draft = file.with_extension("draft");
    let mut output = BufWriter::new(File::create(&draft)?);
    for id in ids {
        writeln!(output, "{id}")?;
    }
    output.flush()?;
    Ok(fs::rename(draft, file)?)
}

/// On a thread of its own, since this one waits for the load.
fn start_origin() -> Result<SocketAddr> {
    let answer = |path: String| async move {
        let response = match path.as_str() {
            "/hit" => Response::builder()
                .header("cache-control", "max-age=86400")
                .body(random_bytes(HIT_BYTES).into()),
            _ => Response::builder()
                .status(404)
                .header("cache-control", "no-store")
                .body(Bytes::new()),
        };
        response.expect("our own words")
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (started, address) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let _ = started.send(origin(answer).await);
            std::future::pending::<()>().await;
        });
    });
    address.recv().map_err(|_| anyhow!("the origin's thread ended"))?
}

//! Stripping's share of the running edge's CPU, with 120 names to strip.
//!
//! The edge serves 1 KB hits to the criterion benchmark's own requests. A sample counts as
//! stripping if `strip_headers` is on the stack.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::value_parser;

use crate::client::{Client, Protocol};
use crate::edge::Edge;
use crate::load::{Expected, Load, wire_form};
use crate::nginx::{Nginx, SMALL_BYTES};
use crate::pairs::Run;
use crate::perf::{self, Samples, Unwind};
use crate::testbed::{Testbed, random_bytes};

const PATH: &str = "/hit/1k";
const PERCENT_MAX: f64 = 2.5;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the edge is timed, and then sampled
    #[arg(long, value_name = "S", default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Keep the recording
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
}

pub(crate) async fn run(testbed: &Testbed, options: &Options) -> anyhow::Result<()> {
    let origin = Nginx::origin(testbed)?;
    let requests = bench_headers::requests().into_iter().map(|request| {
        wire_form(PATH, request.lines.iter().map(|(name, value)| (name.as_str(), *value)))
    });
    let load = Load::raw(testbed, requests, Expected { status: 200, body_bytes: SMALL_BYTES })?;
    let names = bench_headers::internal_names();
    let flags: Vec<_> = names.iter().flat_map(|name| ["--strip", name]).collect();
    let edge = Edge::proxy(testbed, origin.address, &flags)?;

    let file = options.perf.clone().unwrap_or(testbed.folder()?.join("perf.data"));
    let (run, samples) = sample(testbed, &origin, &edge, &load, options.seconds, &file).await?;
    let percent = |part| 100.0 * part as f64 / samples.all as f64;
    let share = percent(samples.matching);
    println!("| CPU per hit, µs | Stripping | Samples | Kernel |\n|--:|--:|--:|--:|");
    println!(
        "| {:.2} | {share:.1}% | {} of {} | {:.0}% |",
        run.micros,
        samples.matching,
        samples.all,
        percent(samples.kernel),
    );
    ensure!(share <= PERCENT_MAX, "stripping takes more than {PERCENT_MAX}% of a hit");
    Ok(())
}

async fn sample(
    testbed: &Testbed,
    origin: &Nginx,
    edge: &Edge,
    load: &Load,
    seconds: u32,
    file: &Path,
) -> anyhow::Result<(Run, Samples)> {
    load.run(edge.address, 1)?;
    let response = Client::connect(edge.address, Protocol::Http1).await?.get(PATH).await?;
    response
        .expect_status(200)?
        .expect_body(&random_bytes(SMALL_BYTES))?
        .expect_cache_status("hit")?;

    let forwarded_before = origin.requests().await?;
    let run = Run::measure(load, edge.address, edge.process.pid(), seconds)?;
    perf::record(testbed, edge, load, seconds, Unwind::Dwarf(2048), file)?;
    let misses = origin.requests().await? - forwarded_before - 1;
    ensure!(misses == 0, "{misses} requests were not hits");

    let samples = Samples::count(file, is_stripping)?;
    ensure!(samples.matching > 0, "no sample is in `strip_headers`; does the binary have symbols?");
    ensure!(samples.kernel > 0, "perf may not sample the kernel, so every share would be too high");
    Ok((run, samples))
}

fn is_stripping(frame: &str) -> bool {
    frame.contains("strip_headers")
}

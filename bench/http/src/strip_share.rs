//! Stripping's share of the running edge's CPU, beside what the benchmark of it predicts.
//!
//! The edge serves 1 KB hits to the criterion benchmark's own requests. A sample counts as
//! stripping if one of the edge's functions for it is on the stack. The slow methods come
//! from a second build, with `../../headers/stand-in` in place of `forestall-headers`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::value_parser;

use crate::client::{Client, Protocol};
use crate::edge::Edge;
use crate::load::{Expected, Load, wire_form};
use crate::nginx::{Nginx, SMALL_BYTES};
use crate::pairs::Run;
use crate::perf::{self, Samples, Unwind};
use crate::testbed::{Testbed, random_bytes};

const PATH: &str = "/hit/1k";
const OURS: &str = "forestall-headers";
const METHODS: [&str; 3] = ["remove-each", "hash-set", OURS];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The edge, built with the stand-in crate
    #[arg(long, value_name = "PATH")]
    stand_in: PathBuf,
    /// The timings that `make bench-headers` leaves
    #[arg(long, value_name = "FILE", default_value = "bench/target/tmp/strip-nanoseconds.json")]
    benchmark: PathBuf,
    /// How long each method is timed, and then sampled
    #[arg(long, value_name = "S", default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Keep the recordings, as FILE.METHOD
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
}

pub(crate) async fn run(testbed: &Testbed, options: &Options) -> anyhow::Result<()> {
    let timings = fs::read(&options.benchmark).with_context(|| {
        format!("cannot read {}; run `make bench-headers`", options.benchmark.display())
    })?;
    let timings: HashMap<String, f64> = serde_json::from_slice(&timings)?;
    let origin = Nginx::origin(testbed)?;
    let requests = bench_headers::requests().into_iter().map(|request| {
        wire_form(PATH, request.lines.iter().map(|(name, value)| (name.as_str(), *value)))
    });
    let load = Load::raw(testbed, requests, Expected { status: 200, body_bytes: SMALL_BYTES })?;

    let recordings = options.perf.clone().unwrap_or(testbed.folder()?.join("perf.data"));
    let mut table = Vec::new();
    for method in METHODS {
        eprintln!("sampling {method}");
        let benchmark_nanos =
            timings.get(method).with_context(|| format!("no timing of {method}"))?;
        let edge = start(testbed, &origin, method, options)?;
        let file = recordings.with_added_extension(method);
        let (run, samples) = sample(testbed, &origin, &edge, &load, options.seconds, &file).await?;
        let percent = |part| 100.0 * part as f64 / samples.all as f64;
        // A hit strips twice. The benchmark times the request, and the response has fewer headers.
        let one_call = 100.0 * benchmark_nanos / (run.micros * 1e3);
        table.push(format!(
            "| {method} | {:.2} | {benchmark_nanos:.0} | {one_call:.1} to {:.1}% | {:.1}% | {} of {} | {:.0}% |",
            run.micros,
            2.0 * one_call,
            percent(samples.matching),
            samples.matching,
            samples.all,
            percent(samples.kernel),
        ));
    }
    println!(
        "| Method | CPU per hit, µs | Benchmark, ns | Predicted | Sampled | Samples | Kernel |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|\n{}", table.join("\n"));
    Ok(())
}

fn start(
    testbed: &Testbed,
    origin: &Nginx,
    method: &str,
    options: &Options,
) -> anyhow::Result<Edge> {
    let names = bench_headers::internal_names();
    let flags: Vec<_> = names.iter().flat_map(|name| ["--strip", name]).collect();
    if method == OURS {
        return Edge::proxy(testbed, origin.address, &flags);
    }
    let mut command = Command::new(std::path::absolute(&options.stand_in)?);
    command.env("STRIP_METHOD", method);
    let mut edge = Edge::proxy_from(command, testbed, origin.address, &flags)?;
    let notice = format!("stand-in: stripping by {method}");
    let is_slow = edge.process.wait_until(|output| Some(output.contains(&notice)))?;
    ensure!(is_slow, "{} was not built with the stand-in crate", options.stand_in.display());
    Ok(edge)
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

/// This takes in `would_strip_headers`. A tail call leaves the edge's function no frame, so the
/// set's own counts as well.
fn is_stripping(frame: &str) -> bool {
    frame.contains("strip_headers") || frame.contains("NameSet") && frame.contains("::strip")
}

//! Times the stripping of one request by each method, and holds ours to its targets.
//!
//! Criterion measures one method after another, and a shared machine drifts meanwhile. So
//! the methods take turns over several rounds, and ratios are taken within a round.

mod methods;

// The library does not export its trie, so the row without quick rejects compiles its source.
#[path = "../../../../crates/headers/src/alphabet.rs"]
#[allow(dead_code, unused_imports, reason = "only exact lookups are built here")]
mod alphabet;
#[path = "../../../../crates/headers/src/trie.rs"]
#[allow(dead_code, reason = "only exact lookups are built here")]
mod trie;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use bench_headers::Request;
use criterion::{BatchSize, Criterion};
use http::HeaderMap;

use crate::methods::{Method, OURS, REMOVE_EACH, TRIE_HARD};

const ROUNDS: usize = 5;

/// How many times as fast as each of these peers ours must be.
const TARGETS: [(&str, f64); 2] = [(REMOVE_EACH, 9.0), (TRIE_HARD, 1.5)];

/// Few enough maps to stay in the processor's cache, as a request does that was just parsed.
const BATCH: BatchSize = BatchSize::NumIterations(16);

/// Nanoseconds per request, for each method and round.
type Timings = BTreeMap<&'static str, Vec<f64>>;

fn main() -> anyhow::Result<()> {
    let names = bench_headers::internal_names();
    let requests = bench_headers::requests();
    let methods = methods::all(&names)?;
    check(&methods, &names, &requests)?;

    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let output = scratch.join("criterion");
    let started = SystemTime::now();
    measure(&methods, &requests, &output);

    let timings: Option<Timings> = methods
        .iter()
        .map(|method| {
            let rounds = (1..=ROUNDS).map(|round| estimate(&output, round, method, started));
            Some((method.name, rounds.collect::<Option<_>>()?))
        })
        .collect();
    let Some(timings) = timings else {
        eprintln!("Not every method was timed in this run, so the targets were not judged.");
        return Ok(());
    };

    report(&timings)
}

/// A method that is fast and wrong must not be timed.
fn check(methods: &[Method], names: &[String], requests: &[Request]) -> anyhow::Result<()> {
    for request in requests {
        let lines = request.lines.iter().filter(|(name, _)| !names.contains(name));
        let expected: HeaderMap = Request { lines: lines.cloned().collect() }.parse();
        for method in methods {
            let mut headers = request.parse();
            (method.strip)(&mut headers);
            ensure!(headers == expected, "{} left {headers:?} of {request:?}", method.name);
        }
    }
    Ok(())
}

fn measure(methods: &[Method], requests: &[Request], output: &Path) {
    let mut criterion = Criterion::default()
        .output_directory(output)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .sample_size(30)
        .nresamples(5_000)
        .configure_from_args();
    let mut requests = requests.iter().cycle();
    let mut parse_next = || requests.next().expect("a cycle never ends").parse();
    for round in 1..=ROUNDS {
        let mut group = criterion.benchmark_group(format!("round-{round}"));
        for method in methods {
            group.bench_function(method.name, |bencher| {
                bencher.iter_batched_ref(&mut parse_next, &method.strip, BATCH);
            });
        }
        group.finish();
    }
}

/// Criterion's median, unless a filter or `--test` kept this run from making one.
fn estimate(output: &Path, round: usize, method: &Method, started: SystemTime) -> Option<f64> {
    let path = output.join(format!("round-{round}/{}/new/estimates.json", method.name));
    fs::metadata(&path).ok()?.modified().ok().filter(|&written| written >= started)?;
    let estimates: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    estimates["median"]["point_estimate"].as_f64()
}

fn report(timings: &Timings) -> anyhow::Result<()> {
    let mut rows = Vec::from_iter(timings);
    rows.sort_by(|(_, a), (_, b)| median(b).total_cmp(&median(a)));

    println!("\n| Method | ns per request | Times ours | Range of {ROUNDS} rounds | Target |");
    println!("|---|--:|--:|--:|---|");
    let mut missed = Vec::new();
    for (name, rounds) in rows {
        let mut ratios: Vec<_> = rounds.iter().zip(&timings[OURS]).map(|(a, b)| a / b).collect();
        ratios.sort_by(f64::total_cmp);
        let (least, ratio, most) = (ratios[0], median(&ratios), ratios[ROUNDS - 1]);
        let verdict = match TARGETS.iter().find(|(peer, _)| peer == name) {
            None => String::new(),
            Some(&(_, target)) if ratio >= target => format!("at least {target}: met"),
            Some((_, target)) => {
                missed.push(*name);
                format!("at least {target}: MISSED")
            }
        };
        let nanoseconds = median(rounds);
        println!(
            "| {name} | {nanoseconds:.0} | {ratio:.2} | {least:.2} to {most:.2} | {verdict} |"
        );
    }
    ensure!(missed.is_empty(), "stripping missed its target against {}", missed.join(" and "));
    Ok(())
}

/// Of an odd number of values.
fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

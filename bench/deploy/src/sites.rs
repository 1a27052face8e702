//! Many sites on one edge, a hundredth of them heavy, behind filters and behind parsed trees.
//!
//! Requests leave on a schedule, and each is timed from the moment that it was due, so a stall
//! counts against every request that it holds up.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;

use crate::edge::Edge;
use crate::path_set::Format;
use crate::store::Store;
use crate::verdicts::Verdicts;
use crate::{paths, percentile, tree};

const CONNECTIONS: usize = 32;

/// The first two differ only in what their front loads, and the targets compare them. The third
/// shows how far that arrangement is from the product.
const CONTENDERS: [(&str, Option<Format>); 3] = [
    ("Filters, in the front", Some(Format::Filter)),
    ("Trees, in the front", Some(Format::Tree)),
    ("The edge alone", None),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 2000)]
    sites: usize,
    /// Requests a second
    #[arg(long, default_value_t = 2000)]
    rate: u32,
    /// The length of one run
    #[arg(long, default_value_t = 5)]
    seconds: u32,
    /// Runs for each contender, each on a new edge
    #[arg(long, default_value_t = 5)]
    runs: u64,
    /// The edge's deployments.memory; the default evicts no site, and the front never does
    #[arg(long, default_value = "4GiB")]
    memory: String,
    /// Keep the store and the trees in this folder, and use them again
    #[arg(long)]
    keep: Option<PathBuf>,
}

struct Request {
    host: String,
    path: String,
    status: u16,
}

/// Heavy sites have 100,000 paths, and one in ten of them 500,000. The rest have 10 to 1,000.
fn size(site: usize) -> usize {
    match (site % 100, site % 1000) {
        (_, 50) => 500_000,
        (50, _) => 100_000,
        _ => 10_f64.powf(1.0 + 2.0 * Rng::with_seed(site as u64).f64()) as usize,
    }
}

pub(crate) fn run(options: &Options, verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let temporary = tempfile::tempdir()?;
    let home = options.keep.as_deref().unwrap_or(temporary.path());
    let sites: Vec<_> =
        (0..options.sites).map(|site| paths::site(size(site), site as u64)).collect();
    let store = home.join("store");
    let front_files = home.join("front");
    if !front_files.exists() {
        fill(home, &front_files, &sites)?;
    }

    let mut figures: [[Vec<f64>; 5]; CONTENDERS.len()] = Default::default();
    for run in 0..options.runs {
        let requests = requests(&sites, (options.rate * options.seconds) as usize, run);
        for turn in 0..CONTENDERS.len() {
            let contender = (turn + run as usize) % CONTENDERS.len();
            let (_, front) = CONTENDERS[contender];
            let edge = match front {
                Some(format) => {
                    Edge::start_behind_front(&store, &options.memory, format, &front_files)?
                }
                None => Edge::start(&store, &options.memory)?,
            };
            let mut times = play(&edge, &requests, options.rate)?;
            ensure!(
                front.is_some() || edge.metric("filters_unavailable")? == 0.0,
                "a site went without its filter; raise --memory"
            );
            let [p75, p99, p999] =
                [0.75, 0.99, 0.999].map(|share| percentile(&mut times, share) * 1e3);
            let found =
                [edge.peak_megabytes()?, p75, p99, p999, edge.metric("deployment_loads_total")?];
            figures[contender].iter_mut().zip(found).for_each(|(all, one)| all.push(one));
        }
    }

    let paths: usize = sites.iter().map(Vec::len).sum();
    println!(
        "\n{} sites with {paths} paths; the median of {} runs, and their range\n",
        sites.len(),
        options.runs
    );
    println!(
        "| | Peak memory, MB | First byte, ms: p75 | p99 | p99.9 | Sites loaded |\n|---|---|---|---|---|---|"
    );
    let medians = figures.each_mut().map(|all| all.each_mut().map(|runs| percentile(runs, 0.5)));
    for ((name, _), (all, medians)) in CONTENDERS.iter().zip(figures.iter().zip(medians)) {
        let cell = |(runs, median): (&Vec<f64>, f64)| {
            format!("{median:.2} ({:.2} to {:.2})", runs[0], runs[runs.len() - 1])
        };
        println!(
            "| {name} | {} |",
            all.iter().zip(medians).map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    let [memory, p99] = [0, 2].map(|at| medians[0][at] / medians[1][at]);
    println!(
        "\n- memory is {memory:.2} of the trees'; {}",
        verdicts.at_most("memory", memory, 0.85)
    );
    println!("- p99 is {p99:.2} of the trees'; {}", verdicts.at_most("p99", p99, 0.9));
    Ok(())
}

/// Deploys every site, and writes its filter and its tree into `front_files`.
fn fill(home: &Path, front_files: &Path, sites: &[Vec<String>]) -> anyhow::Result<()> {
    let store = Store::new(home, None)?;
    let unfinished = home.join("unfinished");
    fs::create_dir_all(&unfinished)?;
    for (site, paths) in sites.iter().enumerate() {
        let host = format!("s{site}.test");
        let filter = store.deploy_paths(&host, paths)?;
        fs::copy(filter, unfinished.join(Format::Filter.file_name(&host)))?;
        fs::write(unfinished.join(Format::Tree.file_name(&host)), tree::json(paths))?;
    }
    Ok(fs::rename(unfinished, front_files)?)
}

/// Sites and their pages are popular by Zipf's law, whatever their size. A fifth are guesses.
fn requests(sites: &[Vec<String>], count: usize, seed: u64) -> Vec<Request> {
    let mut random = Rng::with_seed(seed);
    let mut zipf = |count: usize| (count as f64 + 1.0).powf(random.f64()) as usize - 1;
    let picks: Vec<_> = (0..count).map(|_| zipf(sites.len())).collect();
    let picks: Vec<_> =
        picks.into_iter().map(|site| (site, &sites[site][zipf(sites[site].len())])).collect();
    let request = |(site, real): (usize, &String)| {
        let (path, status) = match random.usize(..5) {
            0 => (format!("{real}.{}", random.u32(..)), 404),
            _ => (real.clone(), 200),
        };
        Request { host: format!("s{site}.test"), path, status }
    };
    picks.into_iter().map(request).collect()
}

/// The seconds from when each request was due to its first byte.
fn play(edge: &Edge, requests: &[Request], rate: u32) -> anyhow::Result<Vec<f64>> {
    // The store's one listing is no part of what is compared.
    edge.connect()?.expect("unknown.test", "/", 404)?;
    let (next, start) = (AtomicUsize::new(0), Instant::now() + Duration::from_millis(100));
    let connection = || {
        let (mut client, mut times) = (edge.connect()?, Vec::new());
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some(Request { host, path, status }) = requests.get(at) else { return Ok(times) };
            let due = start + Duration::from_secs(at as u64) / rate;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            times.push((client.expect(host, path, *status)? - due).as_secs_f64());
        }
    };
    let shares: anyhow::Result<Vec<Vec<f64>>> = thread::scope(|scope| {
        let threads: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(connection)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a client panicked")).collect()
    });
    Ok(shares?.concat())
}

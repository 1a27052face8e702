//! A whole site's traffic: requests for each CPU second, the origins' counted, and bytes written.
//!
//! The contenders get the same requests in the same order, in turns. The first three fifths fill
//! their disks and are not counted, since a cache in service is a full one.

pub(crate) mod api;
mod contenders;
mod traffic;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::driver::{Driver, Pace};
use crate::nginx::Nginx;
use crate::process::{sent_bytes, total_cpu_time, written_bytes};
use crate::testbed::Testbed;
use crate::verdicts::Verdicts;
use api::{Api, Database};
use contenders::{Site, SiteServer};
use traffic::Traffic;

const REQUESTS: usize = 2_500_000;
const WARM_UP: usize = REQUESTS / 5 * 3;
const TURN: usize = 5_000;
const MEMORY_BYTES: usize = 64 << 20;
const DISK_BYTES: usize = 512 << 20;
/// Until its cache loader has run, a minute after its start, nginx looks on disk for every miss.
const NGINX_LOADER_DELAY: Duration = Duration::from_secs(65);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Measure this build of Forestall in nginx's place, to see what a change has done
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Run an nginx for each of these values of `proxy_cache_min_uses`
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "1,2,6,20,100",
        conflicts_with = "baseline"
    )]
    min_uses: Vec<u8>,
}

/// What one contender's counted requests cost.
#[derive(Clone, Copy, Default)]
struct Cost {
    own: Duration,
    origins: Duration,
    /// From the origin of the media, heads included.
    fetched_bytes: u64,
    written_bytes: u64,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let traffic = Traffic::new(REQUESTS);
    let database = Database::find()?;
    let media = Nginx::origin(testbed)?;
    let api = Api::start(testbed, &database).await?;
    let site = Site::new(testbed, &traffic, media.address, api.address)?;
    let mut contenders = vec![site.forestall("Forestall", &testbed.forestall, &database).await?];
    match &options.baseline {
        Some(binary) => contenders.push(site.forestall("Baseline", binary, &database).await?),
        None => {
            for &min_uses in &options.min_uses {
                contenders.push(site.nginx(min_uses)?);
            }
        }
    }
    let started = Instant::now();
    let origins = [&media.workers[..], &api.pids].concat();

    let connect =
        |contender: &SiteServer| Ok((Driver::connect(contender.address)?, traffic.exchanges()));
    let mut loads = contenders.iter().map(connect).collect::<anyhow::Result<Vec<_>>>()?;
    let origins_so_far = || {
        let sent: anyhow::Result<u64> = media.workers.iter().copied().map(sent_bytes).sum();
        anyhow::Ok((total_cpu_time(&origins)?, sent?))
    };
    // Returns what each contender's turn has cost the origins, in CPU time and in bytes.
    let mut round = || -> anyhow::Result<Vec<(Duration, u64)>> {
        let turn = |(driver, exchanges): &mut (_, _)| {
            let before = origins_so_far()?;
            Driver::run(driver, Iterator::take(exchanges, TURN), Pace::Full)?;
            let after = origins_so_far()?;
            Ok((after.0 - before.0, after.1 - before.1))
        };
        loads.iter_mut().map(turn).collect()
    };

    eprintln!("Filling the disks");
    for done in (TURN..=WARM_UP).step_by(TURN) {
        round()?;
        if options.baseline.is_none() {
            let due = NGINX_LOADER_DELAY.mul_f64(done as f64 / WARM_UP as f64);
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
    }
    eprintln!("Measuring");
    let pids: Vec<_> = contenders.iter().map(SiteServer::pids).collect();
    let so_far = |index: usize| {
        let written: anyhow::Result<u64> = pids[index].iter().copied().map(written_bytes).sum();
        anyhow::Ok((total_cpu_time(&pids[index])?, written?))
    };
    let before = (0..contenders.len()).map(so_far).collect::<anyhow::Result<Vec<_>>>()?;
    let mut costs = vec![Cost::default(); contenders.len()];
    for _ in (WARM_UP..REQUESTS).step_by(TURN) {
        for (cost, (spent, sent)) in costs.iter_mut().zip(round()?) {
            cost.origins += spent;
            cost.fetched_bytes += sent;
        }
    }
    // What the edge has deferred is its cost too.
    std::thread::sleep(Duration::from_secs(2));
    for (index, cost) in costs.iter_mut().enumerate() {
        let (spent, written) = so_far(index)?;
        cost.own = spent - before[index].0;
        cost.written_bytes = written - before[index].1;
    }
    report(&traffic, &contenders, &costs, verdicts);
    Ok(())
}

fn report(traffic: &Traffic, contenders: &[SiteServer], costs: &[Cost], verdicts: &mut Verdicts) {
    let (once, other_bytes) = traffic.shape(REQUESTS);
    let once = once * 100.0;
    let others = other_bytes / 1_000_000;
    println!("{once:.1}% of the origin's URLs are asked for once. The others are {others} MB.\n");
    println!(
        "| Contender | Its CPU, s | The origins', s | Requests a CPU second | Fetched, MB \
         | Written, MB | Forestall's requests | Forestall's writes |\n|---|--:|--:|--:|--:|--:|---|---|"
    );
    let rate = |cost: Cost| (REQUESTS - WARM_UP) as f64 / (cost.own + cost.origins).as_secs_f64();
    for (index, (SiteServer { name, .. }, &cost)) in contenders.iter().zip(costs).enumerate() {
        let own = cost.own.as_secs_f64();
        let origins = cost.origins.as_secs_f64();
        let fetched = cost.fetched_bytes / 1_000_000;
        let written = cost.written_bytes / 1_000_000;
        print!("| {name} | {own:.1} | {origins:.1} | {:.0} | {fetched} | {written} |", rate(cost));
        if index == 0 {
            println!(" | |");
            continue;
        }
        let requests = rate(costs[0]) / rate(cost);
        let writes = costs[0].written_bytes as f64 / cost.written_bytes as f64;
        let requests_verdict = verdicts.at_least(&format!("requests beside {name}"), requests, 1.5);
        let writes_verdict = verdicts.at_most(&format!("writes beside {name}"), writes, 0.25);
        println!(" {requests:.2}, {requests_verdict} | {writes:.3}, {writes_verdict} |");
    }
}

//! What a second worker adds to the cost of a request, at the same load for each worker.
//!
//! Workers, load and origin all share two cores. nginx's workers share next to nothing, so its own
//! ratio shows how much of ours is the machine's.

use std::process::Command;

use nix::sched::sched_setaffinity;

use crate::driver::{Driver, Pace};
use crate::nginx::Nginx;
use crate::pairs::{Comparison, Contender, Run};
use crate::process::total_cpu_time;
use crate::rows::{Case, Row, RowSelection};
use crate::testbed::{THIS_THREAD, Testbed};
use crate::verdicts::Verdicts;

const TURN_SECONDS: f64 = 0.2;
/// Of nginx's full load, for each worker. Two such loads and their generator still fit two cores.
const SHARE: f64 = 0.25;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    rows: RowSelection,
    /// How many turns of a fifth of a second each contender gets
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let one = testbed.on_both_cores(1)?;
    let two = testbed.on_both_cores(2)?;
    let origin = Nginx::origin(&one)?;
    println!(
        "| Row | Requests a second for each worker | Two workers, µs | One, µs | Ratio | Range \
         | Target | nginx's ratio |\n|---|--:|--:|--:|--:|--:|---|--:|"
    );
    for case in options.rows.cases_or(&Row::BASIC, testbed)? {
        sched_setaffinity(THIS_THREAD, &testbed.load_core)?;
        let alone = case.nginx(testbed, &origin).await?;
        let rate = case.load(testbed)?.run(alone.address, 2)? as f64 / 2.0 * SHARE;
        sched_setaffinity(THIS_THREAD, &two.load_core)?;

        let edge = async |testbed: &Testbed| {
            case.edge(Command::new(&testbed.forestall), testbed, &origin).await
        };
        let edges = [edge(&two).await?, edge(&one).await?];
        let ours = compare(&case, edges.each_ref().map(|it| it.contender()), rate, options.turns)?;
        case.check_edge(&edges[0]).await?;
        let peers = [case.nginx(&two, &origin).await?, case.nginx(&one, &origin).await?];
        let theirs = compare(&case, peers.each_ref().map(Nginx::contender), rate, options.turns)?;

        let verdict = verdicts.at_most(case.title, ours.ratio, 1.1);
        let title = case.title;
        let cells = ours.cells();
        println!("| {title} | {rate:.0} | {cells} | {verdict} | {:.3} |", theirs.ratio);
    }
    Ok(())
}

/// The first contender has two workers, and the second one.
fn compare(
    case: &Case,
    contenders: [Contender; 2],
    rate: f64,
    turns: u32,
) -> anyhow::Result<Comparison> {
    let connect = |side: usize| case.driver(contenders[side].address);
    // Each worker gets as many connections too.
    let mut drivers = [vec![connect(0)?, connect(0)?], vec![connect(1)?]];
    let mut turn = |side: usize| {
        let pids = &contenders[side].pids;
        let requests = (rate * TURN_SECONDS) as usize;
        let before = total_cpu_time(pids)?;
        std::thread::scope(|scope| {
            let start = |driver| {
                let exchanges = case.exchanges().take(requests);
                scope.spawn(move || Driver::run(driver, exchanges, Pace::Rough(rate)))
            };
            let threads: Vec<_> = drivers[side].iter_mut().map(start).collect();
            let mut ends = threads.into_iter().map(|thread| thread.join());
            ends.try_for_each(|end| {
                end.unwrap_or_else(|it| std::panic::resume_unwind(it)).map(drop)
            })
        })?;
        let all = (requests * drivers[side].len()) as u64;
        anyhow::Ok(Run::new(all, total_cpu_time(pids)? - before).micros)
    };
    let pairs = (0..=turns).map(|_| Ok((turn(0)?, turn(1)?)));
    // The first lets each server grow its pools and buffers.
    Ok(Comparison::of(&pairs.collect::<anyhow::Result<Vec<_>>>()?[1..]))
}

//! The edge's CPU per request, as a ratio to a tuned nginx's, with Varnish beside them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;

use crate::nginx::Nginx;
use crate::pairs::{Comparison, Contender, Run, Schedule};
use crate::rows::{Case, Choice};
use crate::testbed::Testbed;
use crate::varnish::Varnish;
use crate::verdicts::Verdicts;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    schedule: Schedule,
    /// Measure this build of Forestall in Varnish's place, to see what a change has done
    #[arg(long, value_name = "PATH")]
    beside: Option<PathBuf>,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let origin = Nginx::origin(testbed)?;
    let third = if options.beside.is_some() { "The other build" } else { "Varnish" };
    let mut table = Vec::new();
    for case in options.choice.cases(testbed)? {
        eprintln!("{}: µs of Forestall, nginx and {third}", case.title);
        let rounds = measure(&case, testbed, &origin, options).await.context(case.title)?;
        let to_nginx = |at: usize| {
            let pairs = rounds.iter().map(|micros| Some((*micros.get(at)?, micros[1])));
            pairs.collect::<Option<Vec<_>>>().map(|pairs| Comparison::of(&pairs))
        };
        let ours = to_nginx(0).context("the edge runs in every round")?;
        let theirs = to_nginx(2).map_or(" | ".to_owned(), |theirs| {
            format!("{:.2} | {:.3}", theirs.subject_micros, theirs.ratio)
        });
        let verdict = verdicts.at_most(case.title, ours.ratio, case.target);
        table.push(format!("| {} | {} | {verdict} | {theirs} |", case.title, ours.cells()));
    }
    let Schedule { pairs, seconds } = options.schedule;
    println!("Server CPU per request: the median of {pairs} rounds of {seconds} s each.\n");
    println!(
        "| Row | Forestall, µs | nginx, µs | Ratio | Range | Target | {third}, µs | Its ratio |"
    );
    println!("|---|--:|--:|--:|--:|---|--:|--:|\n{}", table.join("\n"));
    Ok(())
}

/// For each round, the microseconds of the edge, of nginx, and of the third contender if any.
async fn measure(
    case: &Case,
    testbed: &Testbed,
    origin: &Nginx,
    options: &Options,
) -> anyhow::Result<Vec<Vec<f64>>> {
    let edge = case.edge(Command::new(&testbed.forestall), testbed, origin).await?;
    let nginx = case.nginx(testbed, origin).await?;
    let mut contenders = vec![edge.contender(), nginx.contender()];
    let (other_build, varnish);
    if let Some(binary) = &options.beside {
        other_build = case.edge(Command::new(binary), testbed, origin).await?;
        contenders.push(other_build.contender());
    } else if case.row.is_plain() {
        varnish = Varnish::start(testbed, origin.address)?;
        case.fill(varnish.address).await?;
        contenders.push(varnish.contender());
    }
    let load = case.load(testbed)?;
    // So that each server grows its pools and buffers.
    Run::in_turns(testbed, &load, &contenders, 1)?;

    let mut rounds = Vec::new();
    for round in 1..=options.schedule.pairs {
        let filtered_before = case.check_edge(&edge).await?;
        let asked_before = origin.requests().await?;
        let runs = Run::in_turns(testbed, &load, &contenders, options.schedule.seconds)?;
        let forwarded = origin.requests().await? - asked_before - 1;
        case.check_forwarded(forwarded, runs.iter().map(|run| run.requests).sum())?;
        case.check_filtered(case.check_edge(&edge).await? - filtered_before, runs[0].requests)?;
        for Contender { address, .. } in &contenders {
            case.ask(*address).await?;
        }
        let micros: Vec<_> = runs.iter().map(|run| run.micros).collect();
        eprintln!("  round {round}: {micros:.2?}, a ratio of {:.3}", micros[0] / micros[1]);
        rounds.push(micros);
    }
    Ok(rounds)
}

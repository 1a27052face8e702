//! The edge's CPU per request, as a ratio to nginx's, to the best peer's and to the floor's.

use std::any::Any;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::value_parser;

use crate::edge::Edge;
use crate::nginx::Nginx;
use crate::pairs::{Comparison, Contender, Run, median};
use crate::rows::{Case, Row, RowSelection, Source, check_logged};
use crate::testbed::Testbed;
use crate::varnish::Varnish;
use crate::verdicts::Verdicts;
use crate::{floor, h2o, haproxy};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    rows: RowSelection,
    /// How many times each row is measured
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each contender is under load in a round
    #[arg(long, value_name = "S", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Measure this earlier build of Forestall too, and require that no row is worse
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
}

/// The kinds of contender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Forestall,
    Baseline,
    Nginx,
    HaProxy,
    H2o,
    Varnish,
    Floor,
}

/// The most CPU that the edge may take in a row, as ratios.
#[derive(Default)]
struct Targets {
    nginx: Option<f64>,
    best_peer: Option<f64>,
    floor: Option<f64>,
}

/// A row's running contenders. The edge is the first.
#[derive(Default)]
struct Contenders {
    kinds: Vec<Kind>,
    servers: Vec<Contender>,
    access_logs: Vec<(usize, PathBuf)>,
    /// Dropping these stops the servers.
    guards: Vec<Box<dyn Any>>,
}

/// A row's results.
struct Samples {
    kinds: Vec<Kind>,
    /// For each round, each contender's microseconds per request, in the order of `kinds`.
    rounds: Vec<Vec<f64>>,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let origin = Nginx::origin(testbed)?;
    let mut results = Vec::new();
    for case in options.rows.cases(testbed)? {
        eprintln!("{}, µs", case.title);
        let samples = measure(&case, testbed, &origin, options).await.context(case.title)?;
        results.push((case, samples));
    }
    print_times(&results, options);
    print_ratios(&results, options, verdicts);
    Ok(())
}

async fn measure(
    case: &Case,
    testbed: &Testbed,
    origin: &Nginx,
    options: &Options,
) -> anyhow::Result<Samples> {
    let edge = case.edge(Command::new(&testbed.forestall), testbed, origin).await?;
    let contenders = Contenders::start(case, testbed, origin, &edge, options).await?;
    let servers = &contenders.servers;
    let load = case.load(testbed)?;
    // So that each server grows its pools and buffers.
    Run::in_turns(testbed, &load, servers, 1)?;

    let mut rounds = Vec::new();
    let mut requests = vec![0; servers.len()];
    for round in 1..=options.rounds {
        let filtered_before = case.check_edge(&edge).await?;
        let forwarded_before = origin.requests().await?;
        let runs = Run::in_turns(testbed, &load, servers, options.seconds * servers.len() as u32)?;
        let forwarded = origin.requests().await? - forwarded_before - 1;
        case.check_forwarded(forwarded, runs.iter().map(|run| run.requests).sum())?;
        case.check_filtered(case.check_edge(&edge).await? - filtered_before, runs[0].requests)?;

        let mut progress = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            let name = contenders.kinds[index].name();
            case.fetch(servers[index].address).await.context(name)?;
            requests[index] += run.requests;
            progress.push(format!("{name} {:.2}", run.micros));
        }
        eprintln!("  round {round}: {}", progress.join(", "));
        rounds.push(runs.iter().map(|run| run.micros).collect());
    }
    for (index, log) in &contenders.access_logs {
        check_logged(log, requests[*index]).context(contenders.kinds[*index].name())?;
    }
    Ok(Samples { kinds: contenders.kinds, rounds })
}

fn print_times(results: &[(Case, Samples)], options: &Options) {
    let Options { rounds, seconds, .. } = options;
    println!("Server CPU per request, µs: the median of {rounds} rounds of {seconds} s each.\n");
    let mut kinds = vec![Kind::Forestall];
    if options.baseline.is_some() {
        kinds.push(Kind::Baseline);
    }
    kinds.extend(Kind::PEERS);
    kinds.push(Kind::Floor);

    let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
    println!("| Row | {} |\n|---|{}", names.join(" | "), "--:|".repeat(kinds.len()));
    for (case, samples) in results {
        print!("| {} |", case.title);
        for &kind in &kinds {
            match samples.micros(kind) {
                Some(micros) => print!(" {:.2} |", median(micros)),
                None => print!(" |"),
            }
        }
        println!();
    }
}

fn print_ratios(results: &[(Case, Samples)], options: &Options, verdicts: &mut Verdicts) {
    println!("\nForestall's ratio to each: the median of the rounds' ratios, and their range.\n");
    let mut columns = vec!["To nginx", "To the best peer", "To the floor"];
    if options.baseline.is_some() {
        columns.push("To the baseline");
    }
    println!("| Row | {} |\n|---|{}", columns.join(" | "), "---|".repeat(columns.len()));
    for (case, samples) in results {
        let mut cell = |kind: Kind, target: Option<f64>| {
            let Some(comparison) = samples.compare(kind) else { return String::new() };
            let mut text = format!("{:.3} ({})", comparison.ratio, comparison.range());
            if let Some(target) = target {
                let what = format!("{} beside {}", case.title, kind.name());
                text += &format!(", {}", verdicts.at_most(&what, comparison.ratio, target));
            }
            text
        };
        let targets = Targets::of(case.row);
        let best_peer = samples.best_peer();
        let mut cells = vec![
            cell(Kind::Nginx, targets.nginx),
            format!("{}: {}", best_peer.name(), cell(best_peer, targets.best_peer)),
            cell(Kind::Floor, targets.floor),
        ];
        if options.baseline.is_some() {
            cells.push(cell(Kind::Baseline, Some(1.0)));
        }
        println!("| {} | {} |", case.title, cells.join(" | "));
    }
}

impl Kind {
    const PEERS: [Kind; 4] = [Kind::Nginx, Kind::HaProxy, Kind::H2o, Kind::Varnish];

    fn name(self) -> &'static str {
        match self {
            Self::Forestall => "Forestall",
            Self::Baseline => "Baseline",
            Self::Nginx => "nginx",
            Self::HaProxy => "HAProxy",
            Self::H2o => "h2o",
            Self::Varnish => "Varnish",
            Self::Floor => "Floor",
        }
    }
}

impl Targets {
    fn of(row: Row) -> Self {
        let none = Self::default();
        match row {
            Row::SmallHit => Self { nginx: Some(0.85), floor: Some(1.10), ..none },
            Row::LargeHit => Self { nginx: Some(1.0), ..none },
            Row::Filtered => Self { nginx: Some(1.0), floor: Some(1.10), ..none },
            Row::PassThrough => Self { best_peer: Some(1.0), floor: Some(1.15), ..none },
            Row::SmallFile => Self { floor: Some(1.12), ..none },
            Row::LoggedHit => none,
            Row::NewConnection => Self { best_peer: Some(1.0), ..none },
            Row::Http2Hit | Row::TlsHttp2Hit => Self { nginx: Some(0.75), ..none },
            Row::TlsHit => Self { nginx: Some(0.95), ..none },
        }
    }
}

impl Contenders {
    /// Starts every server that can do the row, and fills its cache.
    async fn start(
        case: &Case,
        testbed: &Testbed,
        origin: &Nginx,
        edge: &Edge,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let mut all = Self::default();
        all.add(Kind::Forestall, edge.contender(), edge.access_log.clone(), ());
        if let Some(binary) = &options.baseline {
            let baseline = case.edge(Command::new(binary), testbed, origin).await?;
            all.add(Kind::Baseline, baseline.contender(), baseline.access_log.clone(), baseline);
        }
        let nginx = Nginx::for_case(testbed, case, origin.address)?;
        all.add(Kind::Nginx, nginx.contender(), nginx.access_log.clone(), nginx);

        // HAProxy and Varnish serve no files, and leave it to another process to write a log.
        let is_proxy_row = case.source != Source::File && case.row != Row::LoggedHit;
        if is_proxy_row {
            let haproxy = haproxy::start(testbed, case, origin.address)?;
            all.add(Kind::HaProxy, haproxy.contender(), None, haproxy);
        }
        if matches!(case.source, Source::Origin | Source::File) {
            let h2o = h2o::start(testbed, case, origin.address)?;
            all.add(Kind::H2o, h2o.contender(), None, h2o);
        }
        if is_proxy_row && case.is_plain() {
            let varnish = Varnish::start(testbed, origin.address)?;
            all.add(Kind::Varnish, varnish.contender(), None, varnish);
        }
        if case.is_plain() {
            let response = case.raw_response(edge.address)?;
            let floor = floor::start(testbed, case, origin.address, &response)?;
            all.add(Kind::Floor, floor.contender(), None, floor);
        }
        for (kind, server) in all.kinds.iter().zip(&all.servers) {
            case.fill(server.address).await.context(kind.name())?;
        }
        Ok(all)
    }

    fn add(&mut self, kind: Kind, server: Contender, access_log: Option<PathBuf>, guard: impl Any) {
        if let Some(log) = access_log {
            self.access_logs.push((self.servers.len(), log));
        }
        self.kinds.push(kind);
        self.servers.push(server);
        self.guards.push(Box::new(guard));
    }
}

impl Samples {
    /// A contender's figure in each round, if it ran in this row.
    fn micros(&self, kind: Kind) -> Option<Vec<f64>> {
        let index = self.kinds.iter().position(|&other| other == kind)?;
        Some(self.rounds.iter().map(|round| round[index]).collect())
    }

    fn compare(&self, kind: Kind) -> Option<Comparison> {
        let ours = self.micros(Kind::Forestall)?;
        let pairs: Vec<_> = ours.into_iter().zip(self.micros(kind)?).collect();
        Some(Comparison::of(&pairs))
    }

    /// The peer to which the edge's ratio is highest. nginx runs in every row.
    fn best_peer(&self) -> Kind {
        let ratio = |peer| self.compare(peer).map_or(0.0, |comparison| comparison.ratio);
        let best = Kind::PEERS.into_iter().max_by(|&a, &b| ratio(a).total_cmp(&ratio(b)));
        best.unwrap_or(Kind::Nginx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_peer_is_the_cheapest_that_ran_and_never_the_floor_or_the_baseline() {
        let samples = Samples {
            kinds: vec![Kind::Forestall, Kind::Baseline, Kind::Nginx, Kind::HaProxy, Kind::Floor],
            rounds: vec![vec![6.0, 2.0, 9.0, 8.0, 1.0], vec![12.0, 4.0, 18.0, 16.0, 2.0]],
        };

        assert_eq!(samples.best_peer(), Kind::HaProxy);
        assert_eq!(samples.compare(Kind::HaProxy).unwrap().ratio, 0.75);
        assert!(samples.compare(Kind::H2o).is_none());
    }
}

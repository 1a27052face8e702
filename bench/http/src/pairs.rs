//! Compares the CPU that servers spend on a request.
//!
//! A shared machine's speed drifts by a tenth and more. So they take turns, and the result is the
//! median of the ratios between neighbours in time. CPU is compared rather than throughput,
//! because the load generator saturates first.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use nix::unistd::Pid;

use crate::load::Load;
use crate::process::{Process, cpu_time, total_cpu_time};
use crate::testbed::Testbed;

/// Short against the machine's drift, and long against the time that caches take to warm.
const TURN: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Schedule {
    /// How many times each contender runs
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    pub(crate) pairs: u32,
    /// How long one run lasts
    #[arg(long, value_name = "S", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub(crate) seconds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Subject,
    Reference,
}

/// A running server, and the processes whose time it is charged.
pub(crate) struct Contender {
    pub(crate) address: SocketAddr,
    pub(crate) pids: Vec<Pid>,
}

/// One server's run under a load.
pub(crate) struct Run {
    pub(crate) requests: u64,
    /// CPU microseconds per request.
    pub(crate) micros: f64,
}

impl Run {
    pub(crate) fn measure(
        load: &Load,
        address: SocketAddr,
        pid: Pid,
        seconds: u32,
    ) -> anyhow::Result<Self> {
        let before = cpu_time(pid)?;
        let requests = load.run(address, seconds)?;
        Ok(Self::new(requests, cpu_time(pid)? - before))
    }

    /// Gives each contender a load of its own, with all loads but one stopped at any time. They
    /// share `seconds` equally.
    pub(crate) fn in_turns(
        testbed: &Testbed,
        load: &Load,
        contenders: &[Contender],
        seconds: u32,
    ) -> anyhow::Result<Vec<Self>> {
        let mut running = Vec::new();
        for Contender { address, pids } in contenders {
            let command = load.command(*address, seconds);
            let before = total_cpu_time(pids)?;
            let mut process = Process::start(command, testbed.load_core, &testbed.folder()?)?;
            process.run_for(TURN)?;
            running.push((process, before));
        }
        let mut any_runs = true;
        while std::mem::take(&mut any_runs) {
            for (process, _) in &mut running {
                any_runs |= process.run_for(TURN)?;
            }
        }
        let mut runs = Vec::new();
        for ((process, before), contender) in running.into_iter().zip(contenders) {
            let requests = load.answered(&process.finish()?);
            let requests = requests.with_context(|| format!("contender {}", runs.len() + 1))?;
            runs.push(Self::new(requests, total_cpu_time(&contender.pids)? - before));
        }
        Ok(runs)
    }

    pub(crate) fn new(requests: u64, spent: Duration) -> Self {
        Self { requests, micros: spent.as_secs_f64() * 1e6 / requests as f64 }
    }
}

/// Medians over the pairs, and how far their ratios spread.
pub(crate) struct Comparison {
    pub(crate) subject_micros: f64,
    pub(crate) reference_micros: f64,
    pub(crate) ratio: f64,
    min: f64,
    max: f64,
}

impl Comparison {
    /// Runs the two back to back, and each goes first in every other pair.
    pub(crate) async fn measure(
        pairs: u32,
        mut run: impl AsyncFnMut(Side) -> anyhow::Result<Run>,
    ) -> anyhow::Result<Self> {
        let mut figures = Vec::new();
        for pair in 1..=pairs {
            let ours;
            let theirs;
            if pair % 2 == 1 {
                ours = run(Side::Subject).await?.micros;
                theirs = run(Side::Reference).await?.micros;
            } else {
                theirs = run(Side::Reference).await?.micros;
                ours = run(Side::Subject).await?.micros;
            }
            eprintln!("  pair {pair}: {ours:.2} / {theirs:.2} µs = {:.3}", ours / theirs);
            figures.push((ours, theirs));
        }
        Ok(Self::of(&figures))
    }

    /// Each pair has the subject's microseconds, and then the reference's.
    pub(crate) fn of(pairs: &[(f64, f64)]) -> Self {
        let ratios = || pairs.iter().map(|(ours, theirs)| ours / theirs);
        Self {
            subject_micros: median(pairs.iter().map(|pair| pair.0).collect()),
            reference_micros: median(pairs.iter().map(|pair| pair.1).collect()),
            min: ratios().fold(f64::INFINITY, f64::min),
            max: ratios().fold(0.0, f64::max),
            ratio: median(ratios().collect()),
        }
    }

    /// Four cells of a table: each side's microseconds, the ratio and its range.
    pub(crate) fn cells(&self) -> String {
        let Self { subject_micros, reference_micros, ratio, .. } = self;
        format!("{subject_micros:.2} | {reference_micros:.2} | {ratio:.3} | {}", self.range())
    }

    pub(crate) fn range(&self) -> String {
        format!("{:.2} to {:.2}", self.min, self.max)
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_machine_that_keeps_slowing_favours_neither_side() {
        let mut cost = 10.0;
        let slowing = async |_| {
            cost *= 1.05;
            Ok(Run { requests: 1, micros: cost })
        };

        let comparison = Comparison::measure(10, slowing).await.unwrap();

        assert!((comparison.ratio - 1.0).abs() < 0.005, "{}", comparison.cells());
    }
}

//! Compares the CPU that two servers spend on a request.
//!
//! A shared machine's speed drifts by a tenth and more. So the two run back to back, taking
//! turns to go first, and the result is the median of the ratios within those pairs. CPU is
//! compared rather than throughput, because the load generator saturates first.

use std::net::SocketAddr;

use clap::value_parser;
use nix::unistd::Pid;

use crate::load::Load;
use crate::process::cpu_time;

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
        let spent = cpu_time(pid)? - before;
        Ok(Self { requests, micros: spent.as_secs_f64() * 1e6 / requests as f64 })
    }
}

/// Medians over the pairs, and how far their ratios spread.
pub(crate) struct Comparison {
    pub(crate) subject_micros: f64,
    pub(crate) reference_micros: f64,
    pub(crate) ratio: f64,
    least: f64,
    most: f64,
}

impl Comparison {
    pub(crate) async fn measure(
        pairs: u32,
        mut run: impl AsyncFnMut(Side) -> anyhow::Result<Run>,
    ) -> anyhow::Result<Self> {
        let (mut subject, mut reference, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
        for pair in 1..=pairs {
            let (ours, theirs);
            if pair % 2 == 1 {
                ours = run(Side::Subject).await?.micros;
                theirs = run(Side::Reference).await?.micros;
            } else {
                theirs = run(Side::Reference).await?.micros;
                ours = run(Side::Subject).await?.micros;
            }
            eprintln!("  pair {pair}: {ours:.2} / {theirs:.2} µs = {:.3}", ours / theirs);
            subject.push(ours);
            reference.push(theirs);
            ratios.push(ours / theirs);
        }
        Ok(Self {
            subject_micros: median(subject),
            reference_micros: median(reference),
            least: ratios.iter().copied().fold(f64::INFINITY, f64::min),
            most: ratios.iter().copied().fold(0.0, f64::max),
            ratio: median(ratios),
        })
    }

    /// Four cells of a table: each side's microseconds, the ratio and its range.
    pub(crate) fn cells(&self) -> String {
        let Self { subject_micros, reference_micros, ratio, least, most } = self;
        format!(
            "{subject_micros:.2} | {reference_micros:.2} | {ratio:.3} | {least:.2} to {most:.2}"
        )
    }
}

fn median(mut values: Vec<f64>) -> f64 {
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

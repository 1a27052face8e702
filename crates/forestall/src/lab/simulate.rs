//! `forestall simulate`.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_lab::simulate::{Options, Policy, Simulation, Size, Trace};

use super::{LogFlags, OutputFlags, Progress, parse_size, warn_about};
use crate::exit::{Outcome, WrongCall};

#[derive(Debug, clap::Args)]
pub(crate) struct Simulate {
    /// The disk tier's sizes: in bytes, as in 10GB, or as a share of all distinct objects, as in 5%
    #[arg(long, required = true, value_name = "SIZE[,SIZE…]", value_delimiter = ',')]
    #[arg(value_parser = parse_tier)]
    disk: Vec<Size>,

    /// The memory tier's size [default: a tenth of each disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_tier)]
    memory: Option<Size>,

    /// Of probation, second-hit, always, lru, s3-fifo, w-tinylfu and belady [default: all]
    #[arg(long, value_name = "NAME[,NAME…]", value_delimiter = ',')]
    policy: Vec<Policy>,

    /// The share of requests that fills the caches, and is not counted
    #[arg(long, value_name = "SHARE", default_value = "20%", value_parser = parse_warmup)]
    warmup: f64,

    /// Whether the server's policies pay for keys, heads and the index [default: on for sizes of
    /// 2MiB or more, off for shares]
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    bookkeeping: Option<bool>,

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl Simulate {
    pub(crate) fn run(self) -> Outcome {
        self.output.check()?;
        for &disk in &self.disk {
            check_some_tier(disk, self.memory)?;
        }
        let policies = if self.policy.is_empty() { &Policy::ALL[..] } else { &self.policy };
        let options = Options {
            policies: distinct(policies),
            disks: distinct(&self.disk),
            memory: self.memory,
            warmup: self.warmup,
            bookkeeping: self.bookkeeping,
        };
        let (logs, reading) = self.logs.open()?;
        let read = Trace::read(logs);
        drop(reading);
        let (trace, summary) = read?;
        warn_about(&summary);
        let (steps, bar) = counter("Simulating", options.steps(&trace));
        let simulation = Simulation::new(&trace, summary, &options, &steps);
        drop(bar);
        self.output.show(&simulation, &simulation.report())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A counter, and a bar that follows it.
pub(super) fn counter(label: &'static str, total: u64) -> (Arc<AtomicU64>, Progress) {
    let counter = Arc::new(AtomicU64::new(0));
    let followed = Arc::clone(&counter);
    (counter, Progress::follow(label, Some(total), move || followed.load(Relaxed)))
}

/// Each item where it first stands.
pub(super) fn distinct<T: Copy + PartialEq>(items: &[T]) -> Vec<T> {
    let firsts = items.iter().enumerate().filter(|&(at, item)| !items[..at].contains(item));
    firsts.map(|(_, &item)| item).collect()
}

pub(super) fn check_some_tier(disk: Size, memory: Option<Size>) -> Result<(), WrongCall> {
    if disk == Size::Bytes(0) && memory.is_none_or(|memory| memory == Size::Bytes(0)) {
        return Err(WrongCall("--disk 0 leaves only memory; give --memory a size".to_owned()));
    }
    Ok(())
}

pub(super) fn parse_tier(text: &str) -> Result<Size, &'static str> {
    let size = match percentage(text) {
        Some(0.0) => Some(Size::Bytes(0)),
        Some(share) => Some(Size::Share(share)),
        None => parse_size(text).ok().map(Size::Bytes),
    };
    size.ok_or("give a size such as 512MiB or 10GB, or a share such as 5%")
}

fn parse_warmup(text: &str) -> Result<f64, &'static str> {
    let share = if text.trim() == "0" { Some(0.0) } else { percentage(text) };
    share.filter(|&share| share < 1.0).ok_or("give a share below 100%, such as 20%")
}

fn percentage(text: &str) -> Option<f64> {
    let percent: f64 = text.trim().strip_suffix('%')?.trim().parse().ok()?;
    (percent.is_finite() && percent >= 0.0).then_some(percent / 100.0)
}

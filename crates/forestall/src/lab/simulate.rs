//! `forestall simulate`.

use std::process::ExitCode;

use forestall_lab::simulate::{Options, Policy, Simulation, Size, Trace};

use super::values::{check_has_tier, distinct, parse_tier, percentage};
use super::{LogFlags, OutputFlags, Progress, warn_about};
use crate::exit::CommandResult;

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
    pub(crate) fn run(self) -> CommandResult {
        self.output.check()?;
        for &disk in &self.disk {
            check_has_tier(disk, self.memory)?;
        }
        let policies = if self.policy.is_empty() { &Policy::ALL[..] } else { &self.policy };
        let options = Options {
            policies: distinct(policies),
            disks: distinct(&self.disk),
            memory: self.memory,
            warmup: self.warmup,
            bookkeeping: self.bookkeeping,
        };
        let (logs, progress_bar) = self.logs.open()?;
        let read = Trace::read(logs);
        drop(progress_bar);
        let (trace, summary) = read?;
        warn_about(&summary);
        let (progress, bar) = Progress::counting("Simulating", options.progress_max(&trace));
        let simulation = Simulation::new(&trace, summary, &options, &progress);
        drop(bar);
        self.output.show(&simulation, &simulation.report())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn parse_warmup(text: &str) -> Result<f64, &'static str> {
    let share = if text.trim() == "0" { Some(0.0) } else { percentage(text) };
    share.filter(|&share| share < 1.0).ok_or("give a share below 100%, such as 20%")
}

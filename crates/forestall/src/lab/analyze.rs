//! `forestall analyze`.

use std::io::{self, BufWriter};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use anyhow::Result;
use forestall_lab::analyze::{AnalysisRun, JobStep, Limits};
use forestall_lab::report::Value;

use super::values::parse_size;
use super::{LogFlags, OutputFlags, Progress, warn_about};
use crate::exit::CommandResult;
use crate::messages::{print_status, warn};

#[derive(Debug, clap::Args)]
pub(crate) struct Analyze {
    /// Past this much memory, counts go to disk; they stay exact
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    memory_limit: u64,

    /// Where those counts go [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,

    /// The most threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,

    /// Run one step of the Spark job, from standard input to standard output
    #[arg(long, hide = true, value_parser = parse_step)]
    step: Option<JobStep>,

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl Analyze {
    pub(crate) fn run(self) -> CommandResult {
        if matches!(self.step, None | Some(JobStep::Plan(_))) {
            self.check()?;
        }
        let cores = || thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        let limits = Limits {
            memory_bytes: self.memory_limit,
            threads: self.threads.unwrap_or_else(cores),
            temp_dir: self.temp_dir.clone().unwrap_or_else(env::temp_dir),
        };
        match self.step {
            None => self.run_locally(&limits)?,
            Some(step) => self.run_step(step, &limits)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check(&self) -> Result<()> {
        if self.memory_limit < Limits::MEMORY_BYTES_MIN {
            let least = Value::bytes(Limits::MEMORY_BYTES_MIN);
            warn(format_args!("analyze may need up to {least}, which is more than --memory-limit"));
        }
        self.output.check()
    }

    fn run_locally(&self, limits: &Limits) -> Result<()> {
        let (logs, progress_bar) = self.logs.open()?;
        let progress = Arc::new(AtomicU64::new(0));
        let mut bar = Some(progress_bar);
        let pluralize = AnalysisRun::from_logs(logs, limits, &progress, || {
            let progress = Arc::clone(&progress);
            let position = move || progress.load(Ordering::Relaxed);
            bar = Some(Progress::follow("Adding up", Some(AnalysisRun::PROGRESS_MAX), position));
        });
        drop(bar);
        let AnalysisRun { analysis, spilled_bytes } = pluralize?;
        warn_about(&analysis.summary);
        if spilled_bytes > 0 {
            let size = Value::bytes(spilled_bytes);
            let folder = limits.temp_dir.display();
            print_status(format_args!(
                "to stay within --memory-limit, {size} went through {folder}"
            ));
        }
        self.output.show(&analysis, &analysis.report())
    }

    fn run_step(&self, step: JobStep, limits: &Limits) -> Result<()> {
        let paths = &self.logs.paths;
        let options = self.logs.options();
        let input = io::stdin();
        let output = BufWriter::new(io::stdout());
        let Some(analysis) = step.run(paths, &options, limits, input, output)? else {
            return Ok(());
        };
        warn_about(&analysis.summary);
        self.output.show(&analysis, &analysis.report())
    }
}

fn parse_step(text: &str) -> Result<JobStep, &'static str> {
    let shares = |count: &str| count.parse().map_err(|_| "give 1 to 65,535 shares");
    Ok(match text.split_once('=').unwrap_or((text, "")) {
        ("plan", size) => JobStep::Plan(parse_size(size)?),
        ("parse", count) => JobStep::Parse(shares(count)?),
        ("sum", "") => JobStep::Sum,
        ("review", "") => JobStep::Review,
        ("survey", count) => JobStep::Survey(shares(count)?),
        ("report", "") => JobStep::Report,
        _ => return Err("use the Spark job that came with this release"),
    })
}

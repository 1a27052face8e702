//! `forestall analyze`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use forestall_lab::analyze::{Counted, Limits};
use forestall_lab::report::Value;

use super::{LogFlags, OutputFlags, Progress, parse_size, warn_about};
use crate::exit::Outcome;
use crate::messages::{tell, warn};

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

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl Analyze {
    pub(crate) fn run(self) -> Outcome {
        self.output.check()?;
        if self.memory_limit < Limits::MEMORY_BYTES_MIN {
            let least = Value::bytes(Limits::MEMORY_BYTES_MIN);
            warn(format_args!("analyze may need up to {least}, which is more than --memory-limit"));
        }
        let cores = || thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        let limits = Limits {
            memory_bytes: self.memory_limit,
            threads: self.threads.unwrap_or_else(cores),
            temp_dir: self.temp_dir.unwrap_or_else(env::temp_dir),
        };
        let (logs, reading) = self.logs.open()?;
        let (steps, mut bar) = (Arc::new(AtomicU64::new(0)), Some(reading));
        let counted = Counted::from_logs(logs, &limits, &steps, || {
            let steps = Arc::clone(&steps);
            let position = move || steps.load(Ordering::Relaxed);
            bar = Some(Progress::follow("Adding up", Some(Counted::STEPS), position));
        });
        drop(bar);
        let Counted { analysis, spilled_bytes } = counted?;
        warn_about(&analysis.summary);
        if spilled_bytes > 0 {
            let (size, folder) = (Value::bytes(spilled_bytes), limits.temp_dir.display());
            tell(format_args!("to stay within --memory-limit, {size} went through {folder}"));
        }
        self.output.show(&analysis, &analysis.report())?;
        Ok(ExitCode::SUCCESS)
    }
}

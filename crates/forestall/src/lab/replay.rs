//! `forestall replay`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use forestall_lab::replay::{
    self, CacheUrl, Caches, Edges, Pace, Plan, Schedule, Settings, Target,
};
use forestall_lab::report::{Unit, Value};
use forestall_lab::simulate::{Policy, Size, Tiers, Trace};
use forestall_policy::layout::DISK_BYTES_MIN;

use super::values::{check_has_tier, distinct, parse_tier};
use super::{LogFlags, OutputFlags, Progress, warn_about};
use crate::daemon::StopSignals;
use crate::exit::{CommandResult, UsageError};
use crate::messages::print_status;

const COMPARE: &str = "With --compare";
const TARGET: &str = "With --target";
const PACE: &str = "Sending";

/// No run, wait or timeout is longer.
const TIME_MAX: Duration = Duration::from_secs(366 * 86_400);

/// A default memory tier is at least this.
const MEMORY_BYTES_MIN: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("caches").required(true))]
pub(crate) struct Replay {
    /// Start a Forestall for each of these in turn: probation, second-hit, always
    #[arg(long, group = "caches", value_name = "NAME[,NAME…]", value_delimiter = ',')]
    #[arg(value_parser = parse_admission)]
    compare: Vec<Policy>,

    /// Send to this running cache, whose origin must be the built-in one
    #[arg(long, group = "caches", value_name = "URL")]
    target: Option<CacheUrl>,

    /// Where the edges keep their disk tiers, or the target does [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// This many times as fast as logged [default: 2,000 requests or 100 MB a second, evenly]
    #[arg(long, value_name = "X", value_parser = parse_factor, help_heading = PACE)]
    speed: Option<f64>,

    /// This many requests a second, evenly, whatever the logged times
    #[arg(long, value_name = "N", value_parser = parse_factor, help_heading = PACE)]
    #[arg(conflicts_with = "speed")]
    rate: Option<f64>,

    /// Speed up steadily, to end this many times as fast as the start
    #[arg(long, value_name = "X", value_parser = parse_factor, help_heading = PACE)]
    ramp: Option<f64>,

    /// The most connections to open; further requests wait, and their wait counts
    #[arg(long, value_name = "N", default_value = "4096", help_heading = PACE)]
    connections: NonZeroUsize,

    /// A request fails if its reply is not whole this long after it was due
    #[arg(long, value_name = "DURATION", default_value = "60s", help_heading = PACE)]
    #[arg(value_parser = parse_duration)]
    timeout: Duration,

    /// How long the built-in origin takes to answer
    #[arg(long, value_name = "DURATION", default_value = "0s", help_heading = PACE)]
    #[arg(value_parser = parse_duration)]
    origin_delay: Duration,

    /// The disk tier, in bytes or as a share of all distinct objects [default: 10%]
    #[arg(long, value_name = "SIZE", value_parser = parse_tier, help_heading = COMPARE)]
    #[arg(conflicts_with = "target")]
    disk: Option<Size>,

    /// The memory tier [default: a tenth of the disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_tier, help_heading = COMPARE)]
    #[arg(conflicts_with = "target")]
    memory: Option<Size>,

    /// Each edge's threads [default: one for each core]
    #[arg(long, value_name = "N", conflicts_with = "target", help_heading = COMPARE)]
    workers: Option<NonZeroUsize>,

    /// Where the built-in origin listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081", help_heading = TARGET)]
    #[arg(conflicts_with = "compare")]
    origin_listen: SocketAddr,

    /// The cache's process, to watch with its children [default: the one that listens]
    #[arg(long, value_name = "PID", conflicts_with = "compare", help_heading = TARGET)]
    pid: Option<u32>,

    /// Send the log even if a trial request does not come through to the built-in origin
    #[arg(long, conflicts_with = "compare", help_heading = TARGET)]
    no_probe: bool,

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl Replay {
    pub(crate) fn run(self) -> CommandResult {
        self.output.check()?;
        self.disk.map_or(Ok(()), |disk| check_has_tier(disk, self.memory))?;
        let (logs, progress_bar) = self.logs.open()?;
        let plan = Plan::read(logs);
        drop(progress_bar);
        let plan = plan?;
        warn_about(plan.logs());
        let caches = self.caches(plan.trace())?;
        let settings = Settings {
            schedule: self.schedule(plan.trace())?,
            connections: self.connections.get(),
            timeout: self.timeout,
            origin_delay: self.origin_delay,
            cache_dir: self.cache_dir.clone(),
        };
        let replay = send(plan, &caches, &settings)?;
        self.output.show(&replay, &replay.report())?;
        if !replay.all_succeeded() {
            bail!("not every request got the right reply");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn caches(&self, trace: &Trace) -> Result<Caches> {
        if let Some(url) = self.target.clone() {
            let origin = self.origin_listen;
            let pid = self.pid;
            let probe = !self.no_probe;
            return Ok(Caches::Target(Target { url, origin, pid, probe }));
        }
        let disk_bytes = match self.disk {
            Some(disk) => disk.of(trace),
            None => Size::Share(0.1).of(trace).max(DISK_BYTES_MIN),
        };
        if (1..DISK_BYTES_MIN).contains(&disk_bytes) {
            let [size, least] = [disk_bytes, DISK_BYTES_MIN].map(Value::bytes);
            bail!(UsageError(format!("--disk comes to {size}; give it at least {least}, or 0")));
        }
        let tenth = (disk_bytes / 10).max(MEMORY_BYTES_MIN);
        let memory_bytes = self.memory.map_or(tenth, |memory| memory.of(trace));
        Ok(Caches::Compare(Edges {
            program: env::current_exe().context("cannot find this program, to start it")?,
            policies: distinct(&self.compare),
            tiers: Tiers { disk_bytes, memory_bytes },
            workers: self.workers,
        }))
    }

    fn schedule(&self, trace: &Trace) -> Result<Schedule, UsageError> {
        let pace = self.speed.map(Pace::Speed).or(self.rate.map(Pace::Rate));
        let why = match Schedule::new(trace, pace.unwrap_or(Pace::Auto), self.ramp.unwrap_or(1.0)) {
            Some(schedule) if schedule.seconds() <= TIME_MAX.as_secs_f64() => return Ok(schedule),
            Some(_) => "at that pace the log would take over a year; raise --speed or --rate",
            None => "the logs have no times, so --speed means nothing; give --rate instead",
        };
        Err(UsageError(why.to_owned()))
    }
}

fn send(plan: Plan, caches: &Caches, settings: &Settings) -> Result<replay::Replay> {
    let (runs, description) = match caches {
        Caches::Target(target) => (1, format!("{}, from http://{}", target.url, target.origin)),
        Caches::Compare(edges) => {
            let names: Vec<_> = edges.policies.iter().map(|policy| policy.name()).collect();
            (names.len() as u64, names.join(", then "))
        }
    };
    // The cache may be on this machine, and needs cores too.
    let threads = thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        let mut signals = StopSignals::catch()?;
        let time = Value::new(settings.schedule.seconds(), Unit::Seconds);
        print_status(format_args!(
            "sending {} requests in {time} to {description}",
            Value::count(plan.requests())
        ));
        let (ended, _bar) = Progress::counting("Replaying", runs * plan.requests());
        tokio::select! {
            biased;
            () = signals.next() => bail!("interrupted"),
            replay = replay::Replay::run(plan, caches, settings, &ended) => Ok(replay?),
        }
    })
}

fn parse_admission(text: &str) -> Result<Policy, &'static str> {
    match text.parse() {
        Ok(policy @ Policy::Server(_)) => Ok(policy),
        Ok(_) => Err("only `simulate` runs that; the server has probation, second-hit and always"),
        Err(_) => Err("expected probation, second-hit or always"),
    }
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim().trim_end_matches(['x', 'X', '×']).parse().ok();
    factor
        .filter(|factor| (1e-6..=1e12).contains(factor))
        .ok_or("give a number above 0, such as 60")
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text.trim()).ok();
    duration.filter(|&time| time <= TIME_MAX).ok_or("give a duration such as 500ms or 2m")
}

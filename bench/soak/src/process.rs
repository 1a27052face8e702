//! A running `forestall`: its log, its signals and its end.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::clock;
use crate::tally::{Finding, Tally};

pub(crate) const TOKEN: &str = "only-for-the-soak-0123456789abcdef";
/// For a start, a stop or a command, on a machine that may be very busy.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

/// Starts the binary under test.
pub(crate) struct Launcher {
    pub(crate) binary: PathBuf,
    /// Where it runs, and keeps all its files.
    pub(crate) home: PathBuf,
    pub(crate) logs: PathBuf,
    pub(crate) tally: Arc<Tally>,
}

pub(crate) struct Process {
    child: Child,
    /// Its first lines.
    said: mpsc::Receiver<String>,
}

impl Launcher {
    /// What it says is appended to the log `name`, and a panic there is a finding.
    pub(crate) fn start(&self, name: &'static str, arguments: &[&str]) -> Result<Process> {
        let mut log = File::options().append(true).create(true).open(self.log(name))?;
        let mut child = Command::new(&self.binary)
            .args(arguments)
            .current_dir(&self.home)
            .envs(["HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"].map(|name| (name, &self.home)))
            .env("FORESTALL_TOKEN", TOKEN)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", self.binary.display()))?;
        let mut lines = BufReader::new(child.stderr.take().context("no pipe")?).split(b'\n');
        let (tally, (sender, said)) = (Arc::clone(&self.tally), mpsc::channel(100));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line).into_owned();
                if line.contains("panicked") {
                    tally.find(Finding::Panic, format_args!("{name}: {line}"));
                }
                // Neither a full disk nor a reader that has heard enough may stop the watch.
                let stamped = clock::stamped(&line);
                let _ = (log.write_all(stamped.as_bytes()), sender.try_send(line));
            }
        });
        Ok(Process { child, said })
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }
}

impl Process {
    /// Waits for a line with each of these texts, and returns the addresses that follow them. A
    /// line counts for the first text that it has.
    pub(crate) async fn addresses<const N: usize>(
        &mut self,
        texts: [&str; N],
    ) -> Result<[SocketAddr; N]> {
        let mut found = [None; N];
        while found.contains(&None) {
            let line = clock::within(TIMEOUT, self.said.recv()).await.flatten();
            let line = line.context("it did not start; see its log")?;
            let after = |(at, text)| Some((at, line.split_once::<&str>(text)?.1));
            if let Some((at, rest)) = texts.into_iter().enumerate().find_map(after) {
                let address = rest.split(['/', ' ']).next().and_then(|text| text.parse().ok());
                found[at] = found[at].or(address);
            }
        }
        Ok(found.map(|address| address.expect("all were found")))
    }

    /// `None` once it has been waited for.
    pub(crate) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id().context("it has ended")?.try_into()?), signal)?)
    }

    pub(crate) fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(crate) async fn wait(mut self) -> Result<ExitStatus> {
        Ok(clock::within(TIMEOUT, self.child.wait()).await.context("it did not end")??)
    }

    pub(crate) async fn stop(self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.wait().await
    }
}

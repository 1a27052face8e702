//! `forestall reload`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use forestall_edge::takeover::{RunningEdge, TakeoverMode};

use crate::exit::CommandResult;

#[derive(Debug, clap::Args)]
pub(crate) struct Reload {
    /// The edge that was started with this file [default: the only edge that runs]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The edge with this process id
    #[arg(long, value_name = "PID")]
    pid: Option<u32>,
    /// Start the installed program, and let it take over. With if-needed, only if the program has
    /// been replaced or a changed setting needs a new process
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "always")]
    takeover: Option<When>,
    /// List the running edges, and reload none
    #[arg(long, conflicts_with = "takeover")]
    list: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum When {
    Always,
    IfNeeded,
}

impl Reload {
    pub(crate) fn run(self) -> CommandResult {
        crate::block_on(self.reload())
    }

    async fn reload(self) -> CommandResult {
        let mut edges = RunningEdge::all().await?;
        edges.retain(|edge| self.names(edge));
        edges.sort_by_key(RunningEdge::pid);
        let list: String = edges.iter().map(describe).collect();
        if self.list {
            write!(io::stdout(), "{list}")?;
            return Ok(ExitCode::SUCCESS);
        }
        let edge = match &edges[..] {
            [edge] => edge,
            [] => bail!(
                "no such edge is running; `forestall reload --list` shows those that are, but \
                 another user's only to root"
            ),
            _ => bail!("several edges are running; name one with --pid:\n{}", list.trim_end()),
        };
        let mode = match self.takeover {
            None => TakeoverMode::Never,
            Some(When::IfNeeded) => TakeoverMode::IfNeeded,
            Some(When::Always) => TakeoverMode::Always,
        };
        match edge.reload(mode).await {
            Ok(status) => writeln!(io::stdout(), "{}", printable(&status))?,
            Err(error) => bail!(printable(&error.to_string())),
        }
        Ok(ExitCode::SUCCESS)
    }

    fn names(&self, edge: &RunningEdge) -> bool {
        let is_its_file = |ours: &PathBuf| {
            let Some(theirs) = &edge.identity().config else { return false };
            std::path::absolute(ours).is_ok_and(|ours| ours == *theirs)
                || ours.canonicalize().is_ok_and(|ours| theirs.canonicalize().ok() == Some(ours))
        };
        self.pid.is_none_or(|pid| pid == edge.pid()) && self.config.as_ref().is_none_or(is_its_file)
    }
}

fn describe(edge: &RunningEdge) -> String {
    let addresses: Vec<_> = edge.addresses().iter().map(ToString::to_string).collect();
    let serves = edge.identity().serves.escape_debug();
    format!("{} {serves} on {}\n", edge.pid(), addresses.join(", "))
}

/// Root may be reading another user's text, which must not drive the terminal.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', "\u{fffd}")
}

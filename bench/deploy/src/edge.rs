//! The product's edge in a process of its own, with or without a [`Front`] in that process.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use forestall_edge::config::{Flags, Settings, Source};
use forestall_edge::{Clock, Server};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

use crate::client::Client;
use crate::front::Front;
use crate::path_set::Format;

#[derive(clap::Args)]
pub(crate) struct Options {
    config: PathBuf,
    /// Serve through a front that loads files of this format
    #[arg(long, requires = "front_files")]
    front: Option<Format>,
    /// The folder of those files
    #[arg(long)]
    front_files: Option<PathBuf>,
}

/// Serves until standard input ends, and answers each line of that with its CPU time.
pub(crate) fn serve(options: &Options) -> anyhow::Result<()> {
    let settings = Settings::new(&Source::File(options.config.clone()), &Flags::default())?;
    let server = Server::start(settings, Clock::default())?;
    let mut address = server.addresses()[0];
    if let (Some(format), Some(folder)) = (options.front, &options.front_files) {
        address = Front::start(format, folder.clone(), address)?;
    }
    println!("{address} {}", server.admin().context("no admin port")?);
    for _ in io::stdin().lines() {
        println!("{}", Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?.as_secs_f64());
    }
    Ok(())
}

/// An edge with one worker and no disk tier, which serves every site of a store.
pub(crate) struct Edge {
    child: Child,
    output: BufReader<ChildStdout>,
    address: String,
    admin: String,
    _home: TempDir,
}

impl Edge {
    /// The product as it is. `sites_memory` bounds its filters.
    pub(crate) fn start(store: &Path, sites_memory: &str) -> anyhow::Result<Edge> {
        Edge::spawn(store, sites_memory, None)
    }

    /// With its filters off, behind a [`Front`] that loads the `files` in that folder.
    pub(crate) fn start_behind_front(
        store: &Path,
        sites_memory: &str,
        format: Format,
        files: &Path,
    ) -> anyhow::Result<Edge> {
        Edge::spawn(store, sites_memory, Some((format, files)))
    }

    fn spawn(
        store: &Path,
        sites_memory: &str,
        front: Option<(Format, &Path)>,
    ) -> anyhow::Result<Edge> {
        let filters = front.is_none();
        let home = TempDir::new()?;
        let config = format!(
            "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\nworkers = 1\nfilters = {filters}\n\
             cache = {{ memory = '256MiB', disk = 0 }}\ndeployments.memory = '{sites_memory}'\n\
             [[site]]\n[[site.route]]\npath = '/*'\ndeployment.store = {store:?}"
        );
        fs::write(home.path().join("edge.toml"), config)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("edge").arg(home.path().join("edge.toml"));
        if let Some((format, files)) = front {
            command.args(["--front", format.name(), "--front-files"]).arg(files);
        }
        let mut child = command
            .env("FORESTALL_TOKEN", "unused")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut output, mut line) =
            (BufReader::new(child.stdout.take().context("no output")?), String::new());
        output.read_line(&mut line)?;
        let (address, admin) = line.trim().split_once(' ').context("the edge did not start")?;
        Ok(Edge {
            address: address.to_owned(),
            admin: admin.to_owned(),
            child,
            output,
            _home: home,
        })
    }

    pub(crate) fn connect(&self) -> io::Result<Client> {
        Client::connect(&self.address)
    }

    pub(crate) fn metric(&self, name: &str) -> anyhow::Result<f64> {
        let mut client = Client::connect(&self.admin)?;
        client.get("localhost", "/metrics")?;
        let prefix = format!("forestall_{name} ");
        let value =
            str::from_utf8(client.body())?.lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value.with_context(|| format!("/metrics has no {name}"))?.parse()?)
    }

    pub(crate) fn cpu_seconds(&mut self) -> anyhow::Result<f64> {
        self.child.stdin.as_ref().context("no input")?.write_all(b"\n")?;
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(line.trim().parse()?)
    }

    /// The most that was ever resident.
    pub(crate) fn peak_megabytes(&self) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Edge {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

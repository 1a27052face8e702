//! The product's edge in a process of its own, and a client for it.
//!
//! It is built into this program because the product has no trees.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use forestall_edge::config::{Flags, Settings, Source};
use forestall_edge::{Clock, Server};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

#[derive(clap::Args)]
pub(crate) struct Options {
    config: PathBuf,
    #[arg(long)]
    trees: bool,
}

/// Serves until standard input ends, and answers each line of that with its CPU time.
pub(crate) fn serve(options: &Options) -> anyhow::Result<()> {
    let mut settings = Settings::new(&Source::File(options.config.clone()), &Flags::default())?;
    if options.trees {
        settings.set_gate(crate::tree::open);
    }
    let server = Server::start(settings, Clock::default())?;
    println!("{} {}", server.addresses()[0], server.admin().context("no admin port")?);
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
    /// `sites_memory` bounds its filters or trees.
    pub(crate) fn start(store: &Path, trees: bool, sites_memory: &str) -> anyhow::Result<Edge> {
        let home = TempDir::new()?;
        let config = format!(
            "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\nworkers = 1\n\
             cache = {{ memory = '256MiB', disk = 0 }}\ndeployments.memory = '{sites_memory}'\n\
             [[site]]\n[[site.route]]\npath = '/*'\ndeployment.store = {store:?}"
        );
        fs::write(home.path().join("edge.toml"), config)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("edge").arg(home.path().join("edge.toml")).args(trees.then_some("--trees"));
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
            str::from_utf8(&client.body)?.lines().find_map(|line| line.strip_prefix(&prefix));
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

/// One kept HTTP/1.1 connection.
pub(crate) struct Client {
    stream: BufReader<TcpStream>,
    body: Vec<u8>,
}

impl Client {
    fn connect(address: &str) -> io::Result<Client> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Client { stream: BufReader::new(stream), body: Vec::new() })
    }

    /// The status, and when the first byte came.
    pub(crate) fn get(&mut self, host: &str, path: &str) -> anyhow::Result<(u16, Instant)> {
        self.stream
            .get_mut()
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
        self.stream.fill_buf()?;
        let (arrived, mut head) = (Instant::now(), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.stream.read_line(&mut head)? > 0, "the edge closed the connection");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        self.body.resize(length.unwrap_or("0").parse()?, 0);
        self.stream.read_exact(&mut self.body)?;
        Ok((head.get(9..12).context("no status")?.parse()?, arrived))
    }

    /// As [`Self::get`], for a request whose answer is known.
    pub(crate) fn expect(
        &mut self,
        host: &str,
        path: &str,
        status: u16,
    ) -> anyhow::Result<Instant> {
        let (found, arrived) = self.get(host, path)?;
        ensure!(found == status, "{host}{path} got a {found}, not a {status}");
        Ok(arrived)
    }
}

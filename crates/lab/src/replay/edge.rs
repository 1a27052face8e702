//! An edge that the replay starts, on free loopback ports and with an empty cache folder.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::HeaderValue;
use hyper::{Method, Uri};
use serde::Serialize;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use super::client::{CacheUrl, Client, Peer};

use super::{Edges, Error};
use crate::simulate::Policy;

const EDGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Stops the process, and then removes its folder, when dropped.
pub(super) struct EdgeProcess {
    process: Child,
    folder: TempDir,
}

/// What an edge's metrics say of its disk.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Metrics {
    pub(super) disk_bytes_written: u64,
    pub(super) disk_reads: u64,
    pub(super) disk_writes: u64,
    /// Objects that it left unwritten because the disk was behind.
    pub(super) dropped_fills: u64,
}

/// Where an edge listens.
pub(super) struct Ports {
    pub(super) listen: CacheUrl,
    admin: CacheUrl,
}

impl EdgeProcess {
    pub(super) fn start(
        edges: &Edges,
        policy: Policy,
        origin: SocketAddr,
        parent: &Path,
    ) -> Result<Self, Error> {
        let folder = TempDir::with_prefix_in("forestall-replay-", parent)
            .map_err(|why| Error::Folder(parent.to_owned(), why))?;
        let mut command = Command::new(&edges.program);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"])
            .args(["--origin", &format!("http://{origin}"), "--admit", policy.name()])
            .args(["--memory", &edges.tiers.memory_bytes.to_string()])
            .args(["--disk", &edges.tiers.disk_bytes.to_string()])
            .args(edges.workers.iter().map(|workers| format!("--workers={workers}")))
            .arg("--cache-dir")
            .arg(folder.path().join("cache"))
            // Its state goes with the folder, and not into the user's home.
            .env("HOME", folder.path())
            .env_remove("XDG_STATE_HOME")
            .env("FORESTALL_TOKEN", format!("{:032x}", fastrand::u128(..)))
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        kill_on_parent_exit(&mut command);
        let process = File::create(folder.path().join("messages"))
            .and_then(|messages| command.stderr(messages).spawn())
            .map_err(|why| Error::Edge(format!("cannot be started: {why}")))?;
        Ok(Self { process, folder })
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Waits for the start-up lines.
    pub(super) async fn ports(&mut self) -> Result<Ports, Error> {
        let deadline = Instant::now() + EDGE_TIMEOUT;
        while Instant::now() < deadline {
            self.check_alive()?;
            let messages = self.messages();
            let url = |start| {
                let mut lines = messages.split_inclusive('\n').filter(|l| l.ends_with('\n'));
                lines.find(|line| line.starts_with(start))?.rsplit(' ').next()?.parse().ok()
            };
            if let Some((listen, admin)) = url("forestall: serving").zip(url("forestall: admin")) {
                return Ok(Ports { listen, admin });
            }
            sleep(Duration::from_millis(10)).await;
        }
        Err(Error::Edge(format!("did not get ready; it said:\n{}", self.messages())))
    }

    pub(super) fn check_alive(&mut self) -> Result<(), Error> {
        match self.process.try_wait() {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                Err(Error::Edge(format!("ended with {status}; it said:\n{}", self.messages())))
            }
            Err(why) => Err(Error::Edge(format!("is lost: {why}"))),
        }
    }

    fn messages(&self) -> String {
        let bytes = fs::read(self.folder.path().join("messages")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for EdgeProcess {
    fn drop(&mut self) {
        // Its folder is about to be removed, so a graceful stop would gain nothing.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Ports {
    pub(super) async fn metrics(&self) -> Result<Metrics, Error> {
        let read = async {
            let mut client = Client::new(Peer::connect(&self.admin).await.ok()?);
            let path = Uri::from_static("/metrics");
            let request_number = HeaderValue::from_static("");
            let body =
                client.send(Method::GET, &path, request_number).await.ok()?.collect().await.ok()?;
            let text = String::from_utf8(body.to_bytes().into()).ok()?;
            let counter = |name| {
                let prefix = format!("forestall_{name}_total ");
                text.lines().find_map(|line| line.strip_prefix(&prefix))?.trim().parse().ok()
            };
            Some(Metrics {
                disk_bytes_written: counter("disk_written_bytes")?,
                disk_reads: counter("disk_reads")?,
                disk_writes: counter("disk_writes")?,
                dropped_fills: counter("disk_dropped_fills")?,
            })
        };
        let metrics = timeout(EDGE_TIMEOUT, read).await.ok().flatten();
        metrics.ok_or_else(|| Error::Edge("does not give its metrics".to_owned()))
    }
}

/// Has the kernel end the child even if this process is killed outright.
#[cfg(target_os = "linux")]
fn kill_on_parent_exit(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, set_parent_process_death_signal};

    // SAFETY: this runs between fork and exec. It makes one system call, and neither allocates
    // nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn kill_on_parent_exit(_: &mut Command) {}

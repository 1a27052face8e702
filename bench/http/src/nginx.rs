//! nginx, as the origin and as the contender. Its settings are in `../nginx/`.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use nix::sched::CpuSet;
use nix::unistd::{Pid, geteuid};

use crate::client::{Client, Protocol};
use crate::process::{Process, child_titled};
use crate::testbed::{Testbed, need, noise};
use crate::tls::Certificate;

/// The sizes of the origin's files `1k`, `2k` and `100k`, which are made of [`noise`].
pub(crate) const SMALL_BYTES: usize = 1024;
pub(crate) const OBJECT_BYTES: usize = 2048;
pub(crate) const LARGE_BYTES: usize = 100 * 1024;

/// Both contenders send this with a 404.
pub(crate) const NOT_FOUND: &str = "<!doctype html><title>Not found</title><h1>Not found</h1>";

pub(crate) struct Nginx {
    pub(crate) address: SocketAddr,
    /// The process that serves. The master's and the cache manager's time is not charged.
    pub(crate) worker: Pid,
    _master: Process,
}

impl Nginx {
    pub(crate) fn origin(testbed: &Testbed) -> anyhow::Result<Self> {
        let files = testbed.folder_of(&[
            ("1k", &noise(SMALL_BYTES)),
            ("2k", &noise(OBJECT_BYTES)),
            ("100k", &noise(LARGE_BYTES)),
        ])?;
        let role =
            include_str!("../nginx/origin.conf").replace("@FILES@", &files.to_string_lossy());
        Self::start(&testbed.folder()?, testbed.load_core, &role, Protocol::Http1)
    }

    pub(crate) fn contender(
        testbed: &Testbed,
        origin: SocketAddr,
        protocol: Protocol,
        certificate: Option<&Certificate>,
    ) -> anyhow::Result<Self> {
        let tls = certificate.map(Certificate::files).map_or(String::new(), |[chain, key]| {
            format!(
                " ssl; ssl_protocols TLSv1.3; ssl_certificate {chain}; ssl_certificate_key {key}"
            )
        });
        let role = include_str!("../nginx/contender.conf")
            .replace("@TLS@", &tls)
            .replace("@ORIGIN@", &origin.to_string())
            .replace("@NOT_FOUND@", NOT_FOUND);
        Self::start(&testbed.folder()?, testbed.server_core, &role, protocol)
    }

    /// A disk cache in `dir`, with `open_files` as its `open_file_cache`.
    pub(crate) fn on_disk(
        testbed: &Testbed,
        origin: SocketAddr,
        dir: &Path,
        open_files: &str,
    ) -> anyhow::Result<Self> {
        let role = include_str!("../nginx/disk.conf")
            .replace("@ORIGIN@", &origin.to_string())
            .replace("@DIR@", &dir.to_string_lossy())
            .replace("@OPEN_FILES@", open_files);
        Self::start(&testbed.folder()?, testbed.server_core, &role, Protocol::Http1)
    }

    /// How many requests an origin has had, this question included.
    pub(crate) async fn requests(&self) -> anyhow::Result<u64> {
        let answer = Client::connect(self.address, Protocol::Http1).await?.get("/status").await?;
        let status = str::from_utf8(answer.expect_status(200)?.response.body())?;
        let count =
            status.lines().nth(2).and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
        count.with_context(|| format!("nginx's status page is unreadable:\n{status}"))
    }

    fn start(folder: &Path, core: CpuSet, role: &str, protocol: Protocol) -> anyhow::Result<Self> {
        need("nginx", "nginx")?;
        // nginx cannot choose a port. If another program takes this one first, no worker starts.
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let listen = match protocol {
            Protocol::Http1 => address.to_string(),
            Protocol::Http2 => format!("{address} http2"),
        };
        let config = include_str!("../nginx/main.conf").replace("@ROLE@", role);
        fs::write(folder.join("nginx.conf"), config.replace("@LISTEN@", &listen))?;

        let mut command = Command::new("nginx");
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{path}:/usr/local/sbin:/usr/sbin:/sbin"));
        command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
        if geteuid().is_root() {
            // The worker would become `nobody`, who may not enter the scratch folder.
            command.args(["-g", "user root;"]);
        }
        let mut master = Process::start(command, core, folder)?;
        let pid = master.pid();
        let worker = master.wait_until(|_| child_titled(pid, "worker process"))?;
        Ok(Self { address, worker, _master: master })
    }
}

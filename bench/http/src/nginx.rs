//! nginx, as the origin and as the contender. Its settings are in `../nginx/`.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use nix::sched::CpuSet;
use nix::unistd::{Pid, geteuid};

use crate::client::{Client, Protocol};
use crate::pairs::Contender;
use crate::process::{Process, children_titled};
use crate::rows::{Case, Row};
use crate::testbed::{Testbed, free_address, need, random_bytes, with_sbin};

/// The sizes of the origin's files, such as `100k`, which are made of [`random_bytes`].
pub(crate) const KIBIBYTES: [usize; 7] = [1, 2, 4, 8, 16, 32, 100];
pub(crate) const SMALL_BYTES: usize = 1024;
pub(crate) const OBJECT_BYTES: usize = 2048;
pub(crate) const LARGE_BYTES: usize = 100 * 1024;

/// Every contender sends this with a 404.
pub(crate) const NOT_FOUND: &str = "<!doctype html><title>Not found</title><h1>Not found</h1>";

pub(crate) struct Nginx {
    pub(crate) address: SocketAddr,
    /// The processes that serve.
    pub(crate) workers: Vec<Pid>,
    pub(crate) access_log: Option<PathBuf>,
    master: Process,
}

impl Nginx {
    pub(crate) fn origin(testbed: &Testbed) -> anyhow::Result<Self> {
        let files = testbed.folder()?;
        for kibibytes in KIBIBYTES {
            fs::write(files.join(format!("{kibibytes}k")), random_bytes(kibibytes << 10))?;
        }
        let role =
            include_str!("../nginx/origin.conf").replace("@FILES@", &files.to_string_lossy());
        Self::start(testbed, testbed.load_core, 1, &role, Protocol::Http1)
    }

    pub(crate) fn for_case(
        testbed: &Testbed,
        case: &Case,
        origin: SocketAddr,
    ) -> anyhow::Result<Self> {
        let mut tls = String::new();
        if let Some(certificate) = &case.certificate {
            let [chain, key] = certificate.files();
            tls = format!(
                " ssl; ssl_protocols TLSv1.3; ssl_certificate {chain}; ssl_certificate_key {key}"
            );
        }
        let mut access_log = None;
        let mut log_setting = "off".to_owned();
        if case.row == Row::LoggedHit {
            let file = testbed.folder()?.join("access.log");
            log_setting = format!("\"{}\" combined buffer=64k", file.display());
            access_log = Some(file);
        }
        let role = include_str!("../nginx/contender.conf")
            .replace("@TLS@", &tls)
            .replace("@ACCESS_LOG@", &log_setting)
            .replace("@ORIGIN@", &origin.to_string())
            .replace("@SITE@", &case.site.to_string_lossy())
            .replace("@NOT_FOUND@", NOT_FOUND);
        Ok(Self { access_log, ..Self::serving(testbed, &role, case.protocol)? })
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
        Self::serving(testbed, &role, Protocol::Http1)
    }

    /// The master's and the cache manager's time is not charged.
    pub(crate) fn contender(&self) -> Contender {
        Contender { address: self.address, pids: self.workers.clone() }
    }

    /// The process that evicts, if there is a cache.
    pub(crate) fn cache_manager(&self) -> Vec<Pid> {
        children_titled(self.master.pid(), "cache manager")
    }

    /// How many requests an origin has had, this one included.
    pub(crate) async fn requests(&self) -> anyhow::Result<u64> {
        let response = Client::connect(self.address, Protocol::Http1).await?.get("/status").await?;
        let status = str::from_utf8(response.expect_status(200)?.inner.body())?;
        let count =
            status.lines().nth(2).and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
        count.with_context(|| format!("nginx's status page is unreadable:\n{status}"))
    }

    /// On the server's core, with `role` in its `http` block.
    pub(crate) fn serving(
        testbed: &Testbed,
        role: &str,
        protocol: Protocol,
    ) -> anyhow::Result<Self> {
        Self::start(testbed, testbed.server_core, testbed.workers, role, protocol)
    }

    fn start(
        testbed: &Testbed,
        core: CpuSet,
        workers: usize,
        role: &str,
        protocol: Protocol,
    ) -> anyhow::Result<Self> {
        need("nginx", "nginx")?;
        let folder = testbed.folder()?;
        let address = free_address()?;
        let http2 = if protocol == Protocol::Http2 { " http2" } else { "" };
        // Without it, one worker would take nearly every connection.
        let reuseport = if workers > 1 { " reuseport" } else { "" };
        let config = include_str!("../nginx/main.conf")
            .replace("@ROLE@", role)
            .replace("@WORKERS@", &workers.to_string())
            .replace("@LISTEN@", &format!("{address}{http2}{reuseport}"));
        fs::write(folder.join("nginx.conf"), config)?;

        let mut command = with_sbin(Command::new("nginx"));
        command.arg("-p").arg(&folder).args(["-c", "nginx.conf", "-e", "stderr"]);
        if geteuid().is_root() {
            // The worker would become `nobody`, who may not enter the scratch folder.
            command.args(["-g", "user root;"]);
        }
        let mut master = Process::start(command, core, &folder)?;
        let pid = master.pid();
        let workers = master.wait_until(|_| {
            let found = children_titled(pid, "worker process");
            if found.len() == workers { Some(found) } else { None }
        })?;
        Ok(Self { address, workers, access_log: None, master })
    }
}

//! The edge and nginx, each set up as one site: a folder, a cached origin and an API.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use nix::unistd::Pid;

use super::api::{Database, NO_SUCH_PRODUCT};
use super::traffic::{FILES, Traffic, file_name};
use super::{DISK_BYTES, MEMORY_BYTES};
use crate::client::Protocol;
use crate::edge::Edge;
use crate::nginx::{NOT_FOUND, Nginx};
use crate::process::Process;
use crate::testbed::{Testbed, free_address};

const ID_FILTER_TIMEOUT: Duration = Duration::from_secs(60);

/// What every contender serves.
pub(super) struct Site<'a> {
    testbed: &'a Testbed,
    folder: PathBuf,
    media: SocketAddr,
    api: SocketAddr,
}

pub(super) struct SiteServer {
    pub(super) name: String,
    pub(super) address: SocketAddr,
    servers: Servers,
}

enum Servers {
    Forestall { edge: Box<Edge>, publisher: Process },
    Nginx(Nginx),
}

impl SiteServer {
    /// All that it is charged for: the edge with its publisher, and nginx with its cache manager.
    pub(super) fn pids(&self) -> Vec<Pid> {
        match &self.servers {
            Servers::Forestall { edge, publisher } => vec![edge.process.pid(), publisher.pid()],
            Servers::Nginx(nginx) => [nginx.workers.clone(), nginx.cache_manager()].concat(),
        }
    }
}

impl<'a> Site<'a> {
    pub(super) fn new(
        testbed: &'a Testbed,
        traffic: &Traffic,
        media: SocketAddr,
        api: SocketAddr,
    ) -> anyhow::Result<Self> {
        let folder = testbed.folder_of(&[("404.html", NOT_FOUND.as_bytes())])?;
        for number in 0..FILES {
            fs::write(folder.join(file_name(number)), traffic.body(number))?;
        }
        Ok(Self { testbed, folder, media, api })
    }

    /// Returns once its id filter answers.
    pub(super) async fn forestall(
        &self,
        name: &str,
        binary: &Path,
        database: &Database,
    ) -> anyhow::Result<SiteServer> {
        let testbed = self.testbed;
        let feed = free_address()?;
        let state = self.testbed.folder()?;
        let mut command = Command::new(binary);
        command
            .args(["ids", "publish", "products", "--source", &database.url, "--key", "int"])
            .args(["--table", "products", "--column", "id", "--listen", &feed.to_string()])
            .env("FORESTALL_SOURCE_PASSWORD", &database.password)
            .env("FORESTALL_TOKEN", "benchmark")
            .env("XDG_STATE_HOME", &state);
        let publisher = Process::start(command, testbed.server_core, &state)?;

        let settings = self.fill_in(include_str!("../../mix.toml"));
        let settings = settings.replace("@FEED@", &feed.to_string());
        let edge = Edge::configured_from(Command::new(binary), testbed, &settings, &[])?;
        let started = Instant::now();
        while edge.counter("forestall_id_claiming").await.unwrap_or(0) == 0 {
            ensure!(started.elapsed() < ID_FILTER_TIMEOUT, "the edge got no id filter");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let address = edge.address;
        let servers = Servers::Forestall { edge: Box::new(edge), publisher };
        Ok(SiteServer { name: name.to_owned(), address, servers })
    }

    /// It stores a response at its `min_uses`th request.
    pub(super) fn nginx(&self, min_uses: u8) -> anyhow::Result<SiteServer> {
        let role = self.fill_in(include_str!("../../nginx/mix.conf"));
        let role = role.replace("@MIN_USES@", &min_uses.to_string());
        let nginx = Nginx::serving(self.testbed, &role, Protocol::Http1)?;
        let name = format!("nginx, `min_uses {min_uses}`");
        Ok(SiteServer { name, address: nginx.address, servers: Servers::Nginx(nginx) })
    }

    fn fill_in(&self, settings: &str) -> String {
        settings
            .replace("@FOLDER@", &self.folder.to_string_lossy())
            .replace("@MEDIA@", &self.media.to_string())
            .replace("@API@", &self.api.to_string())
            .replace("@MEMORY@", &MEMORY_BYTES.to_string())
            .replace("@DISK@", &DISK_BYTES.to_string())
            .replace("@NOT_FOUND@", NOT_FOUND)
            .replace("@NO_SUCH_PRODUCT@", NO_SUCH_PRODUCT)
    }
}

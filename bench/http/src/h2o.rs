//! h2o, as a contender. Its settings are in `../h2o.conf`.

use std::net::SocketAddr;
use std::process::Command;

use nix::unistd::geteuid;

use crate::rows::Case;
use crate::server::Server;
use crate::testbed::{Testbed, free_address, need};

pub(crate) fn start(testbed: &Testbed, case: &Case, origin: SocketAddr) -> anyhow::Result<Server> {
    need("h2o", "h2o")?;
    let address = free_address()?;
    // It would become `nobody`, who may not enter the scratch folder.
    let user = if geteuid().is_root() { "user: root" } else { "" };
    let config = include_str!("../h2o.conf")
        .replace("@USER@", user)
        .replace("@HOST@", &address.ip().to_string())
        .replace("@PORT@", &address.port().to_string())
        .replace("@ORIGIN@", &origin.to_string())
        .replace("@SITE@", &case.site.to_string_lossy());
    let folder = testbed.folder_of(&[("h2o.conf", config.as_bytes())])?;

    let mut command = Command::new("h2o");
    command.arg("--conf").arg(folder.join("h2o.conf"));
    Server::start(command, testbed, address)
}

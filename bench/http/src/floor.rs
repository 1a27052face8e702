//! The floor, as a contender: `../../floor`, which parses nothing and only moves bytes.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::ensure;

use crate::process::Process;
use crate::rows::{Case, Row, Source};
use crate::server::Server;
use crate::testbed::Testbed;

/// It sends `response` for every request. That is the edge's own, so both move the same bytes.
pub(crate) fn start(
    testbed: &Testbed,
    case: &Case,
    origin: SocketAddr,
    response: &[u8],
) -> anyhow::Result<Server> {
    let binary = std::env::current_exe()?.with_file_name("bench-floor");
    ensure!(binary.is_file(), "{} is missing; run `make bench-floor`", binary.display());
    let folder = testbed.folder_of(&[("response", response)])?;
    let mut command = Command::new(binary);
    command.arg(folder.join("response"));
    if case.source == Source::Origin {
        command.args(["--origin", &origin.to_string()]);
    }
    if case.row == Row::NewConnection {
        command.arg("--close");
    }
    let mut process = Process::start(command, testbed.server_core, &folder)?;
    let address = process.wait_until(|output| output.strip_suffix('\n')?.parse().ok())?;
    Ok(Server { address, process })
}

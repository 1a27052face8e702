//! HAProxy, as a contender. Its settings are in `../haproxy.cfg`.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::client::Protocol;
use crate::nginx::NOT_FOUND;
use crate::rows::{Case, Row, Source};
use crate::server::Server;
use crate::testbed::{Testbed, free_address, need, with_sbin};

const DEFAULT_BUFFER_BYTES: usize = 16 << 10;
/// Holds the whole of a 100 KB response, which then goes out in one write.
const LARGE_BUFFER_BYTES: usize = 128 << 10;

pub(crate) fn start(testbed: &Testbed, case: &Case, origin: SocketAddr) -> anyhow::Result<Server> {
    need("haproxy", "haproxy")?;
    let folder = testbed.folder()?;
    let address = free_address()?;
    let listen = if let Some(certificate) = &case.certificate {
        let [chain, key] = certificate.files();
        let both = folder.join("server.pem");
        fs::write(&both, [fs::read(chain)?, fs::read(key)?].concat())?;
        format!("{address} ssl crt \"{}\" ssl-min-ver TLSv1.3 alpn h2,http/1.1", both.display())
    } else if case.protocol == Protocol::Http2 {
        format!("{address} proto h2")
    } else {
        address.to_string()
    };
    let source = match case.source {
        Source::Cache => "cache",
        Source::Filter => "filter",
        Source::Origin => "origin",
        Source::File => anyhow::bail!("HAProxy serves no files"),
    };
    let buffer_bytes =
        if case.row == Row::LargeHit { LARGE_BUFFER_BYTES } else { DEFAULT_BUFFER_BYTES };
    let config = include_str!("../haproxy.cfg")
        .replace("@BUFFER_BYTES@", &buffer_bytes.to_string())
        .replace("@LISTEN@", &listen)
        .replace("@SOURCE@", source)
        .replace("@NOT_FOUND@", NOT_FOUND)
        .replace("@ORIGIN@", &origin.to_string());
    let file = folder.join("haproxy.cfg");
    fs::write(&file, config)?;

    let mut command = with_sbin(Command::new("haproxy"));
    command.args(["-db", "-f"]).arg(file);
    Server::start(command, testbed, address)
}

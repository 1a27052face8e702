//! A contender that is a single process.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use crate::pairs::Contender;
use crate::process::Process;
use crate::testbed::Testbed;

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl Server {
    /// Starts `command` on the server's core, and waits until it listens on `address`.
    pub(crate) fn start(
        command: Command,
        testbed: &Testbed,
        address: SocketAddr,
    ) -> anyhow::Result<Self> {
        let mut process = Process::start(command, testbed.server_core, &testbed.folder()?)?;
        process.wait_until(|_| TcpStream::connect(address).ok())?;
        Ok(Self { address, process })
    }

    pub(crate) fn contender(&self) -> Contender {
        Contender { address: self.address, pids: vec![self.process.pid()] }
    }
}

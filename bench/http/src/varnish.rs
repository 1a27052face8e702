//! Varnish, as a contender. Its settings are in `../varnish.vcl`.

use std::net::SocketAddr;
use std::process::Command;

use nix::unistd::Pid;

use crate::nginx::NOT_FOUND;
use crate::pairs::Contender;
use crate::process::Process;
use crate::testbed::{Testbed, free_address, need, with_sbin};

pub(crate) struct Varnish {
    pub(crate) address: SocketAddr,
    /// The process that serves. The manager's time is not charged.
    child: Pid,
    _manager: Process,
}

impl Varnish {
    pub(crate) fn start(testbed: &Testbed, origin: SocketAddr) -> anyhow::Result<Self> {
        need("varnishd", "varnish")?;
        let vcl = include_str!("../varnish.vcl")
            .replace("@ORIGIN@", &origin.to_string())
            .replace("@NOT_FOUND@", NOT_FOUND);
        let folder = testbed.folder_of(&[("vcl", vcl.as_bytes())])?;
        let address = free_address()?;
        let mut command = with_sbin(Command::new("varnishd"));
        command.args(["-F", "-j", "none", "-T", "none", "-s", "malloc,256m"]);
        command.args(["-p", "thread_pools=1", "-a", &address.to_string()]);
        command.arg("-f").arg(folder.join("vcl")).arg("-n").arg(folder.join("state"));
        let mut manager = Process::start(command, testbed.server_core, &folder)?;
        let child = manager.wait_until(|output| {
            let (before, _) = output.split_once(") said Child starts")?;
            before.rsplit_once('(')?.1.parse().ok().map(Pid::from_raw)
        })?;
        Ok(Self { address, child, _manager: manager })
    }

    pub(crate) fn contender(&self) -> Contender {
        Contender { address: self.address, pids: vec![self.child] }
    }
}

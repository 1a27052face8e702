//! Binds the listening sockets.
//!
//! Each port has one socket, which all workers share. With `SO_REUSEPORT` instead, a second edge
//! could bind the same port silently and take half the traffic.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};

use crate::admin;
use crate::config::{AdminPort, Settings};
use crate::error::StartError;

const PURGE_KEY: &str = "`listen` under [purge]";
const BACKLOG: i32 = 4096;
/// The kernel closes a killed process's io_uring, and the ports on it, a moment after its exit.
const IN_USE_TIMEOUT: Duration = Duration::from_millis(250);

/// A listening socket. It closes when the last worker has let go of it.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) socket: TcpListener,
    /// As the settings have it, perhaps with port 0.
    pub(super) configured: SocketAddr,
    pub(super) address: SocketAddr,
    pub(super) is_tls: AtomicBool,
}

/// The sockets that are open when an edge starts.
#[derive(Debug, Default)]
pub(super) struct Inherited {
    /// From a service manager.
    pub(super) activated: Vec<TcpListener>,
    /// From the process that is being taken over.
    pub(super) ports: Vec<Arc<Port>>,
    pub(super) admin: Option<Port>,
}

/// A port that new settings ask for. Nothing has changed until it is applied.
#[derive(Debug)]
pub(super) struct PlannedPort {
    pub(super) port: Arc<Port>,
    pub(super) is_tls: bool,
    /// It is `listen` under `[purge]`.
    pub(super) is_for_purges: bool,
}

impl Port {
    fn is_at(&self, configured: SocketAddr) -> bool {
        self.configured == configured || self.address == configured
    }

    /// The address that a client of this port connected to.
    pub(super) fn local_address(&self, stream: &TcpStream) -> io::Result<SocketAddr> {
        if self.address.ip().is_unspecified() { stream.local_addr() } else { Ok(self.address) }
    }
}

impl PlannedPort {
    pub(super) fn apply(self) -> Arc<Port> {
        self.port.is_tls.store(self.is_tls, Relaxed);
        self.port
    }
}

/// The settings' ports. Those that are neither `open` nor `inherited` are bound.
pub(super) fn plan(
    settings: &Settings,
    open: &[Arc<Port>],
    inherited: &mut Vec<TcpListener>,
) -> Result<Vec<PlannedPort>, StartError> {
    let plain = settings.listen.iter().map(|&address| (address, false, "--listen"));
    let secure = settings.tls.listen.iter().map(|&address| (address, true, "--tls-listen"));
    let for_purges = settings.purge.listen.map(|address| (address, false, PURGE_KEY));
    let mut unused = open.to_vec();
    let mut planned = Vec::new();
    for (configured, is_tls, flag) in plain.chain(secure).chain(for_purges) {
        let is_same = |port: &Arc<Port>| {
            port.is_at(configured)
                && (configured.port() != 0 || port.is_tls.load(Relaxed) == is_tls)
        };
        let port = match unused.iter().position(is_same) {
            Some(index) => unused.remove(index),
            None => {
                let (socket, address) = bind(configured, flag, inherited)?;
                Arc::new(Port { socket, configured, address, is_tls: is_tls.into() })
            }
        };
        planned.push(PlannedPort { port, is_tls, is_for_purges: flag == PURGE_KEY });
    }
    Ok(planned)
}

/// The admin port's socket, if there is to be one.
pub(super) fn admin_port(
    setting: AdminPort,
    inherited: &mut Inherited,
) -> Result<Option<Port>, StartError> {
    let mut open = |configured| {
        if let Some(port) = inherited.admin.take_if(|port| port.is_at(configured)) {
            return Ok(port);
        }
        let (socket, address) = bind(configured, "--admin", &mut inherited.activated)?;
        Ok(Port { socket, configured, address, is_tls: false.into() })
    };
    match setting {
        AdminPort::Off => Ok(None),
        AdminPort::At(address) => open(address).map(Some),
        AdminPort::Default => Ok(open(admin::DEFAULT_ADDRESS)
            .inspect_err(|error| tracing::warn!("{error}; going on without an admin port"))
            .ok()),
    }
}

/// The `inherited` socket that has this address, or else a new one.
fn bind(
    address: SocketAddr,
    flag: &'static str,
    inherited: &mut Vec<TcpListener>,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let index = inherited.iter().position(|socket| socket.local_addr().ok() == Some(address));
    let listener = index.map_or_else(|| listen(address), |index| Ok(inherited.remove(index)));
    let prepare = |listener: TcpListener| {
        listener.set_nonblocking(true)?;
        // Accepted connections inherit these, which saves each some system calls.
        SockRef::from(&listener).set_tcp_nodelay(true)?;
        #[cfg(target_os = "linux")]
        SockRef::from(&listener).set_tcp_notsent_lowat(forestall_tcp::UNSENT_BYTES_MAX)?;
        listener.local_addr().map(|address| (listener, address))
    };
    listener.and_then(prepare).map_err(|error| StartError::Bind { address, error, flag })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // So that `0.0.0.0:80` and `[::]:80` can both be listed.
        socket.set_only_v6(true)?;
    }
    let began = Instant::now();
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || began.elapsed() >= IN_USE_TIMEOUT {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

//! The listening sockets, and the hand-over of their connections to the workers.
//!
//! One thread accepts for all workers. With `SO_REUSEPORT` instead, a second edge could bind the
//! same port silently and take half the traffic.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;
use tokio::time::sleep;

use super::{StartError, Task};
use crate::config::Settings;
use crate::connection::Arrival;
use crate::edge::Current;
use crate::limits::Limit;
use crate::throttle::Throttle;
use crate::worker::{Counted, Worker};

const PURGE_KEY: &str = "`listen` under [purge]";
const BACKLOG: i32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Each worker, and the way to it.
pub(super) type Handoffs = Arc<[(Arc<Worker>, Sender<Arrival>)]>;

/// A port for clients. Dropping it closes the socket, but none of its connections.
#[derive(Debug)]
pub(super) struct Listener {
    /// As the settings have it, perhaps with port 0.
    asked: SocketAddr,
    pub(super) address: SocketAddr,
    is_tls: Arc<AtomicBool>,
    _accepting: Task,
}

/// A port that new settings ask for. Nothing has changed until it is opened.
#[derive(Debug)]
pub(super) struct Planned {
    asked: SocketAddr,
    pub(super) address: SocketAddr,
    pub(super) is_tls: bool,
    /// It is `listen` under `[purge]`.
    pub(super) is_for_purges: bool,
    /// `None` if a listener has it already.
    socket: Option<TcpListener>,
}

impl Listener {
    pub(super) fn is_tls(&self) -> bool {
        self.is_tls.load(Relaxed)
    }
}

/// Binds those of the settings' ports that are neither `open` nor `inherited`.
pub(super) fn plan(
    settings: &Settings,
    open: &[Listener],
    inherited: &mut Vec<TcpListener>,
) -> Result<Vec<Planned>, StartError> {
    let plain = settings.listen.iter().map(|&asked| (asked, false, "--listen"));
    let secure = settings.tls.listen.iter().map(|&asked| (asked, true, "--tls-listen"));
    let for_purges = settings.purge.listen.map(|asked| (asked, false, PURGE_KEY));
    let mut free: Vec<_> = open.iter().collect();
    let plan = |(asked, is_tls, flag): (SocketAddr, bool, _)| {
        let is_it = |listener: &&Listener| {
            listener.asked == asked && (asked.port() != 0 || listener.is_tls() == is_tls)
        };
        let (socket, address) = match free.iter().position(is_it) {
            Some(at) => (None, free.remove(at).address),
            None => {
                bind(asked, flag, inherited).map(|(socket, address)| (Some(socket), address))?
            }
        };
        Ok(Planned { asked, address, is_tls, is_for_purges: flag == PURGE_KEY, socket })
    };
    plain.chain(secure).chain(for_purges).map(plan).collect()
}

/// Starts to accept on the new ports, and closes those of `open` that are not in the plan.
pub(super) fn carry_out(
    plan: Vec<Planned>,
    mut open: Vec<Listener>,
    control: &Handle,
    (current, handoffs): (&Arc<Current>, &Handoffs),
) -> Vec<Listener> {
    let listener = |Planned { asked, address, is_tls, socket, .. }| {
        let Some(socket) = socket else {
            let kept = open.swap_remove(open.iter().position(|open| open.address == address)?);
            kept.is_tls.store(is_tls, Relaxed);
            return Some(kept);
        };
        let is_tls = Arc::new(AtomicBool::new(is_tls));
        let work =
            hand_over(socket, Arc::clone(&is_tls), Arc::clone(current), Arc::clone(handoffs));
        Some(Listener { asked, address, is_tls, _accepting: Task::spawn(control, work) })
    };
    plan.into_iter().filter_map(listener).collect()
}

/// The `inherited` socket that has this address, or else a new one.
pub(super) fn bind(
    address: SocketAddr,
    flag: &'static str,
    inherited: &mut Vec<TcpListener>,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let new = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // So that `0.0.0.0:80` and `[::]:80` can both be listed.
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(TcpListener::from(socket))
    };
    let at = inherited.iter().position(|socket| socket.local_addr().ok() == Some(address));
    let listener: io::Result<_> = at.map_or_else(new, |at| Ok(inherited.remove(at)));
    let ready = |listener: TcpListener| {
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    };
    listener.and_then(ready).map_err(|error| StartError::Bind { address, error, flag })
}

/// The next connection. A lack of file descriptors is waited out.
pub(crate) async fn accept(listener: &tokio::net::TcpListener) -> (TcpStream, SocketAddr) {
    accept_or(listener, || ()).await
}

async fn accept_or(
    listener: &tokio::net::TcpListener,
    make_room: impl Fn(),
) -> (TcpStream, SocketAddr) {
    static LOG: Throttle = Throttle::new();
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if LOG.allows() {
                    tracing::warn!("cannot accept a connection: {error}; raise `ulimit -n`");
                }
                make_room();
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Gives each connection to the worker that has the fewest.
async fn hand_over(
    listener: TcpListener,
    is_tls: Arc<AtomicBool>,
    current: Arc<Current>,
    handoffs: Handoffs,
) {
    let listener = match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot watch a listener: {error}"),
    };
    let lasting = Arc::clone(&current.edge().lasting);
    if let Some(fleet) = &lasting.fleet {
        fleet.ready().await;
    }
    let load = |(worker, _): &(Arc<Worker>, _)| worker.connections.load(Relaxed);
    let make_room = || handoffs.iter().for_each(|(w, _)| w.must_make_room.store(true, Relaxed));
    let out_of_descriptors = || {
        lasting.refusals.count(Limit::Descriptors);
        make_room();
    };
    loop {
        let (stream, peer) = accept_or(&listener, out_of_descriptors).await;
        let (count, most) =
            (handoffs.iter().map(load).sum::<usize>(), current.edge().connections_max);
        if count >= most - most / 10 {
            make_room();
        }
        if count >= most {
            lasting.refusals.count(Limit::Connections);
        } else if let Some((worker, handoff)) = handoffs.iter().min_by_key(|way| load(way))
            && let Ok(stream) = stream.into_std()
        {
            let (is_tls, counted) = (is_tls.load(Relaxed), Counted::new(worker));
            // A worker has gone only at a stop.
            let _ = handoff.send(Arrival { stream, peer, is_tls, counted }).await;
        }
    }
}

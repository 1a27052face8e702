//! The steps of the process that is taken over.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forestall_cache::{Export, Purge, Scope};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::control::{ControlSocket, NewProcess, ProcessId};
use super::link::{Event, Link, peer_timeout};
use super::message::{Message, OBJECT_FORMAT, PortInfo, PortKind};
use super::socket::send_descriptor;
use super::successor::Successor;
use crate::edge::ProcessState;
use crate::server::Server;
use crate::server::listeners::Port;
use crate::tiers::DRAINING_LOCK_TIMEOUT;

/// How long the new process may take to start. It may have large folders to scan.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// The same for each later step.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// The same once it has said that it serves, and we have stopped accepting.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// By then each idle connection has had its last request, or has been closed.
const IDLE_CONNECTIONS_TIMEOUT: Duration = Duration::from_secs(3);

const WRONG_STEP: &str = "the new process did not keep to the steps of a takeover";
const ENDED: &str = "the new process ended";
const TOO_SLOW: &str = "the new process stopped answering";

/// What is left to do for a process that has been replaced. Drop its [`Server`] to let the
/// connections end, and then call [`Self::finish`].
#[derive(Debug)]
pub struct Replaced {
    process: Arc<ProcessState>,
    successor: Arc<Successor>,
    /// The new process's id.
    pub new_pid: u32,
}

/// One attempt, and what it has changed so far.
struct Handover {
    process: Arc<ProcessState>,
    link: Arc<Link>,
    events: mpsc::UnboundedReceiver<Event>,
    export: Option<Export>,
    /// The ports on which we have stopped accepting.
    paused_ports: Option<Vec<Arc<Port>>>,
    /// The new process has said that it gives up, or has died.
    has_left: bool,
}

impl Server {
    /// Lets `new` take over. After an error, which says why, this server goes on as before.
    /// `cancel` ends the attempt, unless the new process is about to serve.
    pub async fn hand_over(
        &mut self,
        new: NewProcess,
        control: &ControlSocket,
        cancel: impl Future<Output = ()>,
    ) -> Result<Replaced, String> {
        let NewProcess { mut stream, id, turn: _turn } = new;
        match timeout(STEP_TIMEOUT, self.send_sockets(&mut stream, control)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => return Err(format!("cannot pass the sockets on: {error}")),
            Err(_) => return Err(TOO_SLOW.to_owned()),
        }
        let process = self.process();
        let (link, events) = Link::start(stream, Arc::clone(&self.current));
        let mut handover =
            Handover { process, link, events, export: None, paused_ports: None, has_left: false };
        match handover.run(self, cancel).await {
            Ok(()) => Ok(handover.commit(self, control, id).await),
            Err(why) => {
                handover.undo(self, id, &why).await;
                Err(why)
            }
        }
    }

    async fn send_sockets(
        &self,
        stream: &mut UnixStream,
        control: &ControlSocket,
    ) -> io::Result<()> {
        let open = self.ports.borrow().clone();
        let kind_of =
            |port: &Port| if port.is_tls.load(Relaxed) { PortKind::Https } else { PortKind::Http };
        let mut all: Vec<_> = open.iter().map(|port| (kind_of(port), &**port)).collect();
        all.extend(self.admin.iter().map(|port| (PortKind::Admin, port)));

        let info = |&(kind, port): &(_, &Port)| PortInfo { kind, configured: port.configured };
        let cache_bytes = self.process().cache.usage().bytes;
        Message::Sockets { ports: all.iter().map(info).collect(), cache_bytes }
            .write(stream)
            .await?;
        send_descriptor(stream, control.descriptor()).await?;
        for (_, port) in all {
            send_descriptor(stream, port.socket.as_fd()).await?;
        }
        Ok(())
    }
}

impl Handover {
    /// Runs until the new process commits.
    async fn run(
        &mut self,
        server: &mut Server,
        cancel: impl Future<Output = ()>,
    ) -> Result<(), String> {
        tokio::select! {
            asked = self.send_cache_until(|it| matches!(it, Message::ReleaseDisk), START_TIMEOUT) => asked?,
            () = cancel => return Err("the edge is stopping".to_owned()),
        }
        self.process.cache_folders.set_handed_over(true);
        let cache = Arc::clone(&self.process.cache);
        let _ = spawn_blocking(move || cache.release_disk()).await;
        self.link.send(Message::DiskReleased);

        self.send_cache_until(|it| matches!(it, Message::Serving), STEP_TIMEOUT).await?;
        self.process.lifecycle.set_replaced(true);
        self.paused_ports = Some(server.ports.send_replace(Vec::new()));
        server.admin_task = None;

        self.stand_by(server).await.map_err(|why| format!("{why}, after it had begun to serve"))
    }

    /// Sends objects as often as the new process asks, until it takes the next step.
    async fn send_cache_until(
        &mut self,
        is_next_step: fn(&Message) -> bool,
        limit: Duration,
    ) -> Result<(), String> {
        loop {
            match self.next_message(limit).await? {
                Message::SendCache { format, bytes_max } => {
                    self.send_cache(format, bytes_max).await?;
                }
                message if is_next_step(&message) => return Ok(()),
                _ => return Err(WRONG_STEP.to_owned()),
            }
        }
    }

    async fn send_cache(&mut self, format: u32, bytes_max: u64) -> Result<(), String> {
        let cache = &self.process.cache;
        cache.set_purge_peer(Some(Arc::clone(&self.link) as _));
        let fleet_position = self.process.fleet.as_ref().and_then(|it| it.applied_position());
        if format == OBJECT_FORMAT {
            let export =
                self.export.take().unwrap_or_else(|| cache.export(is_valid_in_any_process));
            tokio::select! {
                rest = send_objects(Arc::clone(&self.link), export, bytes_max) => self.export = Some(rest?),
                why = self.interruption() => return Err(why),
            }
        }
        self.link.send(Message::CacheSent { fleet_position });
        Ok(())
    }

    async fn stand_by(&mut self, server: &Server) -> Result<(), String> {
        let paused = Instant::now();
        let Message::Commit = self.next_message(TRIAL_TIMEOUT).await? else {
            return Err(WRONG_STEP.to_owned());
        };
        tokio::select! {
            biased;
            why = self.interruption() => Err(why),
            () = idle_connections_have_left(server, paused) => Ok(()),
        }
    }

    /// Returns only if the new process fails, while it should be waiting for us.
    async fn interruption(&mut self) -> String {
        self.next_message(Duration::MAX).await.err().unwrap_or_else(|| WRONG_STEP.to_owned())
    }

    async fn next_message(&mut self, limit: Duration) -> Result<Message, String> {
        let why = match peer_timeout(limit, self.events.recv()).await {
            Ok(Some(Event::Message(Message::Abort { why }))) => why,
            Ok(Some(Event::Message(message))) => return Ok(message),
            Ok(Some(Event::Ended) | None) => ENDED.to_owned(),
            Ok(Some(Event::Unresponsive)) | Err(_) => return Err(TOO_SLOW.to_owned()),
        };
        self.has_left = true;
        Err(why)
    }

    async fn commit(self, server: &mut Server, control: &ControlSocket, id: ProcessId) -> Replaced {
        let Handover { process, link, paused_ports, .. } = self;
        drop(paused_ports);
        server.admin = None;
        server.acme = None;
        let socket = control.name().to_owned();
        let successor =
            Arc::new(Successor::new(Arc::clone(&server.current), socket, Arc::clone(&link)));
        process.cache.set_purge_peer(Some(Arc::clone(&successor) as _));
        // The new process stops sending us purges once we have answered.
        let cache = Arc::clone(&process.cache);
        let _ = spawn_blocking(move || cache.retire()).await;
        link.send(Message::Committed);
        Replaced { process, successor, new_pid: id.own }
    }

    async fn undo(self, server: &mut Server, id: ProcessId, why: &str) {
        let Handover { process, link, paused_ports, has_left, .. } = self;
        if !has_left {
            // It must not wake up later, and serve beside us without our purges.
            link.send(Message::abort(format!(
                "the running edge has called the takeover off: {why}"
            )));
            if !link.has_ended() {
                id.kill();
            }
        }
        process.cache.set_purge_peer(None);
        if let Some(ports) = paused_ports {
            if !has_left {
                // It may have stopped waiting for us, and confirmed purges that we never got.
                process.cache.purge_here(&[Scope::All], Purge::Hard);
            }
            process.lifecycle.set_replaced(false);
            server.ports.send_replace(ports);
            server.start_admin();
        }
        let cache = Arc::clone(&process.cache);
        let reopened = spawn_blocking(move || cache.open_disk(DRAINING_LOCK_TIMEOUT)).await;
        if let Ok(Err(error)) = reopened {
            tracing::error!("{error}; going on with memory alone");
            process.cache.close();
            process.cache_folders.mark_own_as_missed().await;
        }
        process.cache_folders.set_handed_over(false);
    }
}

impl Replaced {
    /// Makes the connections that are left end as they do at a stop.
    pub fn stop(&self) {
        self.process.lifecycle.set_stopping();
    }

    /// Passes on the last purges, and those that are yet to be repeated.
    pub async fn finish(self) {
        let urls = self.process.unanswered_writes.all();
        if !urls.is_empty() {
            Arc::clone(&self.successor).request(Message::UnansweredWrites { id: 0, urls });
        }
        self.successor.wait_until_idle().await;
    }
}

/// One batch is made while the last is written, so a purge never waits behind many.
async fn send_objects(
    link: Arc<Link>,
    mut export: Export,
    bytes_max: u64,
) -> Result<Export, String> {
    let mut new_pass = Some(bytes_max);
    let mut last_written = None;
    loop {
        let bytes_max = new_pass.take();
        let make_batch = move || {
            if let Some(bytes_max) = bytes_max {
                export.begin_pass(bytes_max);
            }
            (export.next(), export)
        };
        let (batch, rest) = spawn_blocking(make_batch).await.map_err(|error| error.to_string())?;
        export = rest;
        if let Some(written) = last_written {
            let _ = peer_timeout(STEP_TIMEOUT, written).await.map_err(|_| TOO_SLOW)?;
        }
        let Some(batch) = batch else { return Ok(export) };
        last_written = Some(link.send_objects(batch));
    }
}

/// We keep our cache for these, or each of their last requests would go to the origin.
async fn idle_connections_have_left(server: &Server, paused: Instant) {
    let has_connections = || server.workers.iter().any(|it| it.connections.load(Relaxed) > 0);
    while has_connections() && paused.elapsed() < IDLE_CONNECTIONS_TIMEOUT {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Origins' responses and deployments' objects. A folder's keys and versions mean nothing to
/// another process.
fn is_valid_in_any_process(key: &[u8]) -> bool {
    [&b"http://"[..], b"https://", b"object "].iter().any(|prefix| key.starts_with(prefix))
}

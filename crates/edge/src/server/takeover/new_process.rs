//! The steps of the process that takes over.

use std::sync::Arc;
use std::time::Duration;

use forestall_cache::Clock;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::client::{ControlError, Predecessor, refusal};
use super::control::ControlSocket;
use super::link::{Event, Link, peer_timeout};
use super::message::{Identity, Message, OBJECT_FORMAT};
use crate::config::Settings;
use crate::edge::ProcessState;
use crate::error::StartError;
use crate::server::{Prepared, Server};
use crate::tiers::{DRAINING_LOCK_TIMEOUT, OpenDisk};

/// How long the new process serves before it lets the old one leave.
const TRIAL: Duration = Duration::from_secs(1);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the old process is left to serve while the id filters are downloaded.
const FILTER_TIMEOUT: Duration = Duration::from_secs(2);

/// A takeover whose new process serves, while the old one stands by in case it fails.
#[derive(Debug)]
pub struct Trial {
    old: OldProcess,
    process: Arc<ProcessState>,
    _turn: Option<OwnedSemaphorePermit>,
    /// The old process's id.
    pub old_pid: u32,
    /// How many responses came from its memory.
    pub objects: u64,
}

#[derive(Debug)]
struct OldProcess {
    link: Arc<Link>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Server {
    /// Starts to serve in place of a running edge. After an error, that one goes on.
    pub async fn take_over(
        settings: Settings,
        clock: Clock,
        mut predecessor: Predecessor,
        identity: Identity,
    ) -> Result<(Server, ControlSocket, Trial), ControlError> {
        let bytes_max = settings.cache.takeover_bytes_max(predecessor.cache_bytes);
        let inherited = std::mem::take(&mut predecessor.inherited);
        let Prepared { mut server, ports, acme } =
            match Server::prepare(settings, clock, inherited, OpenDisk::Later) {
                Ok(prepared) => prepared,
                Err(error) => {
                    predecessor.abort(&error).await;
                    return Err(error.into());
                }
            };
        server.wait_for_id_filters().await;

        let Predecessor { stream, hello, control_socket, .. } = predecessor;
        let process = server.process();
        let (link, events) = Link::start(stream, Arc::clone(&server.current));
        let mut old = OldProcess { link, events };
        let taken = async {
            old.take_cache(&process, bytes_max).await?;
            process.cache.set_purge_peer(Some(Arc::clone(&old.link) as _));
            server.start_process_tasks();
            if let Some(fleet) = &process.fleet {
                fleet.ready().await;
            }
            Ok(ControlSocket::on(
                hello.socket,
                control_socket,
                Arc::clone(&server.current),
                identity,
            )?)
        };
        let control = match taken.await {
            Ok(control) => control,
            Err(error) => {
                let _ = timeout(COMMIT_TIMEOUT, old.link.send(Message::abort(&error))).await;
                return Err(error);
            }
        };
        let _turn = control.take_turn();
        // Connections wait in the sockets' queues for the moment that neither process accepts.
        let _ = timeout(COMMIT_TIMEOUT, old.link.send(Message::Serving)).await;
        server.apply_configuration(ports, acme);
        server.start_admin();
        let objects = process.cache.usage().entries;
        Ok((server, control, Trial { old, process, _turn, old_pid: hello.pid, objects }))
    }

    /// Without its filter, an id gate sends every request to the origin.
    async fn wait_for_id_filters(&self) {
        let services = self.current.load();
        let deadline = Instant::now() + FILTER_TIMEOUT;
        while services.edge.filters
            && services.id_sets.filters_unavailable(&services.edge) > 0
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Trial {
    /// Serves beside the old process for a moment. Until [`Self::commit`], that one takes the edge
    /// back if this one ends. After an error from either, this one must end at once.
    pub async fn wait(&mut self) -> Result<(), ControlError> {
        timeout(TRIAL, self.old.next_message()).await.unwrap_or(Ok(None)).map(drop)
    }

    /// Tells the old process to leave.
    pub async fn commit(mut self) -> Result<(), ControlError> {
        self.old.link.send(Message::Commit);
        // If the old process hangs, it finds the message when it wakes.
        if let Ok(committed) = peer_timeout(COMMIT_TIMEOUT, self.old.next_message()).await {
            committed?;
        }
        self.process.cache.set_purge_peer(None);
        Ok(())
    }
}

impl OldProcess {
    /// If the old process dies meanwhile, we go on with what we have. Each purge that it has
    /// confirmed is here or on the disk.
    async fn take_cache(
        &mut self,
        process: &ProcessState,
        bytes_max: u64,
    ) -> Result<(), ControlError> {
        let fleet_position = self.take_objects(process, bytes_max).await?;
        self.link.send(Message::ReleaseDisk);
        self.next_message().await?;
        let cache = Arc::clone(&process.cache);
        let opened = spawn_blocking(move || cache.open_disk(DRAINING_LOCK_TIMEOUT)).await;
        opened.map_err(std::io::Error::from)?.map_err(StartError::from)?;
        if let Some(fleet) = &process.fleet {
            fleet.take_over_from(fleet_position.as_deref());
        }
        // What it has fetched meanwhile is newer than what we have, and may push that out.
        self.take_objects(process, bytes_max / 8).await.map(drop)
    }

    /// Returns the newest of the fleet's purges that they have been checked against.
    async fn take_objects(
        &mut self,
        process: &ProcessState,
        bytes_max: u64,
    ) -> Result<Option<String>, ControlError> {
        *self.link.import_sequence.lock() = process.cache.latest_purge_sequence();
        self.link.send(Message::SendCache { format: OBJECT_FORMAT, bytes_max });
        Ok(match self.next_message().await? {
            Some(Message::CacheSent { fleet_position }) => fleet_position,
            _ => None,
        })
    }

    /// `None` if the old process has died.
    async fn next_message(&mut self) -> Result<Option<Message>, ControlError> {
        while !(self.link.has_ended() && self.events.is_empty()) {
            match self.events.recv().await {
                Some(Event::Message(abort @ Message::Abort { .. })) => return Err(refusal(abort)),
                Some(Event::Message(message)) => return Ok(Some(message)),
                Some(Event::Unresponsive) => {}
                Some(Event::Ended) | None => break,
            }
        }
        Ok(None)
    }
}

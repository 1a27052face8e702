//! The socket on which a running edge is asked to reload, or to hand itself over.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::message::{Hello, Identity, Message, TakeoverMode, VERSION};
use super::socket;
use crate::server::Server;
use crate::server::runtimes::Task;
use crate::services::Current;

/// How long a client has to say what it wants.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// An edge's control socket. Only its own user and root get an answer.
#[derive(Debug)]
pub struct ControlSocket {
    listener: UnixListener,
    shared: Arc<Shared>,
    requests: mpsc::UnboundedReceiver<Request>,
    _accepting: Task,
}

#[derive(Debug)]
struct Shared {
    name: String,
    identity: Identity,
    current: Arc<Current>,
    /// One request is handled at a time. Other clients are told to try again.
    turn: Arc<Semaphore>,
    requests: mpsc::UnboundedSender<Request>,
}

/// What a client of the control socket asks for.
#[derive(Debug)]
pub enum Request {
    /// To read the configuration again.
    Reload(TakeoverMode, Reply),
    /// To take over: see [`Server::hand_over`].
    Takeover(NewProcess),
}

/// The way to tell a client how its reload went.
#[derive(Debug)]
pub struct Reply {
    stream: UnixStream,
    _turn: OwnedSemaphorePermit,
}

/// A process that has asked to take over.
#[derive(Debug)]
pub struct NewProcess {
    pub(super) stream: UnixStream,
    pub(super) id: ProcessId,
    pub(super) turn: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ProcessId {
    /// As the process itself has it.
    pub(super) own: u32,
    /// `None` if it is in another PID namespace.
    as_we_see_it: Option<Pid>,
}

impl ControlSocket {
    /// Listens under a new name. Call it inside a runtime that outlives `server`.
    pub fn open(server: &Server, identity: Identity) -> io::Result<ControlSocket> {
        let (name, listener) = socket::listen()?;
        ControlSocket::on(name, listener, Arc::clone(&server.current), identity)
    }

    pub(super) fn on(
        name: String,
        listener: UnixListener,
        current: Arc<Current>,
        identity: Identity,
    ) -> io::Result<ControlSocket> {
        let (sender, requests) = mpsc::unbounded_channel();
        let turn = Arc::new(Semaphore::new(1));
        let shared = Arc::new(Shared { name, identity, current, turn, requests: sender });
        let watched = tokio::net::UnixListener::from_std(listener.try_clone()?)?;
        let _accepting = Task::spawn(&Handle::current(), Arc::clone(&shared).accept(watched));
        Ok(ControlSocket { listener, shared, requests, _accepting })
    }

    /// The next request. It is safe to cancel.
    pub async fn next(&mut self) -> Request {
        self.requests.recv().await.expect("we hold the sender")
    }

    /// Greets a process that we have started with the other end of `stream`, and waits until it
    /// asks to take over.
    pub async fn greet(&self, mut stream: UnixStream) -> Result<NewProcess, String> {
        match self.shared.greet(&mut stream).await {
            Ok(Message::Takeover { version: VERSION, pid }) => {
                let as_we_see_it = Pid::from_raw(pid.cast_signed());
                Ok(NewProcess { stream, id: ProcessId { own: pid, as_we_see_it }, turn: None })
            }
            Ok(Message::Abort { why }) => Err(why),
            Ok(_) => Err("the new program cannot take over from this release".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Err("the new process did not answer; end it, if it still runs".to_owned())
            }
            Err(_) => Err("the new process ended at once; the edge's log may say why".to_owned()),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.shared.name
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Keeps clients waiting until the result is dropped.
    pub(super) fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        self.shared.take_turn()
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: tokio::net::UnixListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if stream.peer_cred().is_ok_and(|peer| [0, socket::own_user()].contains(&peer.uid())) {
                tokio::spawn(Arc::clone(&self).serve(stream));
            }
        }
    }

    async fn greet(&self, stream: &mut UnixStream) -> io::Result<Message> {
        let hello = Hello {
            version: VERSION,
            pid: std::process::id(),
            socket: self.name.clone(),
            addresses: self.current.load().edge.listeners.load().concat(),
            identity: self.identity.clone(),
        };
        Message::Hello(hello).write(stream).await?;
        timeout(REQUEST_TIMEOUT, Message::read(stream)).await?
    }

    async fn serve(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let message = self.greet(&mut stream).await?;
        if let Message::Rejoin = message {
            Link::start(stream, Arc::clone(&self.current)).0.relay_purges();
            return Ok(());
        }
        let Some(turn) = self.take_turn() else { return Message::Busy.write(&mut stream).await };
        let peer = stream.peer_cred()?;
        let request = match message {
            Message::Reload { takeover } => {
                Request::Reload(takeover, Reply { stream, _turn: turn })
            }
            Message::Takeover { .. } if peer.uid() != socket::own_user() => {
                let why = "the edge runs as another user, whose files the new process would spoil; \
                           start it as that user, or use `forestall reload --takeover`";
                return Message::abort(why).write(&mut stream).await;
            }
            Message::Takeover { version: VERSION, pid } => {
                let id = ProcessId { own: pid, as_we_see_it: peer.pid().and_then(Pid::from_raw) };
                Request::Takeover(NewProcess { stream, id, turn: Some(turn) })
            }
            _ => {
                let why =
                    "the running edge is of an earlier release, and cannot do that; restart it";
                return Message::abort(why).write(&mut stream).await;
            }
        };
        // If the edge has just been replaced, the client sees the connection end, and asks again.
        let _ = self.requests.send(request);
        Ok(())
    }

    fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.turn).try_acquire_owned().ok()
    }
}

impl Reply {
    /// Tells the client, unless it has gone.
    pub async fn send(mut self, result: &Result<String, String>) {
        let (Ok(status) | Err(status)) = result;
        let message = Message::Reloaded { ok: result.is_ok(), status: status.clone() };
        let _ = timeout(Duration::from_secs(1), message.write(&mut self.stream)).await;
    }
}

impl ProcessId {
    /// Call it only while our connection to the process is open, so that the id is still its own.
    pub(super) fn kill(self) {
        if let Some(pid) = self.as_we_see_it {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

//! Finds the edges that run on this machine, and asks one to reload or to hand itself over.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::ready;
use futures_util::{StreamExt, stream};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use super::message::{Hello, Identity, Message, PortInfo, PortKind, TakeoverMode, VERSION};
use super::socket;
use crate::config::Settings;
use crate::error::StartError;
use crate::server::listeners::{Inherited, Port};

/// An edge answers late while it reloads a large configuration.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for another reload or takeover to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Any user can make sockets with our names, which must not use up our descriptors.
const CONNECTIONS_MAX: usize = 256;

/// Whose edges to talk to. Nothing that another user sends may be served, even by root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Users {
    Own,
    AnyForRoot,
}

/// An edge that has answered on its control socket.
#[derive(Clone, Debug)]
pub struct RunningEdge(Hello);

/// An edge that has passed us its sockets.
#[derive(Debug)]
pub struct Predecessor {
    pub(super) stream: UnixStream,
    pub(super) hello: Hello,
    pub(super) control_socket: UnixListener,
    pub(super) inherited: Inherited,
    pub(super) cache_bytes: u64,
}

/// Why a reload or a takeover failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum ControlError {
    #[error("cannot list the running edges: /proc/net/unix: {0}")]
    List(io::Error),
    #[error("lost the connection to the running edge: {0}; see its log, and try again")]
    Connection(#[from] io::Error),
    #[error("the running edge is still busy with another reload or takeover; try again")]
    Busy,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Start(#[from] StartError),
}

impl RunningEdge {
    /// The edges of this user, or for root those of every user.
    pub async fn all() -> Result<Vec<RunningEdge>, ControlError> {
        RunningEdge::find(Users::AnyForRoot).await
    }

    /// The edges that this process may take over.
    pub async fn of_this_user() -> Result<Vec<RunningEdge>, ControlError> {
        RunningEdge::find(Users::Own).await
    }

    async fn find(users: Users) -> Result<Vec<RunningEdge>, ControlError> {
        let names = socket::names().map_err(ControlError::List)?;
        let greet =
            |name: String| async move { Some(RunningEdge(connect(&name, users).await.ok()?.1)) };
        let answers = stream::iter(names).map(greet).buffer_unordered(CONNECTIONS_MAX);
        Ok(answers.filter_map(ready).collect().await)
    }

    pub(super) fn socket(&self) -> &str {
        &self.0.socket
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// What it says of itself.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// Where it serves clients.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.0.addresses
    }

    /// Whether it listens where `settings` would.
    pub fn has_a_port_of(&self, settings: &Settings) -> bool {
        settings.listen.iter().chain(&settings.tls.listen).any(|it| self.0.addresses.contains(it))
    }

    /// Has it reload, and returns what it says of that.
    pub async fn reload(&self, takeover: TakeoverMode) -> Result<String, ControlError> {
        match self.ask(&Message::Reload { takeover }, Users::AnyForRoot).await?.2 {
            Message::Reloaded { ok: true, status } => Ok(status),
            Message::Reloaded { status, .. } => Err(ControlError::Refused(status)),
            other => Err(refusal(other)),
        }
    }

    /// Asks for its sockets. It goes on serving until [`crate::Server::take_over`].
    pub async fn begin_takeover(&self) -> Result<Predecessor, ControlError> {
        let (stream, hello, answer) = self.ask(&takeover_request(), Users::Own).await?;
        Predecessor::receive(stream, hello, answer).await
    }

    /// Sends `request` until the edge takes it, and returns the answer.
    async fn ask(
        &self,
        request: &Message,
        users: Users,
    ) -> Result<(UnixStream, Hello, Message), ControlError> {
        let deadline = Instant::now() + BUSY_TIMEOUT;
        while Instant::now() < deadline {
            let attempt = async {
                let (mut stream, hello) = connect(&self.0.socket, users).await?;
                request.write(&mut stream).await?;
                let answer = Message::read(&mut stream).await?;
                io::Result::Ok((stream, hello, answer))
            };
            match attempt.await {
                Ok((.., Message::Busy)) => {}
                Ok(answered) => return Ok(answered),
                // The process that we reached has just been replaced.
                Err(error) if has_closed(&error) => {}
                Err(error) => return Err(error.into()),
            }
            sleep(BUSY_PAUSE).await;
        }
        Err(ControlError::Busy)
    }
}

impl Predecessor {
    /// For a process that the edge has started itself, with the other end of `stream`.
    pub async fn from_stream(mut stream: UnixStream) -> Result<Predecessor, ControlError> {
        let hello = read_hello(&mut stream).await?;
        takeover_request().write(&mut stream).await?;
        let answer = Message::read(&mut stream).await?;
        Predecessor::receive(stream, hello, answer).await
    }

    /// What it says of itself.
    pub fn identity(&self) -> &Identity {
        &self.hello.identity
    }

    /// Tells it why this process cannot take over.
    pub async fn abort(mut self, why: impl ToString) {
        let _ = Message::abort(why).write(&mut self.stream).await;
    }

    async fn receive(
        stream: UnixStream,
        hello: Hello,
        answer: Message,
    ) -> Result<Predecessor, ControlError> {
        let Message::Sockets { ports, cache_bytes } = answer else { return Err(refusal(answer)) };
        let control_socket = socket::receive_descriptor(&stream).await?.into();
        let mut inherited = Inherited::default();
        for PortInfo { kind, configured } in ports {
            let socket = TcpListener::from(socket::receive_descriptor(&stream).await?);
            let address = socket.local_addr()?;
            let port =
                Port { socket, configured, address, is_tls: (kind == PortKind::Https).into() };
            match kind {
                PortKind::Http | PortKind::Https => inherited.ports.push(Arc::new(port)),
                PortKind::Admin => inherited.admin = Some(port),
                PortKind::Unknown => {}
            }
        }
        Ok(Predecessor { stream, hello, control_socket, inherited, cache_bytes })
    }
}

pub(super) async fn connect_to_own_user(name: &str) -> io::Result<UnixStream> {
    Ok(connect(name, Users::Own).await?.0)
}

async fn connect(name: &str, users: Users) -> io::Result<(UnixStream, Hello)> {
    let mut stream = socket::connect(name).await?;
    let takes_any = users == Users::AnyForRoot && socket::own_user() == 0;
    if !takes_any && stream.peer_cred()?.uid() != socket::own_user() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let hello = timeout(HELLO_TIMEOUT, read_hello(&mut stream)).await??;
    // Or one edge could send its clients to another.
    Ok((stream, Hello { socket: name.to_owned(), ..hello }))
}

async fn read_hello(stream: &mut UnixStream) -> io::Result<Hello> {
    match Message::read(stream).await? {
        Message::Hello(hello) => Ok(hello),
        _ => Err(io::Error::other("it did not introduce itself")),
    }
}

fn takeover_request() -> Message {
    Message::Takeover { version: VERSION, pid: std::process::id() }
}

fn has_closed(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

pub(super) fn refusal(answer: Message) -> ControlError {
    ControlError::Refused(match answer {
        Message::Abort { why } => why,
        _ => "the running edge is of a release that this one cannot talk to; restart it".to_owned(),
    })
}

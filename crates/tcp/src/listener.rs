//! A listening socket, which several threads may share.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use crate::ring;

/// New connections must not keep a listener from closing.
const LAST_ACCEPTS_MAX: usize = 256;

/// One thread's handle on a listening socket. On io_uring, each connection wakes one of the threads
/// that listen. On epoll it wakes all that are idle, and one gets it.
#[derive(Debug)]
pub struct Listener {
    driver: Driver,
    socket: TcpListener,
}

#[derive(Debug)]
enum Driver {
    Ring(ring::Listener),
    Epoll(tokio::net::TcpListener),
}

impl Listener {
    /// Listens on a duplicate of `socket`, which must be non-blocking. Call it inside a runtime.
    pub fn new(socket: &TcpListener) -> io::Result<Listener> {
        let driver = match ring::Listener::new(socket.try_clone()?) {
            Ok(listener) => Driver::Ring(listener),
            Err(socket) => Driver::Epoll(tokio::net::TcpListener::from_std(socket)?),
        };
        Ok(Listener { driver, socket: socket.try_clone()? })
    }

    /// Stops listening, and returns the connections that the caller must still serve.
    pub fn close(self) -> Vec<(TcpStream, SocketAddr)> {
        let mut streams = match self.driver {
            Driver::Ring(listener) => listener.close(),
            Driver::Epoll(_) => Vec::new(),
        };
        // The kernel may have woken this thread, and no other, for a connection that still waits.
        let waiting = self.socket.incoming().take(LAST_ACCEPTS_MAX).map_while(Result::ok);
        streams.extend(waiting.filter(|stream| stream.set_nonblocking(true).is_ok()));
        let with_peer = |stream: TcpStream| stream.peer_addr().ok().map(|peer| (stream, peer));
        streams.into_iter().filter_map(with_peer).collect()
    }

    /// The next connection, in non-blocking mode, and its peer's address.
    pub async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        match &mut self.driver {
            Driver::Ring(listener) => {
                let stream = poll_fn(|cx| listener.poll_accept(cx)).await?;
                // This fails only if the client has already reset the connection.
                let peer = stream.peer_addr().map_err(|_| io::ErrorKind::ConnectionAborted)?;
                Ok((stream, peer))
            }
            Driver::Epoll(listener) => {
                let (stream, peer) = listener.accept().await?;
                Ok((stream.into_std()?, peer))
            }
        }
    }
}

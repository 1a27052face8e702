//! A listening socket, which several threads may share.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use crate::ring;

/// One thread's handle on a listening socket. On io_uring, each connection wakes one of the threads
/// that listen. On epoll it wakes all that are idle, and one gets it.
#[derive(Debug)]
pub struct Listener(Driver);

#[derive(Debug)]
enum Driver {
    Ring(ring::Listener),
    Epoll(tokio::net::TcpListener),
}

impl Listener {
    /// Listens on a duplicate of `socket`, which must be non-blocking. Call it inside a runtime.
    pub fn new(socket: &TcpListener) -> io::Result<Listener> {
        Ok(Listener(match ring::Listener::new(socket.try_clone()?) {
            Ok(listener) => Driver::Ring(listener),
            Err(socket) => Driver::Epoll(tokio::net::TcpListener::from_std(socket)?),
        }))
    }

    /// The next connection, in non-blocking mode, and its peer's address.
    pub async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        match &mut self.0 {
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

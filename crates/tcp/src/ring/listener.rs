//! A listening socket on the ring.

use std::io;
use std::marker::PhantomData;
use std::net::{TcpListener, TcpStream};
use std::task::{Context, Poll};

use super::driver::with_engine;
use super::socket_state::{Operation, SocketState};

#[derive(Debug)]
pub(crate) struct Listener {
    /// Into the sockets of this thread's engine.
    index: usize,
    not_send: PhantomData<*const ()>,
}

impl Listener {
    /// Gives the socket back if this thread has no ring.
    pub(crate) fn new(socket: TcpListener) -> Result<Listener, TcpListener> {
        if with_engine(|_| ()).is_none() {
            return Err(socket);
        }
        let index = with_engine(|engine| engine.sockets.insert(SocketState::new(socket.into())));
        Ok(Listener { index: index.expect("the thread has a ring"), not_send: PhantomData })
    }

    /// Returns the connections that the kernel had accepted already.
    pub(crate) fn close(self) -> Vec<TcpStream> {
        let accepted = with_engine(|engine| engine.stop_accepting(self.index));
        accepted.into_iter().flatten().flatten().map(TcpStream::from).collect()
    }

    pub(crate) fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
        let polled = with_engine(|engine| {
            let socket = &mut engine.sockets[self.index];
            if let Some(accepted) = socket.accepted.pop_front() {
                return Poll::Ready(Ok(accepted?.into()));
            }
            socket.reader.wait(cx);
            engine.start(self.index, Operation::Accept);
            Poll::Pending
        });
        polled.unwrap_or(Poll::Pending)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        with_engine(|engine| engine.close_listener(self.index));
    }
}

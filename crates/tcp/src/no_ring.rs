//! Stands in for the ring on systems that have none.

use std::io::{self, IoSlice};
use std::net::{TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};

use tokio::io::ReadBuf;

/// Always fails, so that connections stay on the runtime's own poller.
pub fn start() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Does nothing.
pub fn on_wake() {}

#[derive(Debug)]
pub(crate) enum Stream {}

#[derive(Debug)]
pub(crate) enum Listener {}

impl Listener {
    pub(crate) fn new(socket: TcpListener) -> Result<Listener, TcpListener> {
        Err(socket)
    }

    pub(crate) fn close(self) -> Vec<TcpStream> {
        match self {}
    }

    pub(crate) fn poll_accept(&mut self, _: &mut Context<'_>) -> Polled<TcpStream> {
        match *self {}
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl Stream {
    pub(crate) fn new(socket: TcpStream) -> Result<Stream, TcpStream> {
        Err(socket)
    }

    pub(crate) fn poll_read(&mut self, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Polled<()> {
        match *self {}
    }

    pub(crate) fn poll_queue(&mut self, _: &mut Context<'_>, _: &[IoSlice<'_>]) -> Polled<usize> {
        match *self {}
    }

    pub(crate) fn poll_with(
        &mut self,
        _: &mut Context<'_>,
        _: impl Fn(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Polled<usize> {
        match *self {}
    }

    pub(crate) fn poll_flush(&mut self, _: &mut Context<'_>) -> Polled<()> {
        match *self {}
    }

    pub(crate) fn poll_sent(&mut self, _: &mut Context<'_>) -> Polled<()> {
        match *self {}
    }

    pub(crate) fn cork(&mut self) {
        match *self {}
    }

    pub(crate) fn with_socket<T>(
        &self,
        _: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        match *self {}
    }
}

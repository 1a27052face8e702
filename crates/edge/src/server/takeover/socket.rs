//! Names, finds and uses the Unix sockets of the edges on this machine.
//!
//! The names are in Linux's abstract namespace. So they belong to a network namespace, as the ports
//! do, need no folder that can be written to, and leave nothing behind. Anybody can connect to
//! one, so each side checks the other's user.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::{UnixSocket, UnixStream};

const PREFIX: &str = "forestall/";

/// Listens under a new name.
pub(super) fn listen() -> io::Result<(String, UnixListener)> {
    let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
    let socket = UnixSocket::new_stream()?;
    socket.bind(format!("\0{name}"))?;
    Ok((name, socket.listen(1024)?.into_std()?))
}

pub(super) async fn connect(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect(format!("\0{name}")).await
}

/// The names of all edges' sockets, whoever runs them.
pub(super) fn names() -> io::Result<BTreeSet<String>> {
    let table = std::fs::read("/proc/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
    Ok(names.filter(|name| name.starts_with(PREFIX)).map(str::to_owned).collect())
}

pub(super) fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Sends a descriptor with one byte.
pub(super) async fn send_descriptor(stream: &UnixStream, fd: BorrowedFd<'_>) -> io::Result<()> {
    let fds = [fd];
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        Ok(sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?)
    };
    stream.async_io(Interest::WRITABLE, send).await.map(drop)
}

pub(super) async fn receive_descriptor(stream: &UnixStream) -> io::Result<OwnedFd> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
        Ok(match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next(),
            _ => None,
        })
    };
    let fd = stream.async_io(Interest::READABLE, receive).await?;
    let fd = fd.ok_or_else(|| io::Error::other("a socket did not arrive"))?;
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

//! A task's handle on its link.

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::RecvFlags;
use tokio::io::ReadBuf;
use tokio::task::coop;

use super::ENGINE;
use super::engine::Engine;
use super::inbox::BUFFER_BYTES;
use super::link::{Link, Purpose, Reading, Writing};

#[derive(Debug)]
pub(crate) struct Stream {
    index: usize,
    /// The address of its thread's engine. hyper wants streams to be `Send`, so no type says this.
    home: usize,
}

impl Stream {
    /// Gives the socket back if this thread has no ring.
    pub(crate) fn new(socket: TcpStream) -> Result<Stream, TcpStream> {
        ENGINE.with(|home| match &mut *home.borrow_mut() {
            Some(engine) => Ok(Stream {
                index: engine.links.insert(Link::new(socket)),
                home: std::ptr::from_ref(home).addr(),
            }),
            None => Err(socket),
        })
    }

    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|engine, index| {
            let link = &mut engine.links[index];
            if !link.received.is_empty() {
                let unread = &link.received[link.read_bytes..];
                let count = unread.len().min(buffer.remaining());
                buffer.put_slice(&unread[..count]);
                link.read_bytes += count;
                if link.read_bytes == link.received.len() {
                    (link.received, link.read_bytes) = (Vec::new(), 0);
                }
                return Poll::Ready(Ok(()));
            }
            let (reading, purpose) = match link.reading {
                Reading::Ended(error) => {
                    return Poll::Ready(error.map_or(Ok(()), |error| Err(error.into())));
                }
                Reading::Direct => match ready!(read_directly(link, cx, buffer)) {
                    Err(Errno::AGAIN) => (Reading::Awaited, Some(Purpose::AwaitBytes)),
                    result => return Poll::Ready(Ok(result?)),
                },
                Reading::Idle => (Reading::Delivered, Some(Purpose::Deliver)),
                asked => (asked, None),
            };
            link.reading = reading;
            link.reader.wait(cx);
            purpose.into_iter().for_each(|purpose| engine.ask(index, purpose));
            Poll::Pending
        })
    }

    /// Takes all of `data`, to go out with the ring's next turn.
    pub(crate) fn poll_queue(
        &mut self,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let budget = ready!(coop::poll_proceed(cx));
        self.poll(|engine, index| {
            if !engine.may_queue(index) {
                engine.turn();
            }
            ready!(poll_unblocked(&mut engine.links[index], cx))?;
            engine.queue(index, data);
            budget.made_progress();
            Poll::Ready(Ok(crate::length_of(data)))
        })
    }

    /// Calls `write` once all that was queued is in the socket, and that has room.
    pub(crate) fn poll_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl Fn(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let budget = ready!(coop::poll_proceed(cx));
        self.poll(|engine, index| {
            if matches!(engine.links[index].writing, Writing::Queued(_)) {
                engine.turn();
            }
            let link = &mut engine.links[index];
            ready!(poll_unblocked(link, cx))?;
            match write(link.socket.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    link.writing = Writing::Blocked(Vec::new());
                    link.writer.wait(cx);
                    engine.ask(index, Purpose::AwaitRoom);
                    Poll::Pending
                }
                written => {
                    budget.made_progress();
                    Poll::Ready(written)
                }
            }
        })
    }

    /// What is queued counts as flushed, since it is offered to the socket before the thread sleeps.
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|engine, index| poll_unblocked(&mut engine.links[index], cx))
    }

    pub(crate) fn with_socket(&self, act: impl FnOnce(BorrowedFd<'_>)) {
        self.at_home(|engine, index| act(engine.links[index].socket.as_fd()));
    }

    #[inline]
    fn poll<T>(
        &self,
        act: impl FnOnce(&mut Engine, usize) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let strayed = || Poll::Ready(Err(io::Error::other("the connection has left its thread")));
        self.at_home(act).unwrap_or_else(strayed)
    }

    /// `None` on another thread, or while this one ends.
    #[inline]
    fn at_home<T>(&self, act: impl FnOnce(&mut Engine, usize) -> T) -> Option<T> {
        let acted = ENGINE.try_with(|home| {
            let mut engine =
                (std::ptr::from_ref(home).addr() == self.home).then(|| home.borrow_mut())?;
            Some(act(engine.as_mut()?, self.index))
        });
        acted.ok().flatten()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.at_home(Engine::abandon);
    }
}

fn poll_unblocked(link: &mut Link, cx: &Context<'_>) -> Poll<io::Result<()>> {
    match link.writing {
        Writing::Idle | Writing::Queued(_) => Poll::Ready(Ok(())),
        Writing::Failed(error) => Poll::Ready(Err(error.into())),
        Writing::Blocked(_) => {
            link.writer.wait(cx);
            Poll::Pending
        }
    }
}

fn read_directly(
    link: &mut Link,
    cx: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<Result<(), Errno>> {
    let budget = ready!(coop::poll_proceed(cx));
    // SAFETY: the kernel only writes to it, so no byte that had a value is left without one.
    let room = unsafe { buffer.unfilled_mut() };
    let (count, room) =
        (rustix::net::recv(&link.socket, &mut *room, RecvFlags::empty())?.1, room.len());
    // SAFETY: the kernel has just written that many.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    budget.made_progress();
    if count < room.min(BUFFER_BYTES) {
        // The bulk is over.
        link.reading = Reading::Idle;
    }
    Poll::Ready(Ok(()))
}

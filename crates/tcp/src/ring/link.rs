//! One socket's state on the ring.

use std::net::TcpStream;
use std::ops::Range;
use std::task::{Context, Waker};

use rustix::io::Errno;

#[derive(Debug)]
pub(super) struct Link {
    pub(super) socket: TcpStream,
    /// For each purpose, its requests that the kernel has not finished. The link and its socket
    /// outlast them all.
    requests: [u8; Purpose::ALL.len()],
    /// Its stream has been dropped.
    pub(super) is_abandoned: bool,
    /// It may have requests that no cancel has reached.
    pub(super) must_cancel: bool,

    pub(super) reading: Reading,
    /// What has been received, of which `read_bytes` have been read.
    pub(super) received: Vec<u8>,
    pub(super) read_bytes: usize,
    pub(super) reader: Waiter,

    pub(super) writing: Writing,
    pub(super) writer: Waiter,
}

/// What a request is for. With its link's index, that is all that its completions carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Deliver,
    AwaitBytes,
    Send,
    AwaitRoom,
    Cancel,
}

impl Purpose {
    const ALL: [Purpose; 5] =
        [Purpose::Deliver, Purpose::AwaitBytes, Purpose::Send, Purpose::AwaitRoom, Purpose::Cancel];

    pub(super) fn tag(self, link: usize) -> u64 {
        (link as u64) << 8 | self as u64
    }

    pub(super) fn of(tag: u64) -> (Purpose, usize) {
        (Purpose::ALL[usize::from(tag as u8)], (tag >> 8) as usize)
    }
}

/// How the next bytes come, after those in `received`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// Nobody has asked for them.
    Idle,
    /// The kernel delivers them as they arrive.
    Delivered,
    /// It has been told to stop, since they come in bulk or are not being read.
    Stopping,
    /// The reader takes them from the socket, which saves a copy and lets TCP slow the sender.
    Direct,
    /// The same, once the kernel says that there are some.
    Awaited,
    /// The other end has finished, or the connection has failed.
    Ended(Option<Errno>),
}

/// Where the bytes are that have been written, but that the socket has not taken.
#[derive(Debug)]
pub(super) enum Writing {
    Idle,
    /// In the ring's outbox, which goes out when the ring is next entered.
    Queued(Range<usize>),
    /// The socket was full. These go out when it has room, and only then can more be written.
    Blocked(Vec<u8>),
    Failed(Errno),
}

impl Link {
    pub(super) fn new(socket: TcpStream) -> Link {
        Link {
            socket,
            requests: [0; _],
            is_abandoned: false,
            must_cancel: false,
            reading: Reading::Idle,
            received: Vec::new(),
            read_bytes: 0,
            reader: Waiter::default(),
            writing: Writing::Idle,
            writer: Waiter::default(),
        }
    }

    pub(super) fn begin(&mut self, purpose: Purpose) {
        self.requests[purpose as usize] += 1;
    }

    pub(super) fn end(&mut self, purpose: Purpose) {
        self.requests[purpose as usize] -= 1;
    }

    pub(super) fn has(&self, purpose: Purpose) -> bool {
        self.requests[purpose as usize] > 0
    }

    pub(super) fn is_done(&self) -> bool {
        self.requests == [0; _]
    }
}

/// A task that may be waiting. Its waker is kept between waits, since a clone costs two atomic writes.
#[derive(Debug, Default)]
pub(super) struct Waiter {
    waker: Option<Waker>,
    is_waiting: bool,
}

impl Waiter {
    pub(super) fn wait(&mut self, cx: &Context<'_>) {
        match &mut self.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            None => self.waker = Some(cx.waker().clone()),
        }
        self.is_waiting = true;
    }

    pub(super) fn wake(&mut self) {
        if std::mem::take(&mut self.is_waiting)
            && let Some(waker) = &self.waker
        {
            waker.wake_by_ref();
        }
    }
}

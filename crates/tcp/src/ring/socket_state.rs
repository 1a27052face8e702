//! One socket's state on the ring.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::task::{Context, Waker};

use rustix::io::Errno;

#[derive(Debug)]
pub(super) struct SocketState {
    pub(super) fd: OwnedFd,
    /// For each operation, its requests that the kernel has not finished. The state and the
    /// descriptor are kept until there are none.
    requests: [u8; Operation::ALL.len()],
    /// Its owner has been dropped.
    pub(super) is_closing: bool,
    /// It may have requests that no cancel has reached.
    pub(super) must_cancel: bool,

    pub(super) reading: ReadState,
    /// What has been received, of which `read_bytes` have been read.
    pub(super) received: Vec<u8>,
    pub(super) read_bytes: usize,
    /// For a listener: the connections that have been accepted, and not yet taken.
    pub(super) accepted: VecDeque<Result<OwnedFd, Errno>>,
    pub(super) reader: Waiter,

    pub(super) writing: WriteState,
    /// Its sends say that more follows.
    pub(super) is_corked: bool,
    pub(super) writer: Waiter,
}

/// What a request is for. With its socket's index, that is all that its completions carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Receive,
    PollReadable,
    Send,
    PollWritable,
    Cancel,
    Accept,
}

impl Operation {
    const ALL: [Operation; 6] = [
        Operation::Receive,
        Operation::PollReadable,
        Operation::Send,
        Operation::PollWritable,
        Operation::Cancel,
        Operation::Accept,
    ];

    pub(super) fn tag(self, index: usize) -> u64 {
        (index as u64) << 8 | self as u64
    }

    pub(super) fn of(tag: u64) -> (Operation, usize) {
        (Operation::ALL[usize::from(tag as u8)], (tag >> 8) as usize)
    }
}

/// How the next bytes are read, after those in `received`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadState {
    /// Nobody has asked for them.
    Idle,
    /// A multishot receive delivers them as they arrive.
    Multishot,
    /// That receive is being cancelled, since they come in bulk or are not being read.
    Stopping,
    /// The reader takes them from the socket, which saves a copy and lets TCP slow the sender.
    Direct,
    /// The same, once the kernel says that there are some.
    WaitingForData,
    /// The other end has finished, or the connection has failed.
    Ended(Option<Errno>),
}

/// Where the bytes are that have been written, but that the socket has not taken.
#[derive(Debug)]
pub(super) enum WriteState {
    Idle,
    /// In the ring's send buffer, which goes out when the ring is next entered.
    Queued(Range<usize>),
    /// The socket was full. These go out when it has room, and only then can more be written.
    Blocked(Vec<u8>),
    Failed(Errno),
}

impl SocketState {
    pub(super) fn new(fd: OwnedFd) -> SocketState {
        SocketState {
            fd,
            requests: [0; _],
            is_closing: false,
            must_cancel: false,
            reading: ReadState::Idle,
            received: Vec::new(),
            read_bytes: 0,
            accepted: VecDeque::new(),
            reader: Waiter::default(),
            writing: WriteState::Idle,
            is_corked: false,
            writer: Waiter::default(),
        }
    }

    pub(super) fn begin(&mut self, operation: Operation) {
        self.requests[operation as usize] += 1;
    }

    pub(super) fn end(&mut self, operation: Operation) {
        self.requests[operation as usize] -= 1;
    }

    pub(super) fn has(&self, operation: Operation) -> bool {
        self.requests[operation as usize] > 0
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

//! The ring itself: submits operations, and applies their completions to each socket's state.
//!
//! The kernel touches our memory in two places only. It reads the send buffer while [`Engine::submit_and_reap`]
//! runs, and it fills the free receive buffers at any time.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags};
use slab::Slab;

use super::buf_ring::{self, BufRing};
use super::socket_state::{Operation, ReadState, SocketState, Waiter, WriteState};

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
/// Past this, the send buffer goes out without waiting for the other tasks, while it is still in cache.
const SEND_BUFFER_BYTES: usize = 48 << 10;
/// With this much unread, a socket's multishot receive is cancelled. More may come until then.
const UNREAD_BYTES_MAX: usize = 16 << 10;

pub(super) struct Engine {
    ring: IoUring,
    pub(super) buffers: BufRing,
    send_buffer: Vec<u8>,
    /// The sockets that have bytes in the send buffer.
    queued: Vec<usize>,
    /// Requests to submit, none of which points to memory.
    requests: Vec<squeue::Entry>,
    pub(super) sockets: Slab<SocketState>,
    /// The task that calls [`Engine::submit_and_reap`].
    pub(super) driver: Waiter,
}

impl Engine {
    pub(super) fn new() -> io::Result<Engine> {
        // A single issuer needs Linux 6.0, which has all else that is used here. Deferred task work
        // measures no better, and would not wake a runtime that sleeps in epoll.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // SAFETY: the engine's `drop` unregisters it before it goes.
        let buffers = unsafe { BufRing::register(&ring.submitter())? };
        Ok(Engine {
            ring,
            buffers,
            send_buffer: Vec::new(),
            queued: Vec::new(),
            requests: Vec::new(),
            sockets: Slab::new(),
            driver: Waiter::default(),
        })
    }

    /// It is readable while there are completions.
    pub(super) fn descriptor(&self) -> io::Result<OwnedFd> {
        // SAFETY: the ring keeps it open during this call.
        unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) }.try_clone_to_owned()
    }

    /// Queues an operation that waits for something on a socket, unless one is pending already.
    pub(super) fn start(&mut self, index: usize, operation: Operation) {
        let socket = &mut self.sockets[index];
        if socket.has(operation) {
            return;
        }
        socket.begin(operation);
        let fd = Fd(socket.fd.as_raw_fd());
        let poll = |flags: PollFlags| opcode::PollAdd::new(fd, flags.bits().into());
        let request = match operation {
            Operation::Receive => opcode::RecvMulti::new(fd, buf_ring::GROUP).build(),
            Operation::Accept => {
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                opcode::AcceptMulti::new(fd).flags(flags.bits().cast_signed()).build()
            }
            Operation::PollReadable => poll(PollFlags::IN).build(),
            // Every poll also ends once the other end has finished sending, so to ask anew each
            // time would spin for as long as such a client is slow to read.
            Operation::PollWritable => poll(PollFlags::OUT).multi(true).build(),
            Operation::Send | Operation::Cancel => unreachable!("they have functions of their own"),
        };
        self.requests.push(request.user_data(operation.tag(index)));
        self.driver.wake();
    }

    /// Counted as one of the socket's own, so that it cannot hit another socket at the same index. To
    /// cancel by socket instead would search the requests of every socket.
    fn cancel(&mut self, index: usize, operation: Operation) {
        self.sockets[index].begin(Operation::Cancel);
        let request = opcode::AsyncCancel::new(operation.tag(index)).build();
        self.requests.push(request.user_data(Operation::Cancel.tag(index)));
        self.driver.wake();
    }

    /// Puts `data` in the send buffer, behind the socket's own bytes if they are the last there.
    pub(super) fn queue(&mut self, index: usize, data: &[IoSlice<'_>]) {
        let start = match &self.sockets[index].writing {
            WriteState::Queued(range) => range.start,
            _ => {
                self.queued.push(index);
                self.send_buffer.len()
            }
        };
        data.iter().for_each(|slice| self.send_buffer.extend_from_slice(slice));
        self.sockets[index].writing = WriteState::Queued(start..self.send_buffer.len());
        self.driver.wake();
    }

    /// Whether [`Engine::queue`] may be called without submitting first.
    pub(super) fn may_queue(&self, index: usize) -> bool {
        self.send_buffer.len() < SEND_BUFFER_BYTES
            && match &self.sockets[index].writing {
                WriteState::Queued(range) => range.end == self.send_buffer.len(),
                _ => true,
            }
    }

    /// Closes a socket, once the kernel has let go of it.
    pub(super) fn close(&mut self, index: usize) {
        if matches!(self.sockets[index].writing, WriteState::Queued(_)) {
            self.submit_and_reap();
        }
        let socket = &mut self.sockets[index];
        socket.is_closing = true;
        socket.must_cancel = true;
        self.buffers.release(std::mem::take(&mut socket.received).len());
        self.free_or_cancel(index);
    }

    /// Cancels a listener's accept, and takes what it has accepted.
    pub(super) fn stop_accepting(&mut self, index: usize) -> VecDeque<Result<OwnedFd, Errno>> {
        while self.sockets[index].has(Operation::Accept) {
            if !self.sockets[index].has(Operation::Cancel) {
                self.cancel(index, Operation::Accept);
            }
            self.submit_and_reap();
        }
        std::mem::take(&mut self.sockets[index].accepted)
    }

    /// Closes a listener now, so that its port is free even if the thread then ends.
    pub(super) fn close_listener(&mut self, index: usize) {
        self.close(index);
        while self.sockets.contains(index) {
            self.submit_and_reap();
        }
    }

    /// Frees a closing socket, or else cancels what it still waits for.
    fn free_or_cancel(&mut self, index: usize) {
        let socket = &mut self.sockets[index];
        if socket.is_done() {
            self.sockets.remove(index);
        } else if !socket.has(Operation::Cancel) && std::mem::take(&mut socket.must_cancel) {
            use Operation::{Accept, PollReadable, PollWritable, Receive};
            for operation in [Receive, PollReadable, PollWritable, Accept] {
                if self.sockets[index].has(operation) {
                    self.cancel(index, operation);
                }
            }
        }
    }

    /// Whether [`Engine::submit_and_reap`] would do anything.
    pub(super) fn has_work(&mut self) -> bool {
        !(self.queued.is_empty() && self.requests.is_empty() && self.ring.completion().is_empty())
            || self.needs_the_kernel()
    }

    fn needs_the_kernel(&mut self) -> bool {
        let submissions = self.ring.submission();
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    /// Sends the send buffer, submits the requests, and acts on all that has been completed.
    pub(super) fn submit_and_reap(&mut self) {
        let mut sends = self.queued.len();
        for at in 0..self.queued.len() {
            let index = self.queued[at];
            let socket = &mut self.sockets[index];
            let WriteState::Queued(range) = &socket.writing else { unreachable!("it is listed") };
            let fd = Fd(socket.fd.as_raw_fd());
            let bytes = &self.send_buffer[range.clone()];
            // It never waits for room, so it is complete by the time that it has been submitted.
            let mut flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            flags.set(SendFlags::MORE, socket.is_corked);
            let flags = flags.bits().cast_signed();
            let send = opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32).flags(flags);
            socket.begin(Operation::Send);
            // SAFETY: the send buffer does not change until the loop below has seen every send complete.
            unsafe { self.submit(&send.build().user_data(Operation::Send.tag(index))) };
        }
        let mut requests = std::mem::take(&mut self.requests);
        for request in requests.drain(..) {
            // SAFETY: it points to no memory.
            unsafe { self.submit(&request) };
        }
        self.requests = requests;
        loop {
            if self.needs_the_kernel() {
                self.enter();
            }
            while let Some(completion) = { self.ring.completion().next() } {
                let (operation, index) = Operation::of(completion.user_data());
                sends -= usize::from(operation == Operation::Send);
                self.complete(operation, index, &completion);
            }
            if sends == 0 {
                break;
            }
        }
        self.queued.clear();
        self.send_buffer.clear();
    }

    /// # Safety
    ///
    /// What `request` points to must last until it is complete.
    unsafe fn submit(&mut self, request: &squeue::Entry) {
        // SAFETY: as the caller promises. A socket stays open while it has requests.
        while unsafe { self.ring.submission().push(request) }.is_err() {
            self.enter();
        }
    }

    fn enter(&mut self) {
        let count = self.ring.submission().len() as u32;
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: these flags take no argument.
        let entered = unsafe { self.ring.submitter().enter::<()>(count, 0, flags, None) };
        match entered.as_ref().err().and_then(Errno::from_io_error) {
            // What was not submitted stays in the queue, for the next time.
            None | Some(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => {}
            Some(error) => panic!("io_uring_enter failed: {error}"),
        }
    }

    fn complete(&mut self, operation: Operation, index: usize, completion: &cqueue::Entry) {
        let result = usize::try_from(completion.result())
            .map_err(|_| Errno::from_raw_os_error(-completion.result()));
        let socket = &mut self.sockets[index];
        let is_last = !cqueue::more(completion.flags());
        if is_last {
            socket.end(operation);
        }
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            self.buffers.take(buffer, result.unwrap_or(0), |bytes| socket.received.extend(bytes));
        }
        if operation == Operation::Accept {
            // SAFETY: the kernel has just opened this descriptor for us, and reports it only once.
            let accepted = result.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) });
            socket.accepted.push_back(accepted);
        }
        if socket.is_closing {
            self.buffers.release(std::mem::take(&mut socket.received).len());
            // A cancel can miss a request that the kernel is just then at work on.
            socket.must_cancel |= operation == Operation::Cancel && result.is_err();
            return self.free_or_cancel(index);
        }
        match operation {
            Operation::Receive => self.received(index, result, is_last),
            Operation::PollReadable => {
                socket.reading = ReadState::Direct;
                socket.reader.wake();
            }
            Operation::Send => {
                let WriteState::Queued(range) = &socket.writing else {
                    unreachable!("it was sent")
                };
                socket.writing = after_sending(&self.send_buffer[range.clone()], result);
                self.sent(index);
            }
            Operation::PollWritable => {
                let WriteState::Blocked(rest) = &socket.writing else { return };
                let result = match rest.is_empty() {
                    true => Ok(0),
                    false => rustix::net::send(&socket.fd, rest, SendFlags::NOSIGNAL),
                };
                socket.writing = after_sending(rest, result);
                self.sent(index);
            }
            // If it has missed, the next delivery brings another.
            Operation::Cancel if socket.reading == ReadState::Stopping => {
                socket.reading = ReadState::Multishot;
            }
            Operation::Cancel => {}
            Operation::Accept => socket.reader.wake(),
        }
    }

    fn received(&mut self, index: usize, result: Result<usize, Errno>, is_last: bool) {
        let socket = &mut self.sockets[index];
        socket.reader.wake();
        if is_last {
            socket.reading = match result {
                Ok(0) => ReadState::Ended(None),
                Ok(_) | Err(Errno::CANCELED | Errno::NOBUFS | Errno::NOMEM) => ReadState::Direct,
                Err(error) => ReadState::Ended(Some(error)),
            };
        } else if socket.received.len() >= UNREAD_BYTES_MAX
            && socket.reading == ReadState::Multishot
        {
            socket.reading = ReadState::Stopping;
            self.cancel(index, Operation::Receive);
        }
    }

    fn sent(&mut self, index: usize) {
        let socket = &mut self.sockets[index];
        match socket.writing {
            WriteState::Idle => socket.writer.wake(),
            // The owner was told that these bytes had gone, and may now be waiting only to read.
            _ => [&mut socket.writer, &mut socket.reader].into_iter().for_each(Waiter::wake),
        }
        if matches!(socket.writing, WriteState::Blocked(_)) {
            self.start(index, Operation::PollWritable);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Closing the ring would not stop the kernel at once.
        if self.ring.submitter().unregister_buf_ring(buf_ring::GROUP).is_err() {
            self.buffers.leak();
        }
    }
}

fn after_sending(bytes: &[u8], result: Result<usize, Errno>) -> WriteState {
    match result {
        Ok(sent) if sent == bytes.len() => WriteState::Idle,
        Ok(sent) => WriteState::Blocked(bytes[sent..].to_vec()),
        Err(Errno::AGAIN) => WriteState::Blocked(bytes.to_vec()),
        Err(error) => WriteState::Failed(error),
    }
}

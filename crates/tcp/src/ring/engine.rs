//! The ring itself: what is asked of the kernel, and what its answers do to each link.
//!
//! The kernel touches our memory in two places only. It reads the outbox while [`Engine::turn`]
//! runs, and it fills the inbox's free buffers at any time.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;
use slab::Slab;

use super::inbox::{self, Inbox};
use super::link::{Link, Purpose, Reading, Waiter, Writing};

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
/// Past this, the outbox goes out without waiting for the other tasks, while it is still in cache.
const OUTBOX_BYTES: usize = 48 << 10;
/// With this much unread, deliveries to a link are cancelled. Until the next turn, more may come.
const UNREAD_BYTES_MAX: usize = 16 << 10;

pub(super) struct Engine {
    ring: IoUring,
    inbox: Inbox,
    outbox: Vec<u8>,
    /// The links that have bytes in the outbox.
    queued: Vec<usize>,
    /// Requests for the next turn, none of which points to memory.
    requests: Vec<squeue::Entry>,
    pub(super) links: Slab<Link>,
    /// The task that takes turns.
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
        let inbox = unsafe { Inbox::register(&ring.submitter())? };
        Ok(Engine {
            ring,
            inbox,
            outbox: Vec::new(),
            queued: Vec::new(),
            requests: Vec::new(),
            links: Slab::new(),
            driver: Waiter::default(),
        })
    }

    /// It is readable while there are completions.
    pub(super) fn descriptor(&self) -> io::Result<OwnedFd> {
        // SAFETY: the ring keeps it open during this call.
        unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) }.try_clone_to_owned()
    }

    /// Asks for a link's next bytes, or for room to write, unless that is being waited for already.
    pub(super) fn ask(&mut self, index: usize, purpose: Purpose) {
        let link = &mut self.links[index];
        if link.has(purpose) {
            return;
        }
        link.begin(purpose);
        let socket = Fd(link.socket.as_raw_fd());
        let poll = |flags: PollFlags| opcode::PollAdd::new(socket, flags.bits().into());
        let request = match purpose {
            Purpose::Deliver => opcode::RecvMulti::new(socket, inbox::GROUP).build(),
            Purpose::AwaitBytes => poll(PollFlags::IN).build(),
            // Every poll also ends once the other end has finished sending, so to ask anew each
            // time would spin for as long as such a client is slow to read.
            Purpose::AwaitRoom => poll(PollFlags::OUT).multi(true).build(),
            Purpose::Send | Purpose::Cancel => unreachable!("they have functions of their own"),
        };
        self.requests.push(request.user_data(purpose.tag(index)));
        self.driver.wake();
    }

    /// Counted as one of the link's own, so that it cannot hit another link at the same index. To
    /// cancel by socket instead would search the requests of every link.
    fn cancel(&mut self, index: usize, purpose: Purpose) {
        self.links[index].begin(Purpose::Cancel);
        let request = opcode::AsyncCancel::new(purpose.tag(index)).build();
        self.requests.push(request.user_data(Purpose::Cancel.tag(index)));
        self.driver.wake();
    }

    /// Puts `data` in the outbox, behind the link's own bytes if they are the last there.
    pub(super) fn queue(&mut self, index: usize, data: &[IoSlice<'_>]) {
        let start = match &self.links[index].writing {
            Writing::Queued(range) => range.start,
            _ => {
                self.queued.push(index);
                self.outbox.len()
            }
        };
        data.iter().for_each(|slice| self.outbox.extend_from_slice(slice));
        self.links[index].writing = Writing::Queued(start..self.outbox.len());
        self.driver.wake();
    }

    /// Whether [`Engine::queue`] may be called without a turn first.
    pub(super) fn may_queue(&self, index: usize) -> bool {
        self.outbox.len() < OUTBOX_BYTES
            && match &self.links[index].writing {
                Writing::Queued(range) => range.end == self.outbox.len(),
                _ => true,
            }
    }

    /// Closes a link's socket, once the kernel has let go of it.
    pub(super) fn abandon(&mut self, index: usize) {
        if matches!(self.links[index].writing, Writing::Queued(_)) {
            self.turn();
        }
        let link = &mut self.links[index];
        (link.is_abandoned, link.must_cancel, link.received) = (true, true, Vec::new());
        self.wind_up(index);
    }

    /// Frees an abandoned link, or else cancels what it still waits for.
    fn wind_up(&mut self, index: usize) {
        let link = &mut self.links[index];
        if link.is_done() {
            self.links.remove(index);
        } else if !link.has(Purpose::Cancel) && std::mem::take(&mut link.must_cancel) {
            for purpose in [Purpose::Deliver, Purpose::AwaitBytes, Purpose::AwaitRoom] {
                if self.links[index].has(purpose) {
                    self.cancel(index, purpose);
                }
            }
        }
    }

    /// Whether a turn would do anything.
    pub(super) fn is_due(&mut self) -> bool {
        !(self.queued.is_empty() && self.requests.is_empty() && self.ring.completion().is_empty())
            || self.needs_the_kernel()
    }

    fn needs_the_kernel(&mut self) -> bool {
        let submissions = self.ring.submission();
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    /// Sends the outbox, submits the requests, and acts on all that has been completed.
    pub(super) fn turn(&mut self) {
        let mut sends = self.queued.len();
        for at in 0..self.queued.len() {
            let (index, link) = (self.queued[at], &mut self.links[self.queued[at]]);
            let Writing::Queued(range) = &link.writing else { unreachable!("it is listed") };
            let (socket, bytes) = (Fd(link.socket.as_raw_fd()), &self.outbox[range.clone()]);
            // It never waits for room, so it is complete by the time that it has been submitted.
            let flags = (SendFlags::DONTWAIT | SendFlags::NOSIGNAL).bits().cast_signed();
            let send = opcode::Send::new(socket, bytes.as_ptr(), bytes.len() as u32).flags(flags);
            link.begin(Purpose::Send);
            // SAFETY: the outbox does not change until the loop below has seen every send complete.
            unsafe { self.submit(&send.build().user_data(Purpose::Send.tag(index))) };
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
                let (purpose, index) = Purpose::of(completion.user_data());
                sends -= usize::from(purpose == Purpose::Send);
                self.complete(purpose, index, &completion);
            }
            if sends == 0 {
                break;
            }
        }
        self.queued.clear();
        self.outbox.clear();
    }

    /// # Safety
    ///
    /// What `request` points to must last until it is complete.
    unsafe fn submit(&mut self, request: &squeue::Entry) {
        // SAFETY: as the caller promises. A link keeps its socket open while it has requests.
        while unsafe { self.ring.submission().push(request) }.is_err() {
            self.enter();
        }
    }

    fn enter(&mut self) {
        let (count, flags) = (self.ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
        // SAFETY: these flags take no argument.
        let entered = unsafe { self.ring.submitter().enter::<()>(count, 0, flags, None) };
        match entered.as_ref().err().and_then(Errno::from_io_error) {
            // What was not submitted stays in the queue, for the next time.
            None | Some(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => {}
            Some(error) => panic!("io_uring refuses its own ring: {error}"),
        }
    }

    fn complete(&mut self, purpose: Purpose, index: usize, completion: &cqueue::Entry) {
        let result = usize::try_from(completion.result())
            .map_err(|_| Errno::from_raw_os_error(-completion.result()));
        let (link, is_last) = (&mut self.links[index], !cqueue::more(completion.flags()));
        if is_last {
            link.end(purpose);
        }
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            self.inbox.take(buffer, result.unwrap_or(0), |bytes| link.received.extend(bytes));
        }
        if link.is_abandoned {
            // A cancel can miss a request that the kernel is just then at work on.
            link.must_cancel |= purpose == Purpose::Cancel && result.is_err();
            return self.wind_up(index);
        }
        match purpose {
            Purpose::Deliver => self.delivered(index, result, is_last),
            Purpose::AwaitBytes => {
                link.reading = Reading::Direct;
                link.reader.wake();
            }
            Purpose::Send => {
                let Writing::Queued(range) = &link.writing else { unreachable!("it was sent") };
                link.writing = after_sending(&self.outbox[range.clone()], result);
                self.sent(index);
            }
            Purpose::AwaitRoom => {
                let Writing::Blocked(rest) = &link.writing else { return };
                let result = match rest.is_empty() {
                    true => Ok(0),
                    false => rustix::net::send(&link.socket, rest, SendFlags::NOSIGNAL),
                };
                link.writing = after_sending(rest, result);
                self.sent(index);
            }
            // If it has missed, the next delivery brings another.
            Purpose::Cancel if link.reading == Reading::Stopping => {
                link.reading = Reading::Delivered;
            }
            Purpose::Cancel => {}
        }
    }

    fn delivered(&mut self, index: usize, result: Result<usize, Errno>, is_last: bool) {
        let link = &mut self.links[index];
        link.reader.wake();
        if is_last {
            link.reading = match result {
                Ok(0) => Reading::Ended(None),
                Ok(_) | Err(Errno::CANCELED | Errno::NOBUFS | Errno::NOMEM) => Reading::Direct,
                Err(error) => Reading::Ended(Some(error)),
            };
        } else if link.received.len() >= UNREAD_BYTES_MAX && link.reading == Reading::Delivered {
            link.reading = Reading::Stopping;
            self.cancel(index, Purpose::Deliver);
        }
    }

    fn sent(&mut self, index: usize) {
        let link = &mut self.links[index];
        match link.writing {
            Writing::Idle => link.writer.wake(),
            // The owner was told that these bytes had gone, and may now be waiting only to read.
            _ => [&mut link.writer, &mut link.reader].into_iter().for_each(Waiter::wake),
        }
        if matches!(link.writing, Writing::Blocked(_)) {
            self.ask(index, Purpose::AwaitRoom);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Closing the ring would not stop the kernel at once.
        if self.ring.submitter().unregister_buf_ring(inbox::GROUP).is_err() {
            self.inbox.leak();
        }
    }
}

fn after_sending(bytes: &[u8], result: Result<usize, Errno>) -> Writing {
    match result {
        Ok(sent) if sent == bytes.len() => Writing::Idle,
        Ok(sent) => Writing::Blocked(bytes[sent..].to_vec()),
        Err(Errno::AGAIN) => Writing::Blocked(bytes.to_vec()),
        Err(error) => Writing::Failed(error),
    }
}

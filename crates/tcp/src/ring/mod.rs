//! A thread's io_uring, as a task of its tokio runtime.
//!
//! The task goes to the back of the run queue, so each of its turns serves all the tasks that ran
//! since the last. While it has nothing to do, the runtime sleeps as it always does.

mod engine;
mod inbox;
mod link;
mod stream;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use engine::Engine;
pub(crate) use stream::Stream;

thread_local! {
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

/// Puts the connections that this thread makes from now on on an io_uring. Call it once, inside a
/// single-threaded runtime that lasts as long as the thread.
///
/// It fails before Linux 6.0, and where io_uring is forbidden, as it is in many containers.
/// Connections then stay on epoll.
pub fn start() -> io::Result<()> {
    let engine = Engine::new()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
    let ring =
        unsafe { AsyncFd::register_with_interest(engine.descriptor()?, Interest::READABLE) }?;
    assert!(ENGINE.replace(Some(engine)).is_none(), "a thread has one ring");
    tokio::spawn(poll_fn(move |cx| drive(&ring, cx)));
    Ok(())
}

/// For the runtime's `on_thread_unpark`. The kernel interrupts a sleeping thread to make its
/// completions, and without this the runtime learns of them only from another system call.
pub fn on_wake() {
    ENGINE.with_borrow_mut(|engine| {
        if let Some(engine) = engine
            && engine.is_due()
        {
            engine.driver.wake();
        }
    });
}

fn drive(ring: &AsyncFd<OwnedFd>, cx: &mut Context<'_>) -> Poll<()> {
    ENGINE.with_borrow_mut(|engine| {
        let Some(engine) = engine else { return Poll::Ready(()) };
        if engine.is_due() {
            engine.turn();
            // Behind the tasks that the turn has woken.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // What completes from here on makes the ring readable anew.
        engine.driver.wait(cx);
        loop {
            match ring.poll_read_ready(cx) {
                Poll::Ready(Ok(mut readiness)) => readiness.clear_ready(),
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => return Poll::Pending,
            }
        }
    })
}

//! Drives a thread's io_uring, as a task of its tokio runtime.
//!
//! The task goes to the back of the run queue, so one system call submits for all the tasks that ran
//! since the last. While it has nothing to do, the runtime sleeps as it always does.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::engine::Engine;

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
    with_engine(|engine| {
        if engine.has_work() {
            engine.driver.wake();
        }
    });
}

/// Runs `act` on this thread's engine. `None` if the thread has none, or is ending.
///
/// A panic in `act` aborts the process. The kernel may then hold pointers into buffers that the
/// engine would reuse, and one client's bytes could be sent to another.
#[inline]
pub(super) fn with_engine<T>(act: impl FnOnce(&mut Engine) -> T) -> Option<T> {
    struct AbortOnUnwind;

    impl Drop for AbortOnUnwind {
        fn drop(&mut self) {
            std::process::abort();
        }
    }

    let guard = AbortOnUnwind;
    let result = ENGINE.try_with(|engine| engine.borrow_mut().as_mut().map(act));
    std::mem::forget(guard);
    result.ok().flatten()
}

fn drive(ring: &AsyncFd<OwnedFd>, cx: &mut Context<'_>) -> Poll<()> {
    let polled = with_engine(|engine| {
        if engine.has_work() {
            engine.submit_and_reap();
            // Behind the tasks that this has woken.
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
    });
    polled.unwrap_or(Poll::Ready(()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    const IS_CHILD: &str = "FORESTALL_TEST_PANIC_IN_ENGINE";

    #[test]
    #[ignore = "needs a system that allows io_uring; `make test-ring` runs it"]
    fn a_panic_inside_the_engine_aborts_the_process() {
        if std::env::var_os(IS_CHILD).is_some() {
            ENGINE.set(Some(Engine::new().expect("this test needs io_uring")));
            let _ = std::panic::catch_unwind(|| with_engine(|_| panic!("on purpose")));
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child
            .args(["--ignored", "a_panic_inside_the_engine"])
            .env(IS_CHILD, "1")
            .output()
            .unwrap();

        assert_eq!(output.status.signal(), Some(6), "{output:?}");
    }
}

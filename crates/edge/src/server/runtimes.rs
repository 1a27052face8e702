//! The server's runtimes, and their pools of threads for work that blocks.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, LocalOptions, Runtime};

use crate::error::StartError;

/// A pool wakes its idle threads in turn, so after a burst it keeps one, with its heap, for each
/// task that comes within this time. With tokio's ten seconds, a few reads a second keep them all.
const IDLE_MAX: Duration = Duration::from_millis(250);

pub(super) fn for_transcoding(workers: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(workers)
        // A new job must not wait for several slices of the long ones.
        .global_queue_interval(1)
        // The disk tier's reads wait on these.
        .max_blocking_threads(64)
        .thread_keep_alive(IDLE_MAX)
        .thread_name("recoder")
        .enable_time()
        .build()
}

fn for_one_thread() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().on_thread_unpark(forestall_tcp::on_wake);
    builder.max_blocking_threads(32).thread_keep_alive(IDLE_MAX).thread_name("storage");
    builder
}

/// Runs the future that `work` makes on a new thread, whose runtime takes tasks that are not
/// `Send`.
pub(super) fn spawn_thread<F: Future<Output = ()>>(
    name: String,
    work: impl FnOnce() -> F + Send + 'static,
) -> Result<(Handle, JoinHandle<()>), StartError> {
    let (started, start_result) = mpsc::channel();
    let thread = thread::Builder::new().name(name).spawn(move || {
        match for_one_thread().build_local(LocalOptions::default()) {
            Err(error) => _ = started.send(Err(error)),
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(work());
                // A read from a hung file system must not hold up the stop.
                runtime.shutdown_background();
            }
        }
    });
    let thread = thread.map_err(StartError::Thread)?;
    let handle = start_result.recv().expect("the thread reports before it does anything else");
    Ok((handle.map_err(StartError::Thread)?, thread))
}

/// A task that is stopped when this is dropped.
#[derive(Debug)]
pub(super) struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub(super) fn spawn(on: &Handle, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(on.spawn(work))
    }

    /// The same for a future that is not `Send`, and so is made on the runtime's own thread.
    pub(super) fn spawn_local<F: Future<Output = ()> + 'static>(
        on: &Handle,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Task {
        Task::spawn(on, async {
            let mut local = Task(tokio::task::spawn_local(work()));
            _ = (&mut local.0).await;
        })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Arc, Barrier};

    use super::*;

    const BURST: usize = 32;

    /// How many of a burst's threads still serve once a trickle has been round them all.
    fn kept_after_a_burst(runtime: &Runtime) -> usize {
        let barrier = Arc::new(Barrier::new(BURST));
        let meet = |_| {
            let barrier = Arc::clone(&barrier);
            runtime.spawn_blocking(move || {
                barrier.wait();
                thread::current().id()
            })
        };
        let burst: Vec<_> = (0..BURST).map(meet).collect();
        let burst: HashSet<_> =
            burst.into_iter().map(|task| runtime.block_on(task).unwrap()).collect();
        let trickle = |_| {
            // The pool has no clock to fake. A slow machine only lets more threads go.
            thread::sleep(IDLE_MAX / 5);
            runtime.block_on(runtime.spawn_blocking(|| thread::current().id())).unwrap()
        };
        let used: HashSet<_> = (0..BURST).map(trickle).collect();
        used.intersection(&burst).count()
    }

    #[test]
    fn a_trickle_of_file_reads_does_not_keep_a_bursts_threads() {
        let kept = kept_after_a_burst(&for_one_thread().build().unwrap());

        assert!(kept <= BURST / 2, "{kept}");
    }

    #[test]
    fn a_trickle_of_disk_reads_does_not_keep_a_bursts_threads() {
        let kept = kept_after_a_burst(&for_transcoding(1).unwrap());

        assert!(kept <= BURST / 2, "{kept}");
    }
}

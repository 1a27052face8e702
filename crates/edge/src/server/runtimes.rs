//! The server's runtimes, and their pools of threads for work that blocks.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use super::StartError;

/// A pool wakes its idle threads in turn, so after a burst it keeps one, with its heap, for each
/// task that comes within this time. With tokio's ten seconds, a few reads a second keep them all.
const IDLE_MAX: Duration = Duration::from_millis(250);

pub(super) fn for_recoding(workers: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(workers)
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

/// Runs `work` on a thread with a runtime of its own.
pub(super) fn spawn(
    name: String,
    work: impl Future<Output = ()> + Send + 'static,
) -> Result<(Handle, JoinHandle<()>), StartError> {
    let runtime = for_one_thread().build().map_err(StartError::Thread)?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name(name).spawn(move || {
        runtime.block_on(work);
        let_go(runtime);
    });
    Ok((handle, thread.map_err(StartError::Thread)?))
}

/// A read from a hung file system must not hold up the stop.
pub(super) fn let_go(runtime: Runtime) {
    runtime.shutdown_background();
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
        let kept = kept_after_a_burst(&for_recoding(1).unwrap());

        assert!(kept <= BURST / 2, "{kept}");
    }
}

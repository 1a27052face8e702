//! Runs work on several threads.

use std::{panic, thread};

/// Runs `work` for each worker at once, and returns the first worker's error, if any.
pub fn run_on_each<W: Send, E: Send>(
    workers: &mut [W],
    work: impl Fn(&mut W) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let work = &work;
    thread::scope(|scope| {
        let start = |worker| scope.spawn(move || work(worker));
        let threads: Vec<_> = workers.iter_mut().map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|why| panic::resume_unwind(why)))
    })
}

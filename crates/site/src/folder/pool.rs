//! A few threads that run jobs in turn. They are started as they are needed.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use super::lock;

const THREADS_MAX: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// A folder has at most one job in a pool. That bounds the queue, and a slow folder holds only one
/// thread.
pub(super) struct Pool {
    name: &'static str,
    queue: Mutex<Queue>,
    has_job: Condvar,
}

struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Pool {
    pub(super) const fn new(name: &'static str) -> Pool {
        let queue = Queue { jobs: VecDeque::new(), threads: 0, idle: 0 };
        Pool { name, queue: Mutex::new(queue), has_job: Condvar::new() }
    }

    pub(super) fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(Box::new(job));
        if queue.jobs.len() > queue.idle && queue.threads < THREADS_MAX {
            match thread::Builder::new().name(self.name.to_owned()).spawn(|| self.work()) {
                Ok(_) => queue.threads += 1,
                Err(error) => tracing::warn!(
                    "cannot start a {} thread: {error}; raise the limit on processes",
                    self.name
                ),
            }
        }
        self.has_job.notify_one();
    }

    fn work(&self) {
        loop {
            let mut queue = lock(&self.queue);
            queue.idle += 1;
            let waited = self.has_job.wait_while(queue, |queue| queue.jobs.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            queue.idle -= 1;
            let job = queue.jobs.pop_front();
            drop(queue);
            if let Some(job) = job {
                job();
            }
        }
    }
}

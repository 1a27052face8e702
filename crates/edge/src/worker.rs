//! The state of one worker thread, which other threads may read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::access_log::LogBuffer;
use crate::metrics::{Counters, OriginCosts, RouteCounters};

#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) index: usize,
    pub(crate) counters: Counters,
    /// For the requests that get no route.
    pub(crate) unrouted: RouteCounters,
    pub(crate) origin_costs: OriginCosts,
    pub(crate) log: Arc<LogBuffer>,
    /// How many client connections it serves.
    pub(crate) connections: AtomicUsize,
    /// Connections or file descriptors are running out, so it must close some idle connections.
    pub(crate) must_close_idle: AtomicBool,
    /// Its sockets are on io_uring.
    pub(crate) has_ring: AtomicBool,
}

impl Worker {
    pub(crate) fn new(index: usize, log: Arc<LogBuffer>) -> Worker {
        Worker {
            index,
            counters: Counters::default(),
            unrouted: RouteCounters::default(),
            origin_costs: OriginCosts::default(),
            log,
            connections: AtomicUsize::new(0),
            must_close_idle: AtomicBool::new(false),
            has_ring: AtomicBool::new(false),
        }
    }
}

/// Counts as one of a worker's connections until it is dropped.
#[derive(Debug)]
pub(crate) struct ConnectionSlot(Arc<Worker>);

impl ConnectionSlot {
    pub(crate) fn new(worker: &Arc<Worker>) -> ConnectionSlot {
        worker.connections.fetch_add(1, Relaxed);
        ConnectionSlot(Arc::clone(worker))
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

//! One thread with a runtime of its own, which serves the connections that it is handed.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::access_log::LogBuffer;
use crate::connection::{self, Client};
use crate::edge::Edge;
use crate::metrics::Counters;
use crate::origin::Pool;

/// How long a stop waits for the requests under way.
const GRACE: Duration = Duration::from_secs(10);
const READ_AHEAD_BYTES: usize = 64 << 20;

/// A connection on its way to a worker.
pub(crate) type Accepted = (std::net::TcpStream, SocketAddr);

/// What one worker has to itself.
#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) edge: Arc<Edge>,
    pub(crate) counters: Counters,
    /// One for each of the edge's origins.
    pub(crate) pools: Vec<Arc<Pool>>,
    /// The bytes that its responses may together be ahead of their clients.
    pub(crate) read_ahead: Arc<Semaphore>,
    pub(crate) log: Option<Arc<LogBuffer>>,
    pub(crate) protocols: Builder<TokioExecutor>,
    /// Connections that it was handed and has not finished with.
    pub(crate) connections: AtomicUsize,
}

/// Keeps a connection counted until it ends, however it ends.
struct Counted(Arc<Worker>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Worker {
    pub(crate) fn new(edge: Arc<Edge>, log: Option<Arc<LogBuffer>>) -> Worker {
        Worker {
            pools: edge.origins.iter().map(|_| Arc::default()).collect(),
            edge,
            counters: Counters::default(),
            read_ahead: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
            log,
            protocols: connection::protocols(),
            connections: AtomicUsize::new(0),
        }
    }

    /// Serves until `accepted` closes, then lets the requests under way finish.
    pub(crate) async fn run(self: Arc<Self>, mut accepted: Receiver<Accepted>) {
        let mut clients: Vec<Weak<Client>> = Vec::new();
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let still_max = self.edge.client_timeout.as_secs();
        loop {
            tokio::select! {
                next = accepted.recv() => match next {
                    Some(connection) => clients.extend(self.adopt(connection)),
                    None => break,
                },
                _ = seconds.tick() => {
                    clients.retain(|c| c.upgrade().inspect(|c| c.tick(still_max)).is_some());
                    self.pools.iter().for_each(|pool| pool.prune());
                }
            }
        }
        clients.iter().filter_map(Weak::upgrade).for_each(|client| client.finish());
        let deadline = Instant::now() + GRACE;
        while self.connections.load(Relaxed) > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }

    fn adopt(self: &Arc<Self>, (stream, peer): Accepted) -> Option<Weak<Client>> {
        let counted = Counted(Arc::clone(self));
        // Each of these fails only if the client has already gone.
        let stream = TcpStream::from_std(stream).ok()?;
        stream.set_nodelay(true).ok()?;
        let client = Arc::new(Client::new(Arc::clone(self), peer, stream.local_addr().ok()?));
        let watched = Arc::downgrade(&client);
        tokio::spawn(async move {
            connection::serve(client, stream).await;
            drop(counted);
        });
        Some(watched)
    }
}

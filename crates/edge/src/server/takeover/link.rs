//! The connection between an old process and a new one. It applies and confirms purges by itself,
//! whatever step the takeover is at.
//!
//! Neither side closes it while it lives. So its end means that the other process has died.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use forestall_cache::{Purge, PurgePeer, PurgeReceipt, Scope, Sequence};
use forestall_policy::Time;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::message::{Message, read_bytes};
use crate::purge::scopes_of;
use crate::services::Current;

/// How long a purge waits for the other process.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Link {
    current: Arc<Current>,
    runtime: Handle,
    /// Whoever adds to it waits for a confirmation, which bounds it.
    outgoing: mpsc::UnboundedSender<Outgoing>,
    events: mpsc::UnboundedSender<Event>,
    /// Who waits for a confirmation, by its id. `None` once the connection has ended.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<()>>>>,
    last_id: AtomicU64,
    /// The other process has been replaced, so its purges go on to our own peer, if we get one.
    relays_purges: AtomicBool,
    /// Our newest purge when we last asked for objects. The other process had applied it by then.
    pub(super) import_sequence: Mutex<Sequence>,
}

/// What the steps of a takeover wait for.
#[derive(Debug)]
pub(super) enum Event {
    Message(Message),
    /// The other process has not confirmed something in time.
    Unresponsive,
    Ended,
}

#[derive(Debug)]
struct Outgoing {
    message: Message,
    payload: Vec<u8>,
    /// It is dropped once the kernel has both.
    _written: oneshot::Sender<()>,
}

impl Link {
    pub(super) fn start(
        stream: UnixStream,
        current: Arc<Current>,
    ) -> (Arc<Link>, mpsc::UnboundedReceiver<Event>) {
        let (input, output) = stream.into_split();
        let (outgoing, to_write) = mpsc::unbounded_channel();
        let (events, received) = mpsc::unbounded_channel();
        let link = Arc::new(Link {
            current,
            runtime: Handle::current(),
            outgoing,
            events,
            waiting: Mutex::new(Some(HashMap::new())),
            last_id: 0.into(),
            relays_purges: false.into(),
            import_sequence: Mutex::default(),
        });
        tokio::spawn(write_until_closed(output, to_write));
        tokio::spawn(Arc::clone(&link).read_until_closed(input));
        (link, received)
    }

    pub(super) fn relay_purges(&self) {
        self.relays_purges.store(true, SeqCst);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.waiting.lock().is_none()
    }

    /// Queues a message. The result ends once it has been written, and need not be awaited.
    pub(super) fn send(&self, message: Message) -> oneshot::Receiver<()> {
        self.send_with(message, Vec::new())
    }

    pub(super) fn send_objects(&self, batch: Vec<u8>) -> oneshot::Receiver<()> {
        self.send_with(Message::Objects { bytes: batch.len() as u64 }, batch)
    }

    fn send_with(&self, message: Message, payload: Vec<u8>) -> oneshot::Receiver<()> {
        let (_written, written) = oneshot::channel();
        // If the other process has gone, the reader says so.
        let _ = self.outgoing.send(Outgoing { message, payload, _written });
        written
    }

    /// Sends a message, and returns whether the other process has confirmed it in time.
    pub(super) async fn request(self: Arc<Self>, message: Message) -> bool {
        let id = self.last_id.fetch_add(1, SeqCst) + 1;
        let (confirm, confirmed) = oneshot::channel();
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.insert(id, confirm),
            None => return false,
        };
        self.send(message.with_id(id));
        let result = peer_timeout(CONFIRM_TIMEOUT, confirmed).await;
        if result.is_err() {
            self.take_waiter(id);
            let _ = self.events.send(Event::Unresponsive);
        }
        matches!(result, Ok(Ok(())))
    }

    fn take_waiter(&self, id: u64) -> Option<oneshot::Sender<()>> {
        self.waiting.lock().as_mut()?.remove(&id)
    }

    async fn read_until_closed(self: Arc<Self>, mut input: OwnedReadHalf) {
        let error = loop {
            if let Err(error) = self.read_one(&mut input).await {
                break error;
            }
        };
        self.waiting.lock().take();
        let mut event = Event::Ended;
        if error.kind() == io::ErrorKind::InvalidData {
            let abort =
                Message::abort(format!("the two processes misunderstood each other: {error}"));
            self.send(abort.clone());
            event = Event::Message(abort);
        }
        let _ = self.events.send(event);
    }

    async fn read_one(self: &Arc<Self>, input: &mut OwnedReadHalf) -> io::Result<()> {
        let message = Message::read(input).await?;
        let process = Arc::clone(&self.current.load().edge.process);
        match message {
            Message::Purge { id, scopes, stale_from } => {
                let scopes: Vec<_> = scopes.into_iter().map(Scope::from).collect();
                let purge = stale_from.map_or(Purge::Hard, |millis| Purge::Soft(Time(millis)));
                let receipt = self.apply(&scopes, purge);
                process.cache_folders.mark_soon();
                self.confirm_after(id, async {
                    receipt.written().await;
                    true
                });
            }
            Message::Sync { id } => {
                let receipt = self.apply(&[], Purge::Hard);
                self.confirm_after(id, async { receipt.synced().await.is_ok() });
            }
            Message::UnansweredWrites { id, urls } => {
                for (host, target) in urls {
                    process.unanswered_writes.add(&host, &target, process.clock.now());
                }
                self.send(Message::Confirmed { id });
            }
            Message::Confirmed { id } => {
                self.take_waiter(id).map(|waiter| waiter.send(()));
            }
            Message::Objects { bytes } => {
                let batch = read_bytes(input, bytes).await?;
                let cache = Arc::clone(&process.cache);
                let checked = *self.import_sequence.lock();
                let imported = spawn_blocking(move || cache.import(&batch, checked)).await?;
                imported.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?;
            }
            Message::Unknown => {}
            step => {
                // Before the next message is read, which may be a purge.
                if matches!(step, Message::Committed) {
                    self.relay_purges();
                }
                let _ = self.events.send(Event::Message(step));
            }
        }
        Ok(())
    }

    fn apply(&self, names: &[Scope], purge: Purge) -> PurgeReceipt {
        let edge = &self.current.load().edge;
        let scopes = scopes_of(edge, names);
        if self.relays_purges.load(SeqCst) {
            edge.cache.purge_by_name(names, &scopes, purge)
        } else {
            edge.cache.purge_here(&scopes, purge)
        }
    }

    fn confirm_after(self: &Arc<Self>, id: u64, work: impl Future<Output = bool> + Send + 'static) {
        let link = Arc::clone(self);
        tokio::spawn(async move {
            if work.await {
                link.send(Message::Confirmed { id });
            }
        });
    }
}

impl PurgePeer for Link {
    fn purge(self: Arc<Self>, scopes: &[Scope], purge: Purge) -> JoinHandle<bool> {
        self.runtime.clone().spawn(self.request(Message::purge(scopes, purge)))
    }

    fn sync(self: Arc<Self>) -> JoinHandle<bool> {
        self.runtime.clone().spawn(self.request(Message::Sync { id: 0 }))
    }
}

/// A timeout for the other process. If it is this one that has stalled, the timer is due as it
/// wakes, before it has read what arrived meanwhile. So the last second is timed afresh.
pub(super) async fn peer_timeout<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T, Elapsed> {
    const LAST_CHANCE: Duration = Duration::from_secs(1);
    let mut work = pin!(work);
    match timeout(limit.saturating_sub(LAST_CHANCE), &mut work).await {
        Err(_) => timeout(LAST_CHANCE, work).await,
        done => done,
    }
}

async fn write_until_closed(
    mut output: OwnedWriteHalf,
    mut to_write: mpsc::UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    while let Some(outgoing) = to_write.recv().await {
        outgoing.message.write(&mut output).await?;
        output.write_all(&outgoing.payload).await?;
    }
    Ok(())
}

//! Queues this edge's purges until NATS has stored them.
//!
//! Applications rarely retry a purge, so none is dropped. If the queue overflows, one purge of
//! everything replaces its contents. The journal keeps a copy on disk.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::PurgeOrder;
use crate::batch::{Batch, Pacer};
use crate::connection::{Connection, ConnectionError};
use crate::message::Message;
use crate::position::Position;

/// About 100,000 purges of one URL each.
pub(crate) const BYTES_MAX: usize = 16 << 20;
const IN_FLIGHT_MAX: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    edge_name: String,
    queue: Mutex<Queue>,
    arrived: Notify,
    write_arrived: Notify,
    wake_journal: Condvar,
    pacer: Mutex<Pacer>,
    /// Callers that wait for the stream to deliver their message, by message id.
    waiting: Mutex<HashMap<String, oneshot::Sender<Position>>>,
    pub(crate) published: AtomicU64,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each is numbered, so that it can be removed once NATS has stored it.
    messages: VecDeque<(u64, Bytes)>,
    last_number: u64,
    bytes: usize,
    /// Writes that are in no message yet.
    batch: Batch,
    unsaved: Unsaved,
}

/// Numbers an addition to the outbox, so that a caller can wait until it is saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeId(u64);

/// The changes that the journal has not yet taken.
#[derive(Debug, Default)]
pub(crate) struct Unsaved {
    /// Messages to append, each with a line feed.
    pub(crate) lines: Vec<u8>,
    pub(crate) newest: ChangeId,
    /// `lines` overflowed, so the journal must be rewritten.
    pub(crate) has_overflowed: bool,
    /// NATS has stored some messages, which the journal need not keep.
    pub(crate) has_shrunk: bool,
    pub(crate) is_closed: bool,
}

/// A queued purge. `delivered` resolves when the stream delivers it back to this edge, which proves
/// that every edge will get it.
#[derive(Debug)]
pub(crate) struct PendingPurge<'a> {
    outbox: &'a Outbox,
    id: String,
    pub(crate) delivered: oneshot::Receiver<Position>,
    pub(crate) change: ChangeId,
}

impl Outbox {
    pub(crate) fn new(edge_name: &str) -> Outbox {
        Outbox { edge_name: edge_name.to_owned(), ..Outbox::default() }
    }

    pub(crate) fn push(&self, order: &PurgeOrder) -> PendingPurge<'_> {
        let messages = Message::split(order, &self.edge_name);
        let id = messages.last().expect("there is at least one").id.clone();
        let payloads: Vec<_> = messages.iter().map(Message::encode).collect();
        let (sender, delivered) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), sender);

        let mut queue = self.queue.lock();
        // Flush first, so that an edge that confirms this purge has the earlier writes too.
        self.flush(&mut queue);
        for payload in &payloads {
            queue.unsaved.add(payload);
        }
        self.enqueue(&mut queue, payloads);
        self.wake_journal.notify_one();
        PendingPurge { outbox: self, id, delivered, change: queue.unsaved.newest }
    }

    /// Adds the URLs that a write has made stale to the next batch.
    pub(crate) fn push_write(&self, urls: impl Iterator<Item = String>, soft: bool) -> ChangeId {
        let mut queue = self.queue.lock();
        let mut added = Vec::new();
        for url in urls {
            if queue.batch.add(&url, soft) {
                added.push(url);
            }
        }
        if !added.is_empty() {
            queue.unsaved.add(&Message::of_urls(added, soft).encode());
            self.wake_journal.notify_one();
            self.write_arrived.notify_one();
        }
        if queue.batch.is_full() {
            self.flush(&mut queue);
        }
        queue.unsaved.newest
    }

    /// Queues the current batch now.
    pub(crate) fn flush_writes(&self) {
        self.flush(&mut self.queue.lock());
    }

    /// Queues the batch after each of the pacer's delays, and at least every `delay_max`. This runs
    /// only while connected, so during an outage a URL that is written repeatedly is queued once.
    pub(crate) async fn keep_flushing(
        &self,
        delay_max: Duration,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            self.flush_writes();
            let flushed = Instant::now();
            self.pacer.lock().restart();
            loop {
                // The delay grows as messages from other edges arrive.
                let due = flushed + self.pacer.lock().delay().min(delay_max);
                if Instant::now() < due {
                    sleep_until(due).await;
                } else if self.queue.lock().batch.is_empty() {
                    self.write_arrived.notified().await;
                } else {
                    break;
                }
            }
        }
    }

    /// Records that the stream delivered a message from `sender`.
    pub(crate) fn record_sender(&self, sender: &str) {
        self.pacer.lock().record_sender(sender);
    }

    fn flush(&self, queue: &mut Queue) {
        if !queue.batch.is_empty() {
            let payloads = std::mem::take(&mut queue.batch).encode(&self.edge_name);
            self.enqueue(queue, payloads);
        }
    }

    fn enqueue(&self, queue: &mut Queue, mut payloads: Vec<Bytes>) {
        if queue.bytes > BYTES_MAX {
            tracing::error!(
                "too many purges wait for NATS; the fleet will purge everything instead"
            );
            queue.messages.clear();
            queue.bytes = 0;
            queue.unsaved.has_overflowed = true;
            let everything = PurgeOrder { all: true, ..PurgeOrder::default() };
            let everything = Message::split(&everything, &self.edge_name);
            // Keep the last message, since a caller may be waiting for its delivery.
            payloads = everything.iter().map(Message::encode).chain(payloads.pop()).collect();
        }
        for payload in payloads {
            queue.last_number += 1;
            queue.bytes += payload.len();
            queue.messages.push_back((queue.last_number, payload));
        }
        self.arrived.notify_one();
    }

    /// Takes the unsaved changes, after waiting up to `timeout` for there to be any.
    pub(crate) fn take_unsaved(&self, timeout: Duration) -> Unsaved {
        let mut queue = self.queue.lock();
        let is_idle = |queue: &mut Queue| {
            let unsaved = &queue.unsaved;
            unsaved.lines.is_empty() && !unsaved.has_overflowed && !unsaved.is_closed
        };
        self.wake_journal.wait_while_for(&mut queue, is_idle, timeout);
        let next = Unsaved { newest: queue.unsaved.newest, ..Unsaved::default() };
        std::mem::replace(&mut queue.unsaved, next)
    }

    /// Every message that NATS has not stored yet.
    pub(crate) fn snapshot(&self) -> Vec<Bytes> {
        let queue = self.queue.lock();
        let messages = queue.messages.iter().map(|(_, payload)| payload.clone());
        messages.chain(queue.batch.encode(&self.edge_name)).collect()
    }

    pub(crate) fn close_journal(&self) {
        self.queue.lock().unsaved.is_closed = true;
        self.wake_journal.notify_one();
    }

    /// Wakes the caller that waits for message `id`, which this edge has received and applied.
    pub(crate) fn mark_delivered(&self, id: &str, position: Position) {
        if let Some(sender) = self.waiting.lock().remove(id) {
            let _ = sender.send(position);
        }
    }

    /// The number of unsent messages. A batch of writes counts as one.
    pub(crate) fn len(&self) -> usize {
        let queue = self.queue.lock();
        queue.messages.len() + usize::from(!queue.batch.is_empty())
    }

    /// Publishes until the connection fails. Unacknowledged messages are sent again on the next
    /// connection, since repeating a purge is harmless.
    pub(crate) async fn send(
        &self,
        connection: &Connection,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let batch =
                Vec::from_iter(self.queue.lock().messages.iter().take(IN_FLIGHT_MAX).cloned());
            let Some(&(last, _)) = batch.last() else {
                self.arrived.notified().await;
                continue;
            };
            let store = |(_, payload)| {
                connection.store(&connection.purges_subject, fit_to_limit(payload, connection))
            };
            let count = try_join_all(batch.into_iter().map(store)).await?.len();
            self.published.fetch_add(count as u64, Relaxed);
            let mut queue = self.queue.lock();
            while let Some((_, sent)) = queue.messages.pop_front_if(|(number, _)| *number <= last) {
                queue.bytes -= sent.len();
            }
            queue.unsaved.has_shrunk = true;
        }
    }
}

impl Unsaved {
    fn add(&mut self, payload: &[u8]) {
        self.newest.0 += 1;
        if self.lines.len() > BYTES_MAX {
            self.lines = Vec::new();
            self.has_overflowed = true;
        }
        self.lines.extend_from_slice(payload);
        self.lines.push(b'\n');
    }
}

/// Replaces a message that is too large for NATS with a purge of everything, so that it does not
/// block the queue.
fn fit_to_limit(payload: Bytes, connection: &Connection) -> Bytes {
    if payload.len() <= connection.payload_bytes_max() {
        return payload;
    }
    tracing::error!("a purge is longer than NATS allows; the fleet will purge everything instead");
    Message::decode(&payload).expect("we wrote it").into_purge_all().encode()
}

impl Drop for PendingPurge<'_> {
    fn drop(&mut self) {
        self.outbox.waiting.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_outbox_purges_everything_in_place_of_what_it_held() {
        let outbox = Outbox::default();
        let order =
            PurgeOrder { tags: vec!["t".repeat(1 << 20)], soft: true, ..Default::default() };

        for _ in 0..17 {
            outbox.push(&order);
        }

        let first = Message::decode(&outbox.queue.lock().messages[0].1);
        let first = first.expect("a message").take_order();
        assert!(first.all && !first.soft);
        assert_eq!((outbox.len(), outbox.waiting.lock().len()), (2, 0));
    }

    #[test]
    fn writes_share_a_message_and_go_before_a_later_purge() {
        let outbox = Outbox::default();
        for write in 0..1000 {
            outbox.push_write([format!("http://a.test/{}", write % 10)].into_iter(), false);
        }

        outbox.push(&PurgeOrder { tags: vec!["t".into()], ..Default::default() });

        let read = |payload: &Bytes| Message::decode(payload).expect("a message").take_order();
        let orders: Vec<_> = outbox.snapshot().iter().map(read).collect();
        assert_eq!((orders.len(), orders[0].urls.len(), orders[1].tags.len()), (2, 10, 1));
    }
}

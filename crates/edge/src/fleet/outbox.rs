//! This edge's purges, until NATS has stored them.
//!
//! Applications seldom send a purge again, so none is dropped. Where they cannot all be kept, one
//! purge of everything takes their place. The journal keeps a copy on disk.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::batch::{Batch, Pace};
use super::link::{Link, Trouble};
use super::message::Message;
use super::position::Position;
use crate::admin::PurgeOrder;

/// About 100,000 purges of one URL each.
pub(super) const BYTES_MAX: usize = 16 << 20;
const IN_FLIGHT_MAX: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    edge_name: String,
    queue: Mutex<Queue>,
    arrived: Notify,
    write_arrived: Notify,
    wake_journal: Condvar,
    pace: Mutex<Pace>,
    /// Who waits for which message to come back on the stream.
    waiting: Mutex<HashMap<String, oneshot::Sender<Position>>>,
    pub(super) published: AtomicU64,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each has a number, by which it is struck off.
    messages: VecDeque<(u64, Bytes)>,
    numbered: u64,
    bytes: usize,
    /// Writes that are in no message yet.
    batch: Batch,
    unsaved: Unsaved,
}

/// Counts what has been put in the outbox, so that one can wait for the journal to have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change(u64);

/// What has happened since the journal last looked.
#[derive(Debug, Default)]
pub(super) struct Unsaved {
    /// Messages to append, each with a line feed.
    pub(super) lines: Vec<u8>,
    pub(super) newest: Change,
    /// Too much came to keep in `lines`, so the journal must be written anew.
    pub(super) has_overflowed: bool,
    /// NATS has stored some messages, which the journal need not keep.
    pub(super) has_shrunk: bool,
    pub(super) is_closed: bool,
}

/// The wait for a purge to come back on the stream, and so to be on its way to every edge.
#[derive(Debug)]
pub(super) struct Echo<'a> {
    outbox: &'a Outbox,
    id: String,
    pub(super) heard: oneshot::Receiver<Position>,
    pub(super) change: Change,
}

impl Outbox {
    pub(super) fn new(edge_name: &str) -> Outbox {
        Outbox { edge_name: edge_name.to_owned(), ..Outbox::default() }
    }

    pub(super) fn post(&self, order: &PurgeOrder) -> Echo<'_> {
        let messages = Message::split(order, &self.edge_name);
        let id = messages.last().expect("there is at least one").id.clone();
        let payloads: Vec<_> = messages.iter().map(Message::encode).collect();
        let (tell, heard) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), tell);

        let mut queue = self.queue.lock();
        // First, so that an edge that confirms this purge has the earlier writes too.
        self.flush(&mut queue);
        payloads.iter().for_each(|payload| queue.unsaved.add(payload));
        self.enqueue(&mut queue, payloads);
        self.wake_journal.notify_one();
        Echo { outbox: self, id, heard, change: queue.unsaved.newest }
    }

    /// Adds the URLs that a write has made stale to the next batch.
    pub(super) fn post_write(&self, urls: impl Iterator<Item = String>, soft: bool) -> Change {
        let mut queue = self.queue.lock();
        let urls: Vec<_> = urls.filter(|url| queue.batch.add(url, soft)).collect();
        if !urls.is_empty() {
            queue.unsaved.add(&Message::of_urls(urls, soft).encode());
            self.wake_journal.notify_one();
            self.write_arrived.notify_one();
        }
        if queue.batch.is_full() {
            self.flush(&mut queue);
        }
        queue.unsaved.newest
    }

    /// Makes messages of the batch now.
    pub(super) fn flush_writes(&self) {
        self.flush(&mut self.queue.lock());
    }

    /// Makes messages of the batch at the fleet's pace, and at least every `pause_max`. Without a
    /// link this does not run, so a URL that is written again and again waits only once.
    pub(super) async fn keep_flushing(&self, pause_max: Duration) -> Result<Infallible, Trouble> {
        loop {
            self.flush_writes();
            let flushed = Instant::now();
            self.pace.lock().restart();
            loop {
                // The pause grows as other edges are heard from.
                let due = flushed + self.pace.lock().pause().min(pause_max);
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

    /// The stream has brought a message from this sender.
    pub(super) fn heard_from(&self, sender: &str) {
        self.pace.lock().heard_from(sender);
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
            // Somebody may wait for the last one to come back.
            payloads = everything.iter().map(Message::encode).chain(payloads.pop()).collect();
        }
        for payload in payloads {
            queue.numbered += 1;
            queue.bytes += payload.len();
            queue.messages.push_back((queue.numbered, payload));
        }
        self.arrived.notify_one();
    }

    /// Waits up to `patience` for something that the journal must do at once.
    pub(super) fn take_unsaved(&self, patience: Duration) -> Unsaved {
        let mut queue = self.queue.lock();
        let is_idle = |queue: &mut Queue| {
            let unsaved = &queue.unsaved;
            unsaved.lines.is_empty() && !unsaved.has_overflowed && !unsaved.is_closed
        };
        self.wake_journal.wait_while_for(&mut queue, is_idle, patience);
        let next = Unsaved { newest: queue.unsaved.newest, ..Unsaved::default() };
        std::mem::replace(&mut queue.unsaved, next)
    }

    /// All that NATS does not have yet.
    pub(super) fn snapshot(&self) -> Vec<Bytes> {
        let queue = self.queue.lock();
        let messages = queue.messages.iter().map(|(_, payload)| payload.clone());
        messages.chain(queue.batch.encode(&self.edge_name)).collect()
    }

    pub(super) fn close_journal(&self) {
        self.queue.lock().unsaved.is_closed = true;
        self.wake_journal.notify_one();
    }

    /// The stream has brought the message `id`, and this edge has applied it.
    pub(super) fn came_back(&self, id: &str, position: Position) {
        if let Some(tell) = self.waiting.lock().remove(id) {
            let _ = tell.send(position);
        }
    }

    /// The messages that wait. A batch of writes counts as one.
    pub(super) fn len(&self) -> usize {
        let queue = self.queue.lock();
        queue.messages.len() + usize::from(!queue.batch.is_empty())
    }

    /// Publishes for as long as the link lasts. What was in doubt then is sent again on the next,
    /// since a purge can be repeated.
    pub(super) async fn send(&self, link: &Link) -> Result<Infallible, Trouble> {
        loop {
            let batch =
                Vec::from_iter(self.queue.lock().messages.iter().take(IN_FLIGHT_MAX).cloned());
            let Some(&(last, _)) = batch.last() else {
                self.arrived.notified().await;
                continue;
            };
            let store = |(_, payload)| link.store(&link.purges_subject, fitted(payload, link));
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

/// A message that NATS would never take must not hold up all that follow.
fn fitted(payload: Bytes, link: &Link) -> Bytes {
    if payload.len() <= link.payload_bytes_max() {
        return payload;
    }
    tracing::error!("a purge is longer than NATS allows; the fleet will purge everything instead");
    Message::decode(&payload).expect("we wrote it").widened().encode()
}

impl Drop for Echo<'_> {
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
            outbox.post(&order);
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
            outbox.post_write([format!("http://a.test/{}", write % 10)].into_iter(), false);
        }

        outbox.post(&PurgeOrder { tags: vec!["t".into()], ..Default::default() });

        let read = |payload: &Bytes| Message::decode(payload).expect("a message").take_order();
        let orders: Vec<_> = outbox.snapshot().iter().map(read).collect();
        assert_eq!((orders.len(), orders[0].urls.len(), orders[1].tags.len()), (2, 10, 1));
    }
}

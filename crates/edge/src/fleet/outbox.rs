//! This edge's purges, until NATS has stored them.
//!
//! Applications seldom send a purge again, so none is dropped. Where they cannot all be kept, one
//! purge of everything takes their place.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::link::{Link, Trouble};
use super::message::Message;
use super::position::Position;
use crate::admin::PurgeOrder;

/// About 100,000 purges of one URL each.
const BYTES_MAX: usize = 16 << 20;
const IN_FLIGHT_MAX: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    arrived: Notify,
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
}

/// The wait for a purge to come back on the stream, and so to be on its way to every edge.
#[derive(Debug)]
pub(super) struct Echo<'a> {
    outbox: &'a Outbox,
    id: String,
    pub(super) heard: oneshot::Receiver<Position>,
}

impl Outbox {
    pub(super) fn post(&self, order: &PurgeOrder, from: &str) -> Echo<'_> {
        let mut messages = Message::split(order, from);
        let last = messages.pop().expect("there is at least one");
        let (id, (tell, heard)) = (last.id.clone(), oneshot::channel());
        self.waiting.lock().insert(id.clone(), tell);

        let mut queue = self.queue.lock();
        if queue.bytes > BYTES_MAX {
            tracing::error!(
                "too many purges wait for NATS; the fleet will purge everything instead"
            );
            *queue = Queue { numbered: queue.numbered, ..Queue::default() };
            let everything = PurgeOrder { all: true, ..PurgeOrder::default() };
            messages = Message::split(&everything, from);
        }
        for payload in messages.iter().chain([&last]).map(Message::encode) {
            let number = queue.numbered + 1;
            (queue.numbered, queue.bytes) = (number, queue.bytes + payload.len());
            queue.messages.push_back((number, payload));
        }
        self.arrived.notify_one();
        Echo { outbox: self, id, heard }
    }

    /// The stream has brought the message `id`, and this edge has applied it.
    pub(super) fn came_back(&self, id: &str, position: Position) {
        if let Some(tell) = self.waiting.lock().remove(id) {
            let _ = tell.send(position);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queue.lock().messages.len()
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
        }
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
            outbox.post(&order, "a");
        }

        let first = Message::decode(&outbox.queue.lock().messages[0].1);
        let first = first.expect("a message").take_order();
        assert!(first.all && !first.soft);
        assert_eq!((outbox.len(), outbox.waiting.lock().len()), (2, 0));
    }
}

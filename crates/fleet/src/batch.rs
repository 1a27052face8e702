//! Batches the URLs that writes have invalidated, so that many writes need only one message.
//!
//! NATS delivers every message to every edge. So the delay between an edge's batches grows with the
//! number of edges that are sending, which limits a fleet of hundreds to a few tens of batches a
//! second.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use bytes::Bytes;
use twox_hash::XxHash64;

use crate::PurgeOrder;
use crate::message::{Message, NAMES_BYTES_MAX};

const DELAY_MIN: Duration = Duration::from_millis(100);
const DELAY_PER_SENDER: Duration = Duration::from_millis(50);
const SENDERS_MAX: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Batch {
    hard: BTreeSet<String>,
    soft: BTreeSet<String>,
    bytes: usize,
}

/// Sets the delay between batches, from the number of edges that have sent a message since this
/// edge's last batch.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    senders: HashSet<u64>,
}

impl Batch {
    /// Returns `false` if the URL was already in the batch.
    pub(crate) fn add(&mut self, url: &str, is_soft: bool) -> bool {
        let urls = if is_soft { &mut self.soft } else { &mut self.hard };
        let is_new = urls.insert(url.to_owned());
        if is_new {
            self.bytes += url.len() + "\"\",".len();
        }
        is_new
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether it fills a message, so that waiting would save nothing.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes > NAMES_BYTES_MAX
    }

    pub(crate) fn encode(&self, from: &str) -> Vec<Bytes> {
        let mut payloads = Vec::new();
        for (urls, soft) in [(&self.hard, false), (&self.soft, true)] {
            if !urls.is_empty() {
                let urls = urls.iter().cloned().collect();
                let order = PurgeOrder { urls, soft, ..PurgeOrder::default() };
                payloads.extend(Message::split(&order, from).iter().map(Message::encode));
            }
        }
        payloads
    }
}

impl Pacer {
    pub(crate) fn restart(&mut self) {
        self.senders.clear();
    }

    pub(crate) fn record_sender(&mut self, sender: &str) {
        if self.senders.len() < SENDERS_MAX {
            self.senders.insert(XxHash64::oneshot(0, sender.as_bytes()));
        }
    }

    /// How long after the last batch the next may go.
    pub(crate) fn delay(&self) -> Duration {
        DELAY_MIN.max(DELAY_PER_SENDER * self.senders.len() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_with_the_edges_that_send_and_not_with_their_messages() {
        let mut pacer = Pacer::default();
        (0..1000).for_each(|_| pacer.record_sender("a"));
        assert_eq!(pacer.delay(), DELAY_MIN);

        (1..100).for_each(|edge| pacer.record_sender(&edge.to_string()));
        assert_eq!(pacer.delay(), Duration::from_secs(5));
    }
}

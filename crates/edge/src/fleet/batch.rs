//! Gathers the URLs that writes have made stale, so that many writes cost the fleet one message.
//!
//! NATS delivers each message to each edge. So the more edges are sending, the longer each waits,
//! which holds a fleet of hundreds to a few tens of batches a second.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use bytes::Bytes;
use twox_hash::XxHash64;

use super::message::{Message, NAMES_BYTES_MAX};
use crate::admin::PurgeOrder;

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_FOR_EACH_SENDER: Duration = Duration::from_millis(50);
const SENDERS_MAX: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Batch {
    hard: BTreeSet<String>,
    soft: BTreeSet<String>,
    bytes: usize,
}

/// Who has sent a message since this edge's last batch.
#[derive(Debug, Default)]
pub(super) struct Pace {
    senders: HashSet<u64>,
}

impl Batch {
    /// `false` if the batch has it already.
    pub(super) fn add(&mut self, url: &str, is_soft: bool) -> bool {
        let urls = if is_soft { &mut self.soft } else { &mut self.hard };
        let is_new = urls.insert(url.to_owned());
        if is_new {
            self.bytes += url.len() + "\"\",".len();
        }
        is_new
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether it fills a message, so that waiting would save nothing.
    pub(super) fn is_full(&self) -> bool {
        self.bytes > NAMES_BYTES_MAX
    }

    pub(super) fn encode(&self, from: &str) -> Vec<Bytes> {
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

impl Pace {
    pub(super) fn restart(&mut self) {
        self.senders.clear();
    }

    pub(super) fn heard_from(&mut self, sender: &str) {
        if self.senders.len() < SENDERS_MAX {
            self.senders.insert(XxHash64::oneshot(0, sender.as_bytes()));
        }
    }

    /// How long after the last batch the next may go.
    pub(super) fn pause(&self) -> Duration {
        PAUSE_MIN.max(PAUSE_FOR_EACH_SENDER * self.senders.len() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_the_edges_that_send_and_not_with_their_messages() {
        let mut pace = Pace::default();
        (0..1000).for_each(|_| pace.heard_from("a"));
        assert_eq!(pace.pause(), PAUSE_MIN);

        (1..100).for_each(|edge| pace.heard_from(&edge.to_string()));
        assert_eq!(pace.pause(), Duration::from_secs(5));
    }
}

//! The wire format of a purge (`spec/fleet.md`).

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::PurgeOrder;

pub(crate) const VERSION: u32 = 1;

/// Far below the 1 MiB that NATS takes by default, and above the longest URL.
pub(crate) const NAMES_BYTES_MAX: usize = 64 << 10;

const MARKER_TAG: &str = "forestall-stream-marker";

/// Unknown fields are ignored, so a later release can add fields that do not affect what is purged.
#[derive(Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Message {
    version: u32,
    /// Lets the sender recognise the message when the stream delivers it.
    pub(crate) id: String,
    pub(crate) from: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prefixes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    all: bool,
    soft: bool,
    /// The sender is waiting for every edge to confirm this purge.
    pub(crate) confirm: bool,
}

impl Message {
    /// Splits `order` into messages that NATS accepts. Returns at least one.
    pub(crate) fn split(order: &PurgeOrder, from: &str) -> Vec<Message> {
        type List = fn(&mut Message) -> &mut Vec<String>;
        let blank = || Message {
            version: VERSION,
            id: format!("{:032x}", fastrand::u128(..)),
            from: from.to_owned(),
            soft: order.soft,
            ..Message::default()
        };
        // Split tag lists: a whole list may be too long for NATS, and empty tags must be dropped.
        let lists: [(Vec<&str>, List); 3] = [
            (order.urls.iter().map(String::as_str).collect(), |message| &mut message.urls),
            (order.prefixes.iter().map(String::as_str).collect(), |message| &mut message.prefixes),
            (order.each_tag().collect(), |message| &mut message.tags),
        ];
        let mut messages = Vec::new();
        let mut last = blank();
        let mut bytes = 0;
        for (names, list) in lists {
            for name in names {
                if bytes > NAMES_BYTES_MAX {
                    messages.push(std::mem::replace(&mut last, blank()));
                    bytes = 0;
                }
                bytes += name.len() + "\"\",".len();
                list(&mut last).push(name.to_owned());
            }
        }
        messages.push(Message { all: order.all, confirm: order.wait.is_some(), ..last });
        messages
    }

    /// A write's URLs, as the journal keeps them until they are in a batch.
    pub(crate) fn of_urls(urls: Vec<String>, soft: bool) -> Message {
        Message { version: VERSION, urls, soft, ..Message::default() }
    }

    /// A purge that covers nothing. It gives an empty stream a message to be recognised by.
    pub(crate) fn marker() -> Message {
        Message { version: VERSION, tags: vec![MARKER_TAG.to_owned()], ..Message::default() }
    }

    /// A purge of everything, to replace a message that cannot be sent.
    pub(crate) fn into_purge_all(self) -> Message {
        Message { urls: Vec::new(), prefixes: Vec::new(), tags: Vec::new(), all: true, ..self }
    }

    pub(crate) fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("plain strings").into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Message, String> {
        let message: Message = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        match message.version {
            VERSION => Ok(message),
            0 => Err("it has no `version`".to_owned()),
            other => Err(format!("version {other} is too new; upgrade this edge")),
        }
    }

    /// Moves out what is to be purged.
    pub(crate) fn take_order(&mut self) -> PurgeOrder {
        PurgeOrder {
            urls: std::mem::take(&mut self.urls),
            prefixes: std::mem::take(&mut self.prefixes),
            tags: std::mem::take(&mut self.tags),
            all: self.all,
            soft: self.soft,
            ..PurgeOrder::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VECTORS;

    #[test]
    fn a_message_of_version_1_is_read_and_others_are_refused() {
        let bytes = std::fs::read(format!("{VECTORS}/purge.json")).expect("the vector");
        let mut message = Message::decode(&bytes).expect("it is read");
        let order = message.take_order();

        assert_eq!(order.urls, ["https://shop.example/products/7"]);
        assert_eq!((order.prefixes, order.tags), (vec!["/lists/".into()], vec!["sale".into()]));
        assert!(message.confirm && order.soft && !order.all);
        assert!(Message::decode(br#"{"version": 1, "all": true, "note": "new"}"#).is_ok());
        for other in [r#"{"version": 2, "all": true}"#, r#"{"all": true}"#, "[]", "\u{0}"] {
            assert!(Message::decode(other.as_bytes()).is_err(), "{other}");
        }
    }

    #[test]
    fn a_long_order_is_split_and_only_its_end_is_confirmed() {
        let tags: Vec<_> = (0..100_000).map(|n| n.to_string()).collect();
        let order = PurgeOrder { tags, wait: Some("1s".into()), ..PurgeOrder::default() };

        let messages = Message::split(&order, "a");

        assert!(messages.iter().all(|message| message.encode().len() < 2 * NAMES_BYTES_MAX));
        assert!(messages.iter().flat_map(|message| &message.tags).eq(&order.tags));
        assert_eq!(messages.iter().position(|message| message.confirm), Some(messages.len() - 1));
    }

    #[test]
    fn tags_are_split_one_by_one_and_no_message_names_nothing() {
        let mut tags = vec![String::new(); 100_000];
        tags.insert(0, "tag ".repeat(100_000));

        for message in Message::split(&PurgeOrder { tags, ..PurgeOrder::default() }, "a") {
            assert!(message.encode().len() < 2 * NAMES_BYTES_MAX && message.tags[0] == "tag");
        }
    }
}

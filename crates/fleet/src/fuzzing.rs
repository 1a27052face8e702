//! What must hold for any message from the fleet.

use crate::message::Message;
use crate::position::{Position, StreamRange};

/// Panics unless purges and positions survive being encoded and decoded again.
pub fn message(text: &str) {
    if let Ok(mut message) = Message::decode(text.as_bytes()) {
        assert_eq!(Message::decode(&message.encode()).as_ref(), Ok(&message));
        let mut order = message.take_order();
        let [sent] = &Message::split(&order, "edge")[..] else { return };
        let again = Message::decode(&sent.encode()).expect("we wrote it").take_order();
        // A string of several tags is passed on as those tags.
        order.tags = order.each_tag().map(str::to_owned).collect();
        assert_eq!(format!("{again:?}"), format!("{order:?}"));
    }
    if let Ok(position) = text.parse::<Position>() {
        assert_eq!(position.to_string().parse(), Ok(position));
        let range = StreamRange { first: 1, last: position, has_holes: false };
        assert!(position.covers(position) && position.check_resumable(range).is_ok());
    }
}

//! What must hold for any change stream.

use super::changes::{Change, Relation, decode};
use super::replication::Replication;

/// A key comes only from a line about our table.
pub async fn changes(stream: Vec<u8>) {
    let socket = tokio::io::join(std::io::Cursor::new(stream), tokio::io::sink());
    let mut replication = Replication::over(Box::new(socket));
    let relations = [Relation {
        name: b"s.t".into(),
        column: b"id".into(),
        has_key_in_identity: false,
        has_condition: false,
    }];
    while let Ok(line) = replication.next().await {
        if matches!(decode(&line, &relations), Some(Change::Key(_))) {
            assert!(line.starts_with(b"table s.t: "));
        }
    }
}

//! What must hold for any change stream.

use super::changes::{Change, Decoder};
use super::replication::Replication;

/// A message with a key, if it is cut short, gives an error. It is never taken for another.
pub async fn changes(stream: Vec<u8>) {
    let socket = tokio::io::join(std::io::Cursor::new(stream), tokio::io::sink());
    let (mut replication, mut decoder) =
        (Replication::over(Box::new(socket)), Decoder::new(&[7], "id"));
    while let Ok(message) = replication.next().await {
        let whole = decoder.decode(message.clone());
        if matches!(whole, Some(Change::Key(_))) {
            let mut cut =
                (0..message.len().min(64)).map(|len| decoder.decode(message.slice(..len)));
            assert!(cut.all(|change| change.is_none() || change == whole));
        }
    }
}

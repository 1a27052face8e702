//! Asks a publisher about a set, without becoming its reader.

use std::time::Duration;

use crate::protocol::random;
use crate::protocol::wire::{Poll, Reply};
use crate::transport::Transport;
use crate::{Error, Options};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the set at `url` follows or watches its source. It needs a tokio runtime.
///
/// # Errors
///
/// If the publisher gives no reply within 2 s.
pub async fn is_live(url: &str, options: &Options) -> Result<bool, Error> {
    let transport = Transport::new(url, options)?;
    let poll = Poll { nonce: format!("{:016x}", random()), reader: None, held: None, wait_ms: 0 };
    let body = transport.get(&format!("feed?{}", poll.to_query()), TIMEOUT).await?;
    let reply = Reply::from_bytes(&body).map_err(|why| transport.unreachable(why))?;
    Ok(reply.live == Some(true))
}

//! Streams live requests to one watcher, as lines of JSON.

use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use tokio::sync::watch;

use crate::tail::Subscription;

pub(super) const JSON_LINES: &str = "application/x-ndjson";
const SEND_EVERY: Duration = Duration::from_millis(100);
/// After so many turns without a request, an empty line is sent. Each side then notices if the
/// other has gone.
const QUIET_TURNS_MAX: u32 = 10;

/// Ends when the admin port's task does, so that the watcher finds the process that took over.
pub(super) fn lines(
    subscription: Subscription,
    serving: watch::Receiver<()>,
) -> impl Stream<Item = Bytes> {
    async_stream::stream! {
        // Some proxies and browsers pass on no head until a body begins.
        yield Bytes::from_static(b"\n");
        let mut quiet_turns = 0;
        while serving.has_changed().is_ok() {
            tokio::time::sleep(SEND_EVERY).await;
            let batch = subscription.take();
            let mut lines = batch.lines;
            if batch.dropped > 0 {
                lines.extend(format!("{{\"dropped\":{}}}\n", batch.dropped).bytes());
            }
            quiet_turns += 1;
            if lines.is_empty() && quiet_turns == QUIET_TURNS_MAX {
                lines.push(b'\n');
            }
            if !lines.is_empty() {
                quiet_turns = 0;
                yield lines.into();
            }
        }
    }
}

//! How long an edge goes on once it has been told to stop, or has been taken over.

use std::time::Duration;

use super::file::File;
use super::values::Timeout;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DrainSettings {
    /// How long it keeps accepting connections at a stop.
    pub(crate) delay: Duration,
    /// How long it then waits for the requests under way.
    pub(crate) timeout: Duration,
    /// How long it waits for them after a takeover.
    pub(crate) takeover_timeout: Duration,
}

impl DrainSettings {
    pub(super) fn new(file: &File) -> DrainSettings {
        DrainSettings {
            delay: Timeout::or_seconds(file.drain_delay, 0),
            timeout: Timeout::or_seconds(file.drain_timeout, 10),
            takeover_timeout: Timeout::or_seconds(file.takeover_drain_timeout, 24 * 3600),
        }
    }
}

//! A fleet's settings, as plain data. The edge reads them from its `[fleet]` table.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::ServerAddr;

use crate::Auth;

/// How an edge joins a fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetSettings {
    /// The NATS servers.
    pub servers: Vec<ServerAddr>,
    /// Credentials and TLS for NATS.
    pub auth: Auth,
    /// The fleet's name, which is part of its streams' names and subjects.
    pub name: String,
    /// This edge's name, if the operator chose one.
    pub edge: Option<String>,
    /// The longest time that an edge may serve a response after its purge.
    pub max_lag: Duration,
    /// How long a silent edge is still expected to confirm purges.
    pub forget_after: Duration,
    /// Whether the URLs that a write invalidates are purged on every edge.
    pub share_writes: bool,
    /// Where unsent purges are saved, if not in the state folder.
    pub outbox_dir: Option<PathBuf>,
    /// How many purges the stream keeps. Used only if this edge creates the streams.
    pub keep: u32,
    /// Copies of each stream. Used only if this edge creates the streams.
    pub replicas: u8,
}

//! The admin port: the status page, metrics, live requests, purges and explanations, and the CLI's client for it.

mod admission_metrics;
mod client;
mod explain;
mod guard;
mod json;
mod metrics;
mod page;
mod protocol;
mod rankings;
mod server;
mod tail;

pub use client::{AdminError, LiveRequests, cache_losses, explain, purge, tail};
pub use explain::Question;
pub use forestall_fleet::{Confirmations, PurgeOrder};
pub use forestall_setup::Token;
pub use protocol::DEFAULT_ADDRESS;
pub(crate) use server::Admin;

pub use crate::context::{Explanation, Step};
pub use crate::purge::{Accepted, Purged};
pub use crate::tail::TailFilter;

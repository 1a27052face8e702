//! Forestall's server: configuration, listeners, routes, the request's steps, origins, admin and
//! metrics. **Internal:** this API may change in any release.
//!
//! Start reading at `pipeline.rs`, which shows a request's steps in order.

mod access_log;
pub mod admin;
mod body;
mod cache_effects;
mod cache_folders;
pub mod config;
mod connection;
mod deployed;
mod edge;
mod fields;
mod folder;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gate;
mod inbound;
mod limits;
mod local;
mod metrics;
mod origin;
mod pipeline;
mod present;
mod proxy;
mod purge_method;
mod purge_names;
mod reply;
mod route;
mod server;
mod strip;
mod throttle;
mod tiers;
mod worker;
mod writes;

pub use forestall_cache::Clock;
pub use server::{Server, StartError};
pub use tiers::DiskTier;

//! Forestall's server: configuration, listeners, routes, the request pipeline, origins, admin and
//! metrics. **Internal:** this API may change in any release.
//!
//! Start reading at `pipeline.rs`, which shows a request's steps in order. The modules are listed
//! in layers: each uses only those above it.

// Plain data.
mod error;
mod message;
mod metrics;
mod throttle;

mod log_format;

mod route;

pub mod config;

mod spans;

// State that all workers share.
mod access_log;
mod cache_effects;
mod cache_folders;
mod lifecycle;
mod queue;
mod tail;
mod unanswered_writes;

mod tiers;

mod edge;
mod worker;

mod purge;

// One request, and what it can do.
mod wire;

mod context;

mod upstream;

mod buffering;

// The steps of the pipeline.
mod access;
mod clean;
mod filters;
mod handlers;
mod limits;

mod services;

mod pipeline;
#[cfg(test)]
mod pipeline_tests;

// Further steps, which are methods of the pipeline.
mod routing;

mod rules;

// What drives the pipeline.
mod downstream;

pub mod admin;

mod server;

#[cfg(feature = "fuzzing")]
pub mod fuzzing;

pub use error::StartError;
pub use forestall_cache::Clock;
pub use server::{Server, takeover};
pub use tiers::DiskTier;

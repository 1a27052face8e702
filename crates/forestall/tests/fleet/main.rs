//! A fleet of edges and a real NATS, through the binary. `make test-fleet` runs those that need NATS.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod access;
mod cluster;
mod config;
mod failures;
mod kills;
mod limits;
mod nats;
mod purges;
mod scene;
#[allow(dead_code, reason = "the part about publishers is of no use here")]
#[path = "../ids/support.rs"]
mod support;
mod takeover;
mod writes;

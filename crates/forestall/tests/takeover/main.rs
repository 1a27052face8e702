//! `serve --takeover`, `reload` and draining, through the binary.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod client;
mod origin;
mod scene;

mod cache;
mod connections;
mod failures;
mod load;
mod reload;

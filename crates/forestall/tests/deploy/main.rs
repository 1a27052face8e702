//! The deploy commands, as users run them. The store is a folder, or under `make test-deploy` a MinIO.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

#[allow(dead_code, reason = "the tests of `serve` use the rest")]
#[path = "../serve/running.rs"]
mod running;
#[path = "../../../edge/tests/deployments/server.rs"]
mod server;
mod support;

mod commands;
mod interruptions;
mod previews;
mod stores;
mod under_load;

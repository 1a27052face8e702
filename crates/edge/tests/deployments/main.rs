//! Real edges in front of deployments. The store is a folder, or under `make test-deploy` a MinIO.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

#[allow(dead_code, unused_imports, reason = "the edge's other tests use the rest")]
#[path = "../edge/support/mod.rs"]
mod support;

#[path = "../edge/path_cases.rs"]
mod path_cases;
mod server;
mod store;

mod application;
mod failures;
mod files;
mod history;
mod many_sites;
mod names;
mod packs;
mod platforms;
mod previews;
mod published;
mod rules;
mod switching;

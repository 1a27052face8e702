//! `serve`, `check`, `explain` and `purge`, through the binary.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod cache_folders;
mod commands;
mod crowds;
mod disk;
mod kills;
#[cfg(target_os = "linux")]
mod memory;
mod pages;
mod purge;
mod running;
mod signals;

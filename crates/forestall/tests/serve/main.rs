//! `serve`, `check`, `explain` and `purge`, through the binary.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod cache_folders;
mod commands;
mod crowds;
mod disk;
mod kills;
mod memory;
mod pages;
mod purge;
mod running;
mod signals;

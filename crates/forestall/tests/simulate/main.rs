//! `simulate` and `replay`, through the binary.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod forecast;
mod replay;
mod support;

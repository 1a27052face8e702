//! What the crate makes of a peer's bytes, and what it writes. A bare section number, such as §6.3,
//! refers to RFC 9112.
#![allow(clippy::unwrap_used, reason = "a helper reports by panicking, as a test does")]

mod against_hyper;
mod chunks;
mod differential;
mod encoding;
mod headers;
mod heads;
mod keep_alive;
mod memory;
mod request_framing;
mod request_lines;
mod response_framing;
mod support;

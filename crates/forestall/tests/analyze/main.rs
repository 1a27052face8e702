//! `forestall analyze` and the reading of logs, driven through the binary.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod archives;
mod bad_input;
mod exactness;
mod findings;
mod formats;
mod output;
mod steps;
mod support;

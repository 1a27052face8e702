//! `forestall store`, driven through the binary.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod commands;
mod failures;
mod load;
mod support;

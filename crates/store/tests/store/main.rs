//! The store's behaviour, through its public API. One binary, so that it links once.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod basics;
mod compaction;
mod crashes;
mod damage;
mod filters;
mod fixture;
mod full_disk;
mod model;
mod support;
mod threads;

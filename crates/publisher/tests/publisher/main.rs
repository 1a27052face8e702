//! A real publisher and real readers, over loopback.
//!
//! The tests that need PostgreSQL or Cassandra are ignored here, and `make test-ids` runs them.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cassandra;
mod changes;
mod http;
mod postgres;
mod postgres_unharmed;
mod relay;
mod serving;
mod sqlite;
mod support;

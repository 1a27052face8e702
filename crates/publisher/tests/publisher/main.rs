//! A real publisher and real readers, over loopback.
//!
//! The tests that need a database server are ignored here, and `make test-ids` runs them.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cassandra;
mod changes;
mod http;
mod mysql;
mod mysql_following;
mod mysql_unharmed;
mod postgres;
mod postgres_unharmed;
mod relay;
mod serving;
mod sqlite;
mod support;

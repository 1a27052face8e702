//! `forestall ids`, and the edge's gate, as running programs.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod api;
mod commands;
mod config;
mod creates;
mod gate;
mod remote;
mod support;
mod tickets;
mod variables;
mod writes;

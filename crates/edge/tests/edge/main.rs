//! A real edge on loopback, between real clients and mock origins.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod support;

mod accept;
mod acme;
mod actions;
mod admin;
mod admission;
mod balancing;
mod cache;
mod clients;
mod compression;
mod config;
mod credentials;
mod disk;
mod disk_failures;
mod disk_format;
mod examples;
mod explain;
mod folder;
mod habits;
mod headers;
mod http1;
mod incomplete;
mod interim;
mod limits;
mod model;
mod origin_status;
mod origin_tls;
mod proxy;
mod purge;
mod purge_input;
mod ranges;
mod reload;
mod routes;
mod rules;
mod shared_fetches;
mod sidesteps;
mod sockets;
mod stale;
mod tiers;
mod tls;
mod tunnels;
mod uploads;
mod writes;

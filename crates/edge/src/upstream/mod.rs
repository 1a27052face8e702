//! Sends requests to origins. Start reading at `send.rs`.

mod balance;
mod call;
mod cgi;
mod failure;
mod health;
mod health_check;
mod login;
mod origin;
mod other_hosts;
mod outbound;
mod pool;
mod probe;
mod send;
mod server;
mod status;
mod transport;

pub(crate) use failure::Failure;
pub(crate) use origin::{Origin, samples};
pub(crate) use probe::Prober;
pub(crate) use send::{Turn, Upstream};
pub(crate) use transport::exchange::OriginResponse;
#[cfg(feature = "fuzzing")]
pub(crate) use transport::fastcgi_records;

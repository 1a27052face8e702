//! Scans a database for its ids, serves them as a filter, and keeps that true.
//! **Internal:** this API may change in any release.
//!
//! `spec/ids.md` defines the protocol. Start reading at [`feed`], which has its rules; the rest
//! gives them sockets, a disk, databases and a clock.

pub mod feed;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guava;
mod journal;
mod publisher;
mod scanner;
mod server;
mod set;
mod settings;
mod shrinkage;
mod source;
mod spelling;
mod watcher;

pub use guava::Funnel;
pub use publisher::{Publisher, StartError};
pub use server::TlsFiles;
pub use settings::{SetSettings, Settings};
pub use source::{Condition, Database, KeyReader, Source};

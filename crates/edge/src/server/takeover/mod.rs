//! Hands a running edge over to a new process, and lets commands ask for that or for a reload.
//! `spec/takeover.md` has the messages.
//!
//! ```text
//! old                                           new
//!      the listening sockets               →    starts everything but the disk tier
//!      the objects in memory               →
//!      releases the disk, and reads on     →    opens the disk
//!      the objects stored meanwhile        →
//!      stops accepting, and stands by      ←    accepts
//!      closes its sockets, empties itself  ←    commits, after a moment
//! ```
//!
//! From the objects until the commit, each confirms a purge only once the other has applied it.
//! Until the commit, the old one goes on if the new one fails.

mod client;
mod control;
mod link;
mod message;
mod new_process;
mod old_process;
mod socket;
mod successor;

pub use client::{ControlError, Predecessor, RunningEdge};
pub use control::{ControlSocket, NewProcess, Reply, Request};
pub use message::{ActivatedSocket, Identity, TakeoverMode};
pub use new_process::Trial;
pub use old_process::Replaced;

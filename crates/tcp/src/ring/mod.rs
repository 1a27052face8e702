//! A thread's io_uring, and the sockets on it.

mod buf_ring;
mod driver;
mod engine;
mod listener;
mod socket_state;
mod stream;

pub use driver::{on_wake, start};
pub(crate) use listener::Listener;
pub(crate) use stream::Stream;

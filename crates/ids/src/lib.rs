#![doc = include_str!("../README.md")]

mod error;
mod options;
mod probe;
#[doc(hidden)]
pub mod protocol;
mod reader;
mod refresh;
mod transport;
mod writer;

pub use error::Error;
pub use forestall_filter::KeyType;
pub use options::Options;
pub use probe::is_live;
pub use protocol::claim::Answer;
pub use protocol::wire::Mode;
pub use reader::{Reader, Status};
pub use writer::{Ticket, Writer};

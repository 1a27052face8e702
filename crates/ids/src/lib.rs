#![doc = include_str!("../README.md")]

mod error;
mod options;
#[doc(hidden)]
pub mod protocol;
mod reader;
mod refresh;
mod transport;
mod writer;

pub use error::Error;
pub use forestall_filter::KeyType;
pub use options::Options;
pub use protocol::claim::Answer;
pub use protocol::wire::Mode;
pub use reader::{Reader, Status};
pub use writer::{Ticket, Writer};

//! Reads a configuration: a TOML file, the files that it includes, and the variables in them.
//!
//! The files are parsed first, and variables are then filled into their strings. So a variable's
//! value is never read as TOML, and every value keeps the position at which it was written.

mod deserializer;
mod document;
mod files;
mod include;
mod merge;
mod output;
mod secrets;
mod variables;

pub use document::{Document, Options, Texts};
pub use files::Position;
pub use include::{Include, Matches};
pub use output::Redactor;
pub use variables::escape_variables;

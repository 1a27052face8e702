//! What Forestall's servers read as they start: configuration files, text files, certificates and
//! tokens. **Internal:** this API may change in any release.

pub mod config;
mod decode;
mod error;
pub mod state_file;
mod text;
mod token;

pub use decode::{Encoding, TextDecoder};
pub use error::{ConfigError, Problem};
pub use text::{decode_text, read_certificates, read_private_key};
pub use token::{Token, bearer, same_token, state_folder};

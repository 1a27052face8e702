//! What Forestall's servers read as they start: small text files, certificates and tokens, and how
//! they point at a fault in their configuration. **Internal:** this API may change in any release.

mod decode;
mod error;
mod text;
mod token;

pub use decode::{Encoding, TextDecoder};
pub use error::{ConfigError, Problem};
pub use text::{decode_text, read_certificates, read_private_key};
pub use token::{Token, bearer, same_token, state_folder};

//! The unit that is read, checked and cached.

use std::fmt;
use std::sync::Arc;

use crate::codec::{self, CHECKSUM_BYTES, Malformed};

/// Bytes from a table whose checksum was right. Clones share them.
#[derive(Clone)]
pub(crate) struct Block(Arc<[u8]>);

impl Block {
    #[inline]
    pub(super) fn check(checksummed: Arc<[u8]>) -> Result<Self, Malformed> {
        codec::verify_checksum(&checksummed)?;
        Ok(Self(checksummed))
    }

    #[inline]
    pub(super) fn body(&self) -> &[u8] {
        &self.0[..self.0.len() - CHECKSUM_BYTES]
    }

    pub(crate) fn size(&self) -> u64 {
        self.0.len() as u64
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} bytes)", self.0.len())
    }
}

//! Writes that take effect together. A batch's bytes are also its record in the log.

use std::fmt;

use crate::codec::{Decoder, Malformed, put_optional, put_string};
use crate::cursor::Entry;
use crate::{BATCH_BYTES_MAX, Error, KEY_BYTES_MAX, Result, VALUE_BYTES_MAX};

/// Puts and deletes that readers see all at once, and that a crash keeps or loses as a whole.
///
/// Of two changes to one key, the later wins.
///
/// ```
/// # use forestall_store::{Batch, Store};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open(&dir)?;
/// let mut batch = Batch::new();
/// batch.delete("inbox/7").put("archive/7", "Hello");
/// store.write(&batch)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    len: usize,
    has_puts: bool,
    /// The first limit that was passed. Writing the batch reports it.
    error: Option<Error>,
}

/// The most that the two lengths of one change take.
const LENGTHS_BYTES_MAX: usize = 8;

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value`. If either is too large, writing the batch fails.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(key.as_ref(), Some(value.as_ref()))
    }

    /// Removes `key`, if it is there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(key.as_ref(), None)
    }

    /// The number of puts and deletes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size that counts toward [`BATCH_BYTES_MAX`]: keys, values and their lengths.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Empties the batch, and keeps its memory for the next use.
    pub fn clear(&mut self) {
        self.bytes.clear();
        *self = Self { bytes: std::mem::take(&mut self.bytes), ..Self::default() };
    }

    fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> &mut Self {
        self.len += 1;
        self.has_puts |= value.is_some();
        let value_bytes = value.map_or(0, <[u8]>::len);
        let added = key.len() + value_bytes + LENGTHS_BYTES_MAX;
        let limits = [
            ("key", key.len(), KEY_BYTES_MAX),
            ("value", value_bytes, VALUE_BYTES_MAX),
            ("batch", self.bytes.len() + added, BATCH_BYTES_MAX),
        ];
        if let Some((what, bytes, bytes_max)) = limits.into_iter().find(|(_, n, max)| n > max) {
            self.error.get_or_insert(Error::TooLarge { what, bytes, bytes_max });
        } else {
            self.bytes.reserve(added);
            put_string(&mut self.bytes, key);
            put_optional(&mut self.bytes, value);
        }
        self
    }

    pub(crate) fn has_puts(&self) -> bool {
        self.has_puts
    }

    pub(crate) fn encoded(&self) -> Result<&[u8]> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None => Ok(&self.bytes),
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len).finish_non_exhaustive()
    }
}

/// Calls `each` with the changes of an encoded batch, in order.
pub(crate) fn decode(bytes: &[u8], mut each: impl FnMut(Entry<'_>)) -> Result<(), Malformed> {
    let mut decoder = Decoder(bytes);
    while !decoder.0.is_empty() {
        each(Entry { key: decoder.string()?, value: decoder.optional()? });
    }
    Ok(())
}

//! Buffers that each thread reuses, so that a request needs no allocation.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;
use std::{fmt, mem};

/// The capacity of a new buffer. A smaller one was sized for its contents, and is not reused.
pub(crate) const BYTES_MIN: usize = 512;
/// A buffer that has grown past this is freed.
const BYTES_MAX: usize = 4 << 10;
/// How many buffers of one kind a thread keeps.
const SPARE_MAX: usize = 512;

/// A thread's empty buffers of one kind.
pub(crate) type Spare<T> = RefCell<Vec<T>>;

thread_local! {
    static SPARE_BYTES: Spare<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static SPARE_STRINGS: Spare<String> = const { RefCell::new(Vec::new()) };
}

/// One of the thread's empty buffers, if it has any.
#[inline(always)]
pub(crate) fn take<T>(spare: &'static LocalKey<Spare<T>>) -> Option<T> {
    spare.try_with(|spare| spare.borrow_mut().pop()).ok()?
}

/// Whether a buffer with this capacity is worth keeping.
#[inline(always)]
pub(crate) fn is_reusable(capacity: usize) -> bool {
    (BYTES_MIN..=BYTES_MAX).contains(&capacity)
}

/// Keeps an empty `buffer` for the next [`take`].
#[inline(always)]
pub(crate) fn give_back<T>(spare: &'static LocalKey<Spare<T>>, buffer: T) {
    // This fails only while the thread ends.
    let _ = spare.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < SPARE_MAX {
            spare.push(buffer);
        }
    });
}

/// A `Vec<u8>` whose memory is reused after it is dropped.
#[derive(Debug, PartialEq, Eq)]
pub struct Buffer(Vec<u8>);

/// The same for a `String`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Text(String);

impl Buffer {
    /// An empty buffer.
    #[inline]
    pub fn new() -> Buffer {
        Buffer(take(&SPARE_BYTES).unwrap_or_else(|| Vec::with_capacity(BYTES_MIN)))
    }

    /// `parts`, one after the other.
    #[inline(always)]
    pub fn concat<const N: usize>(parts: [&[u8]; N]) -> Buffer {
        let mut buffer = Buffer::new();
        for part in parts {
            buffer.extend_from_slice(part);
        }
        buffer
    }
}

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer::new()
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Buffer {
        Buffer(bytes)
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if is_reusable(self.0.capacity()) {
            self.0.clear();
            give_back(&SPARE_BYTES, mem::take(&mut self.0));
        }
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Text {
        let mut copy = take(&SPARE_STRINGS).unwrap_or_else(|| String::with_capacity(BYTES_MIN));
        copy.push_str(text);
        Text(copy)
    }
}

impl From<String> for Text {
    fn from(text: String) -> Text {
        Text(text)
    }
}

impl Clone for Text {
    fn clone(&self) -> Text {
        Text::from(self.as_str())
    }
}

impl Deref for Text {
    type Target = String;

    #[inline]
    fn deref(&self) -> &String {
        &self.0
    }
}

impl DerefMut for Text {
    fn deref_mut(&mut self) -> &mut String {
        &mut self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl Drop for Text {
    #[inline]
    fn drop(&mut self) {
        if is_reusable(self.0.capacity()) {
            self.0.clear();
            give_back(&SPARE_STRINGS, mem::take(&mut self.0));
        }
    }
}

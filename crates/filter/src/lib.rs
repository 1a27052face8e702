//! Bloom filters that may save work, but never change an answer.
//!
//! A filter answers "absent" or "maybe" about a key, from a few bits for each member. "Absent" is
//! always right. Bytes that are damaged, or of an unknown version, are an [`Error`], never "absent".
//!
//! ```
//! use forestall_filter::{PortableFilter, PortableView};
//!
//! let filter = PortableFilter::with_capacity(1_000, 0.001, 0)?;
//! filter.insert(b"/index.html");
//!
//! let file = filter.to_bytes();
//! let view = PortableView::new(&file)?;
//! assert!(view.may_contain(b"/index.html"));
//! assert!(!view.may_contain(b"/wp-login.php"));
//! # Ok::<(), forestall_filter::Error>(())
//! ```
//!
//! # Which filter
//!
//! | You want to | Use |
//! |---|---|
//! | Look keys up as fast as possible, within one program | [`SplitBlockFilter`] |
//! | Send a filter to other programs or languages, or reach a very low rate | [`PortableFilter`] |
//! | Probe such a file where it lies, in a buffer or a memory map | [`PortableView`] |
//! | Exchange files with Java's Guava | [`GuavaFilter`] |
//! | Remove keys | [`CountingFilter`] |
//! | Remember only recent keys, in fixed memory | [`RotatingFilter`] |
//!
//! Each is sized from a number of keys and a false-positive rate. More keys than planned are never
//! lost, but they raise the rate; each filter's `stats` reports the rate that it really has.

mod counting;
mod double_hashing;
mod error;
mod frame;
mod guava;
mod key_hash;
mod memory;
mod portable;
mod rotating;
mod sizing;
mod split_block;
mod stats;

pub use counting::CountingFilter;
pub use error::Error;
pub use guava::{GuavaFilter, GuavaHash, GuavaKey, GuavaStrategy};
pub use key_hash::KeyHash;
#[doc(hidden)]
pub use memory::reserve;
pub use portable::{
    KeyType, PortableBuilder, PortableFilter, PortableHash, PortableHeader, PortableView,
};
pub use rotating::RotatingFilter;
pub use split_block::SplitBlockFilter;
pub use stats::Stats;

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

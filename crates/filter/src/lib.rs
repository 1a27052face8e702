//! Bloom filters that may save work, but never change an answer.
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

mod error;
mod frame;
mod key_hash;
mod portable;
mod rotating;
mod sizing;
mod split_block;
mod stats;

pub use error::Error;
pub use key_hash::KeyHash;
pub use portable::{
    KeyType, PortableBuilder, PortableFilter, PortableHash, PortableHeader, PortableView,
};
pub use rotating::RotatingFilter;
pub use split_block::SplitBlockFilter;
pub use stats::Stats;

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
mod portable;
mod sizing;
mod stats;

pub use error::Error;
pub use portable::{
    KeyType, PortableBuilder, PortableFilter, PortableHash, PortableHeader, PortableView,
};
pub use stats::Stats;

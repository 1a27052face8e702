//! A compiled set of HTTP header names that strips a message in one pass.
//!
//! A proxy with a hundred internal headers should not look for each of them in every
//! request. [`NameSet`] asks the other way round: it tests each of the request's few
//! names against a trie that was compiled once.
//!
//! ```
//! use forestall_headers::NameSet;
//! use http::HeaderMap;
//!
//! let internal = NameSet::new(["x-internal-*", "x-middleware-subrequest"])?;
//!
//! let mut headers = HeaderMap::new();
//! headers.insert("accept", "text/html".parse()?);
//! headers.insert("x-internal-user", "root".parse()?);
//! headers.insert("x_middleware_subrequest", "1".parse()?);
//!
//! assert_eq!(internal.strip(&mut headers), 2);
//! assert_eq!(headers.keys().collect::<Vec<_>>(), ["accept"]);
//! assert!(internal.contains("X-Internal-Role"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Matching
//!
//! - A name is exact, or ends in `*` and matches whatever starts with the rest:
//!   `x-internal-*` matches `x-internal-user` and `x-internal-`, but not `x-internal`.
//! - ASCII case is ignored.
//! - `_` and `-` are the same. CGI, WSGI and Rack turn both `X-User` and `X_User` into
//!   `HTTP_X_USER`, so a proxy that strips only one spelling lets the other through.
//!
//! A set holds any number of names. A lookup never allocates, and visits at most one node
//! for each byte of the name on its way down.

#![forbid(unsafe_code)]

mod alphabet;
mod error;
mod pattern;
mod screen;
mod set;
mod trie;

pub use error::Error;
pub use set::NameSet;

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

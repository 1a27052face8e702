//! Purges: those that operators and applications order, and those that follow a write.

mod names;
mod order;
mod tag_list;
mod urls;
mod writes;

pub(crate) use names::{check_url, is_address};
pub use order::{Accepted, Purged};
pub(crate) use order::{execute, parse_wait, scopes, widen_addresses};
pub(crate) use tag_list::parse_tag_list;
pub(crate) use urls::{scopes_of, scopes_of_url};
pub(crate) use writes::{Invalidation, invalidate, invalidate_unanswered, repeat_due_purges};

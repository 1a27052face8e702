//! Changes to what the sites hold. Each enters the history before it is made, and is settled at
//! the time that the documentation promises.

pub(crate) mod deployment;
pub(crate) mod folder;
pub(crate) mod ids;
pub(crate) mod pages;
mod tree;

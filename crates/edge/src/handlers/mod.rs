//! The steps that produce a response. A request's route says which one it gets.

pub(crate) mod files;
pub(crate) mod fixed;
pub(crate) mod id_filter;
pub(crate) mod proxy;
pub(crate) mod purge;
mod response_builder;

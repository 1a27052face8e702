//! Serves static sites, from folders and from deployments in object storage.
//!
//! `dispatch` is the entry point. `site` applies a site's rules, and gets its files from `folder`
//! or from `deployment`.

mod deployment;
mod dispatch;
mod explain;
mod folder;
mod responses;
mod site;

pub(crate) use dispatch::FileHandlers;

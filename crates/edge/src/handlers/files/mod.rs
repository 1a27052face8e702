//! Serves static sites, from folders and from deployments in object storage.
//!
//! `dispatch` is the entry point. `site` applies a site's rules, and gets its files from `folder`
//! or from `deployment`. `search` finds the file for a route that lists the names to try.

mod deployment;
mod dispatch;
mod explain;
mod folder;
mod listing;
mod responses;
mod search;
mod site;

pub(crate) use dispatch::FileHandlers;
pub(crate) use search::Found;
pub(crate) use site::{FileName, RULE_PROXY, RULE_TARGET, report_refused_proxy};

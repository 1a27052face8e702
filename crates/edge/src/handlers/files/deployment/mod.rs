//! Serves deployments from object storage: which site, which deployment, then its rules and files.
//!
//! Start reading at `handler.rs`.

mod application;
mod content;
mod deployments;
mod explain;
mod files;
mod find_site;
mod handler;
mod load;
mod memory_budget;
mod objects;
mod outline;
mod poller;
mod previews;
mod refresh;
mod route_audit;
mod site;
mod store;
mod timeout;

pub(super) use application::ApplicationRequest;
pub(super) use deployments::Deployments;
pub(super) use handler::DeploymentRequest;

//! What every step of the pipeline knows besides the request itself.

mod activity;
mod certificate;
mod client;
mod interim;
mod local_route;
mod request_context;
mod telemetry;
mod trace;

pub(crate) use activity::{Activity, PROGRESS_BYTES};
pub(crate) use certificate::ShownCertificate;
pub(crate) use client::{Client, Peer};
pub(crate) use interim::InterimQueue;
pub(crate) use local_route::LocalRoute;
pub(crate) use request_context::{Context, Subrequests};
pub(crate) use telemetry::{OriginProgress, Telemetry};
pub(crate) use trace::Trace;
pub use trace::{Explanation, Step};

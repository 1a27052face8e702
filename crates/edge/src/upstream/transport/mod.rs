//! The protocols that are spoken to origins.

pub(super) mod h1;
mod response_body;
mod upload;

pub(super) use upload::Upload;

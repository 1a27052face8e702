//! The files that a configuration was read from.

use std::path::PathBuf;

#[derive(Debug, Default)]
pub(super) struct Sources {
    pub(super) files: Vec<PathBuf>,
}

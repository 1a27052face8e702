//! `forestall analyze`.

use std::process::ExitCode;

use crate::exit::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Analyze {}

impl Analyze {
    pub(crate) fn run(self) -> Outcome {
        Ok(ExitCode::FAILURE)
    }
}

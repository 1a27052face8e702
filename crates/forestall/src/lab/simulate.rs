//! `forestall simulate`.

use crate::exit::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Simulate {}

impl Simulate {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

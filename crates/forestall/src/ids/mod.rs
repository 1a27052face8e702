//! `forestall ids`.

use crate::exit::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Ids {}

impl Ids {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

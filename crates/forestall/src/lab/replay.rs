//! `forestall replay`.

use crate::exit::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Replay {}

impl Replay {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

//! `forestall reload`.

use crate::exit::CommandResult;

#[derive(Debug, clap::Args)]
pub(crate) struct Reload {}

impl Reload {
    pub(crate) fn run(self) -> CommandResult {
        anyhow::bail!("not built yet")
    }
}

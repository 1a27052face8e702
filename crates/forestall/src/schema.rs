//! `forestall schema`.

use crate::exit::CommandResult;

#[derive(Debug, clap::Args)]
pub(crate) struct Schema {}

impl Schema {
    pub(crate) fn run(self) -> CommandResult {
        anyhow::bail!("not built yet")
    }
}

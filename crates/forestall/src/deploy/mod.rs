//! `forestall deploy`, `rollback` and `deployments`.

use crate::exit::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Deploy {}

impl Deploy {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Rollback {}

impl Rollback {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Deployments {}

impl Deployments {
    pub(crate) fn run(self) -> Outcome {
        anyhow::bail!("this build does not have that command")
    }
}

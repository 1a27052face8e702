//! A route's `deployment`, and the `[deployments]` table.

use std::path::Path;

use forestall_setup::Problem;
use serde::Deserialize;
use toml::Spanned;

#[derive(Debug, Deserialize)]
pub(super) struct DeploymentTable {}

#[derive(Debug, Default, Deserialize)]
pub(super) struct DeploymentsTable {}

#[derive(Debug)]
pub(crate) struct Deployments {}

impl DeploymentTable {
    pub(super) fn from_flags(_store: &str, _site: Option<&str>) -> DeploymentTable {
        DeploymentTable {}
    }
}

impl Deployments {
    pub(super) fn new(
        _table: DeploymentsTable,
        _memory_bytes: u64,
    ) -> Result<Deployments, Problem> {
        Ok(Deployments {})
    }

    /// Returns the index for `Backend::Deployment`.
    pub(super) fn add(
        &mut self,
        table: &Spanned<DeploymentTable>,
        _compress: bool,
        _base: &Path,
    ) -> Result<usize, Problem> {
        Err(Problem::at(table, "this build does not serve deployments"))
    }

    /// What tells this edge's deployments from another's, for the name of its cache folder.
    pub(super) fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

//! The `[ids.NAME]` tables, and a route's gate.

use std::collections::BTreeMap;
use std::path::Path;

use forestall_setup::Problem;
use serde::Deserialize;
use toml::Spanned;

use super::file::RouteTable;
use crate::gate::Gate;

#[derive(Debug, Deserialize)]
pub(super) struct SetTable {}

#[derive(Debug, Deserialize)]
pub(super) struct NotFoundTable {}

#[derive(Debug)]
pub(crate) struct SetSettings {}

pub(super) fn sets(
    tables: BTreeMap<String, Spanned<SetTable>>,
    _base: &Path,
) -> Result<Vec<SetSettings>, Problem> {
    tables.values().map(|table| Err(Problem::at(table, "this build has no id filters"))).collect()
}

pub(super) fn gate(
    table: &RouteTable,
    _path: &Spanned<String>,
    _sets: &[SetSettings],
    _base: &Path,
) -> Result<Option<Gate>, Problem> {
    table
        .ids
        .as_ref()
        .map(|name| Err(Problem::at(name, "this build has no id filters")))
        .transpose()
}

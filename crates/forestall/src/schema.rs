//! `forestall schema`.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::exit::CommandResult;

/// `make reference` writes it from the code.
const SCHEMA: &str = include_str!("schema.json");

#[derive(Debug, clap::Args)]
pub(crate) struct Schema {}

impl Schema {
    pub(crate) fn run(self) -> CommandResult {
        io::stdout().write_all(SCHEMA.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

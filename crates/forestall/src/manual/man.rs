//! `forestall man`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::Context;
use clap::Command;
use clap_mangen::roff::{Roff, bold, roman};

use super::{documented_command, examples, full_name, usage, walk};
use crate::exit::CommandResult;
use crate::messages::{pluralize, print_status};

const STATUSES: &str = "0 for success, 1 for failure, 2 for a wrong call.";
const MANUAL: &str = ", and the manual: docs/README.md in the source, or in share/doc/forestall.";

#[derive(Debug, clap::Args)]
pub(crate) struct Man {
    /// The folder for the pages, which is made if it is missing
    dir: PathBuf,
}

impl Man {
    pub(crate) fn run(self) -> CommandResult {
        let root = documented_command();
        let dir = self.dir.display();
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot make the folder {dir}"))?;
        let commands = walk(&root);
        for &command in &commands {
            let path = self.dir.join(full_name(command).replace(' ', "-") + ".1");
            fs::write(&path, page(command)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        print_status(format_args!("wrote {} to {dir}", pluralize(commands.len() as u64, "page")));
        Ok(ExitCode::SUCCESS)
    }
}

fn page(command: &Command) -> io::Result<String> {
    let man = clap_mangen::Man::new(command.clone())
        .title(full_name(command).replace(' ', "-").to_uppercase())
        .date("\"\"")
        .source(concat!("forestall ", env!("CARGO_PKG_VERSION")))
        .manual("Forestall");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    // The library's own synopsis shows no flag's value.
    let mut start = Roff::new();
    start.control("SH", ["SYNOPSIS"]).text([roman(usage(command))]);
    if let Some(more) = command.get_after_help() {
        start.control("SH", ["DESCRIPTION"]).text([roman(more.to_string())]);
    }
    start.to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }

    let mut end = Roff::new();
    end.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples::of(full_name(command), command) {
        end.text([if line.starts_with('#') { roman(line) } else { bold(line) }]);
    }
    end.control("fi", []).control("SH", ["EXIT STATUS"]).text([roman(STATUSES)]);
    end.control("SH", ["SEE ALSO"]).text([bold("forestall"), roman("(1)"), roman(MANUAL)]);
    end.to_writer(&mut page)?;
    Ok(in_ascii(&String::from_utf8_lossy(&page)))
}

/// Without a preprocessor, groff reads no UTF-8.
fn in_ascii(roff: &str) -> String {
    let escape = |c: char| format!("\\[u{:04X}]", u32::from(c));
    roff.chars().map(|c| if c.is_ascii() { c.into() } else { escape(c) }).collect()
}

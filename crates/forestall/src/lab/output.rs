//! The flags that say how to show a result.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use forestall_lab::report::Report;
use serde::Serialize;

use crate::exit::UsageError;
use crate::messages::print_status;
use forestall_logs::text::is_standard_stream;

#[derive(Debug, clap::Args)]
pub(super) struct OutputFlags {
    /// Print every figure as JSON, in place of the summary
    #[arg(long, help_heading = HEADING)]
    json: bool,

    /// Also write a page with charts, as one file that works offline
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    html: Option<PathBuf>,
}

const HEADING: &str = "Output";

impl OutputFlags {
    /// Fails now, and not after the work, if the page cannot be written.
    pub(super) fn check(&self) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        let name = path.display();
        if is_standard_stream(path) {
            if self.json {
                bail!(UsageError("--json and --html - cannot share standard output".to_owned()));
            }
            return Ok(());
        }
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => bail!("{name} is a folder; give --html a file's name"),
            // `--html *.log` must not overwrite a log.
            Ok(found) if found.is_file() && found.len() > 0 && !is_page(path) => {
                bail!("{name} is there already and is not a page; give --html another name")
            }
            Ok(_) => Ok(()),
            Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
        }
        .with_context(|| format!("cannot write {name}"))
    }

    pub(super) fn show(&self, figures: &impl Serialize, report: &Report) -> Result<()> {
        let text = match self.html.as_deref() {
            Some(path) if is_standard_stream(path) => report.to_html(),
            _ if self.json => serde_json::to_string_pretty(figures)? + "\n",
            _ => report.to_terminal(),
        };
        // Write the page even if printing fails.
        let printed = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
        if let Some(path) = self.html.as_deref().filter(|path| !is_standard_stream(path)) {
            let name = path.display();
            fs::write(path, report.to_html()).with_context(|| format!("cannot write {name}"))?;
            print_status(format_args!("wrote {name}"));
        }
        Ok(printed?)
    }
}

fn is_page(path: &Path) -> bool {
    let mut start = [0; 9];
    path.extension().is_some_and(|extension| extension == "html" || extension == "htm")
        || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.eq_ignore_ascii_case(b"<!doctype")
}

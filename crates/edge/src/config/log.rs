//! The `[log]` table.

use std::io::ErrorKind;
use std::path::Path;

use forestall_setup::Problem;
use serde::Deserialize;

use super::flags::Flags;
use super::values::{LogFormat, LogTarget};

/// See [the access log](../operations.md#the-access-log).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] table")]
pub(super) struct LogTable {
    /// A file, `-` for standard output, or `off`. [default: `off`] [flag: --access-log]
    pub(super) access: Option<LogTarget>,
    /// `combined` or `json`. [default: `combined`] [flag: --log-format]
    pub(super) format: Option<LogFormat>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogSettings {
    pub(crate) access: LogTarget,
    pub(crate) format: LogFormat,
}

impl LogSettings {
    pub(super) fn new(table: LogTable, base: &Path, flags: &Flags) -> Result<LogSettings, Problem> {
        let in_file = table.access.map(|log| match log {
            LogTarget::File(path) => LogTarget::File(base.join(path)),
            other => other,
        });
        let access = flags.access_log.clone().or(in_file).unwrap_or(LogTarget::Off);
        if let LogTarget::File(path) = &access {
            check_log_path(path)?;
        }
        let format = flags.log_format.or(table.format).unwrap_or(LogFormat::Combined);
        Ok(LogSettings { access, format })
    }
}

/// Creates no file, since `check` may run as another user than the edge.
fn check_log_path(path: &Path) -> Result<(), Problem> {
    let folder = path.parent().unwrap_or(Path::new("")).join(".");
    let why = match folder.metadata() {
        Ok(_) if path.is_dir() => "it is a folder; name a file in it".to_owned(),
        Ok(_) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        Err(error) => format!("{error}; make its folder, or correct the path"),
    };
    Err(Problem::new(format!("cannot open the access log {}: {why}", path.display())))
}

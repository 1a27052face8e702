//! What a build leaves in its output folder for a hosting platform, and not for visitors.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::RulesError;
use crate::path::nfc;
use crate::rules::{NETLIFY_TOML, VERCEL_JSON, read_rules_file};

pub(crate) const ASSETS_IGNORE: &str = ".assetsignore";

/// The files of one site that are neither served nor deployed.
#[derive(Debug, Default)]
pub(crate) struct Unpublished {
    /// The site's `.assetsignore`, which has the syntax of `.gitignore`.
    listed: Option<Gitignore>,
}

impl Unpublished {
    pub(crate) fn read(root: &Path) -> Result<Unpublished, RulesError> {
        Unpublished::parse(&read_rules_file(root, ASSETS_IGNORE)?)
    }

    /// `text` is that of `.assetsignore`.
    pub(crate) fn parse(text: &str) -> Result<Unpublished, RulesError> {
        if text.is_empty() {
            return Ok(Unpublished::default());
        }
        let whole_file = |error| RulesError::about(ASSETS_IGNORE, error);
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).map_err(whole_file)?;
        let mut problems = RulesError::default();
        for (number, line) in (1..).zip(text.lines()) {
            if let Err(error) =
                builder.add_line(None, &String::from_utf8_lossy(&nfc(line.as_bytes())))
            {
                problems.add(ASSETS_IGNORE, number, format_args!("{error}; correct the pattern"));
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        Ok(Unpublished { listed: Some(builder.build().map_err(whole_file)?) })
    }

    /// `name` is a file's path in the site. As in Git, nothing in a listed folder can be let back in.
    pub(crate) fn contains(&self, name: &[u8]) -> bool {
        if is_worker_file(name) || is_platform_settings(name) {
            return true;
        }
        let Some(listed) = &self.listed else { return false };
        let name = nfc(name.strip_prefix(b"/").unwrap_or(name));
        let file = Path::new(OsStr::from_bytes(&name));
        let mut folders = file.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        listed.matched(file, false).is_ignore()
            || folders.any(|folder| listed.matched(folder, true).is_ignore())
    }
}

/// These files may hold a build's secrets.
fn is_platform_settings(name: &[u8]) -> bool {
    let name = name.strip_prefix(b"/").unwrap_or(name);
    let name = crate::uncompressed_name(name).unwrap_or(name);
    [NETLIFY_TOML, VERCEL_JSON].iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Whether `name` is `/_routes.json`, or `/_worker.js` as a file or a folder, or its source map.
pub(crate) fn is_worker_file(name: &[u8]) -> bool {
    if !name.starts_with(b"/_") {
        return false;
    }
    let first = name[1..].split(|&byte| byte == b'/').next().unwrap_or_default();
    let first = crate::uncompressed_name(first).unwrap_or(first);
    let names = ["_worker.js", "_worker.js.map", "_worker.bundle", "_routes.json"];
    names.iter().any(|known| first.eq_ignore_ascii_case(known.as_bytes()))
}

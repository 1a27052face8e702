//! The files that a deploy leaves out: what no folder publishes, and what `--ignore` names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::PublishError;
use crate::path::nfc;
use crate::unpublished::Unpublished;

#[derive(Debug, Default)]
pub(super) struct IgnoreList {
    unpublished: Unpublished,
    patterns: Option<Gitignore>,
}

impl IgnoreList {
    pub(super) fn new(unpublished: Unpublished) -> IgnoreList {
        IgnoreList { unpublished, patterns: None }
    }

    /// Each pattern is like a line of `.gitignore`.
    pub(super) fn set_patterns(&mut self, patterns: &[String]) -> Result<(), PublishError> {
        let bad = |error: ignore::Error| PublishError::BadPattern(error.to_string());
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).map_err(bad)?;
        for pattern in patterns {
            // A shell completes a name to `./drafts`, which Git's syntax would never match.
            let pattern = pattern.strip_prefix("./").map_or(pattern.clone(), |it| format!("/{it}"));
            builder
                .add_line(None, &String::from_utf8_lossy(&nfc(pattern.as_bytes())))
                .map_err(bad)?;
        }
        self.patterns = Some(builder.build().map_err(bad)?);
        Ok(())
    }

    /// `name` is a file's path in the site.
    pub(super) fn contains(&self, name: &[u8]) -> bool {
        self.unpublished.contains(name) || self.matches_pattern(name)
    }

    pub(super) fn matches_pattern(&self, name: &[u8]) -> bool {
        let Some(patterns) = &self.patterns else { return false };
        let name = nfc(name.strip_prefix(b"/").unwrap_or(name));
        patterns.matched_path_or_any_parents(OsStr::from_bytes(&name), false).is_ignore()
    }
}

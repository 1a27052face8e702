//! A deployment's message and commit.

use std::path::Path;
use std::process::{Command, Stdio};

/// Edges hold both in memory.
const LABEL_BYTES_MAX: usize = 4096;

/// A longer text is cut, so that a long commit message does not fail a deploy.
pub(super) fn parse(text: &str) -> Result<String, std::convert::Infallible> {
    let text = text.trim();
    let end = (0..=LABEL_BYTES_MAX.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    Ok(text[..end.unwrap_or_default()].to_owned())
}

/// `None` outside a repository, or without Git.
pub(super) fn git_commit(folder: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.arg("-C").arg(folder).args(["rev-parse", "--verify", "HEAD"]).stdin(Stdio::null());
    let output = git.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

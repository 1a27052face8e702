//! The files that a deploy leaves out: what no folder publishes, what `--ignore` names, and what
//! only the application may serve.
//!
//! A deployment stores the list, so that a promotion or a rollback to it withdraws the same files as
//! a deploy does.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forestall_policy::coding::Coding;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::PublishError;
use crate::path::nfc;
use crate::rules::read_rules_file;
use crate::unpublished::{ASSETS_IGNORE, Unpublished};
use crate::{Object, RulesError, SiteStore, StorageError};

#[derive(Debug, Default)]
pub(super) struct IgnoreList {
    record: Record,
    unpublished: Unpublished,
    patterns: Option<Gitignore>,
}

/// The list as it is stored.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    assets_ignore: String,
    patterns: Vec<String>,
    guarded: BTreeSet<String>,
}

impl IgnoreList {
    /// Reads the `.assetsignore` in `root`.
    pub(super) fn read(root: &Path) -> Result<IgnoreList, RulesError> {
        let assets_ignore = read_rules_file(root, ASSETS_IGNORE)?;
        let unpublished = Unpublished::parse(&assets_ignore)?;
        let record = Record { assets_ignore, ..Record::default() };
        Ok(IgnoreList { record, unpublished, patterns: None })
    }

    /// Reads the list that a manifest names.
    pub(super) async fn load(
        site: &SiteStore,
        object: Option<Object>,
    ) -> Result<IgnoreList, StorageError> {
        let Some(object) = object else { return Ok(IgnoreList::default()) };
        let bytes = site.object(object, Coding::Identity).await?;
        let key = object.hash.key(Coding::Identity);
        IgnoreList::decode(&bytes).ok_or_else(|| site.damaged(&key, "it is no ignore list"))
    }

    fn decode(bytes: &[u8]) -> Option<IgnoreList> {
        let record: Record = serde_json::from_slice(bytes).ok()?;
        let unpublished = Unpublished::parse(&record.assets_ignore).ok()?;
        let patterns = record.patterns.clone();
        let mut list = IgnoreList { record, unpublished, patterns: None };
        list.set_patterns(&patterns).ok()?;
        Some(list)
    }

    /// Empty if the list is.
    pub(super) fn encode(&self) -> String {
        if self.record == Record::default() {
            return String::new();
        }
        serde_json::to_string(&self.record).expect("it has only strings")
    }

    /// Adds the files that only the application may serve.
    pub(super) fn add_guarded(&mut self, names: &[Vec<u8>]) {
        let names = names.iter().map(|name| String::from_utf8_lossy(name).into_owned());
        self.record.guarded.extend(names);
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
        self.record.patterns = patterns.to_vec();
        Ok(())
    }

    /// `name` is a file's path in the site.
    pub(super) fn contains(&self, name: &[u8]) -> bool {
        self.unpublished.contains(name)
            || self.matches_pattern(name)
            || self.record.guarded.contains(&*String::from_utf8_lossy(name))
    }

    pub(super) fn matches_pattern(&self, name: &[u8]) -> bool {
        let Some(patterns) = &self.patterns else { return false };
        let name = nfc(name.strip_prefix(b"/").unwrap_or(name));
        patterns.matched_path_or_any_parents(OsStr::from_bytes(&name), false).is_ignore()
    }
}

//! Deployment ids, and the storage keys of a deployment's records.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const ID_DIGITS: usize = 12;

/// Names a deployment within its site.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(String);

/// Which of the two kinds of index an id names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// A deployment's own files.
    Deployments,
    /// The assets that had recently been dropped when a deploy or a rollback went live.
    Dropped,
}

impl Id {
    pub(crate) fn new() -> Id {
        Id(format!("{:0ID_DIGITS$x}", fastrand::u64(..1 << (4 * ID_DIGITS))))
    }

    /// The id at the start of a key's last part.
    pub(crate) fn of_key(key: &str) -> Option<Id> {
        key.rsplit('/').next()?.split('.').next()?.parse().ok()
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Id, String> {
        let id = text.trim().to_ascii_lowercase();
        let is_valid = id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_valid {
            return Err(format!(
                "{text:?} is not a deployment's id; `forestall deployments list` shows them"
            ));
        }
        Ok(Id(id))
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Id, String> {
        text.parse()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl IndexKind {
    pub(crate) fn folder(self) -> &'static str {
        match self {
            IndexKind::Deployments => "deployments",
            IndexKind::Dropped => "dropped",
        }
    }

    pub(crate) fn manifest_key(self, id: &Id) -> String {
        format!("{}/{id}.manifest", self.folder())
    }

    pub(crate) fn filter_key(self, id: &Id) -> String {
        format!("{}/{id}.filter", self.folder())
    }
}

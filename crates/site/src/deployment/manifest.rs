//! A deployment's manifest: what it is, and where the pieces of its index lie.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::object::{Hash, Object};
use crate::storage::{SiteStore, StorageError};

/// The format of every record that this release writes.
pub(crate) const VERSION: u64 = 1;
const ID_DIGITS: usize = 12;
const ROW_BYTES: usize = 32 + 4 + 16;
/// Enough for a hundred million paths.
const MANIFEST_BYTES_MAX: u64 = 32 << 20;

/// Names a deployment within its site.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(String);

/// Which of the two kinds of index an id names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    /// A deployment's own files.
    Deployments,
    /// The assets that had lately been dropped when a deploy or a rollback went live.
    Dropped,
}

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) header: Header,
    /// Never empty.
    pub(crate) pieces: Vec<Row>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) version: u64,
    pub(crate) id: Id,
    /// In Unix seconds.
    pub(crate) created: u64,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// The filter's seed. It is drawn anew each time, so no other deployment's filter has it.
    pub(crate) seed: u64,
    pub(crate) redirects: Option<Object>,
    pub(crate) headers: Option<Object>,
}

/// One piece of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) object: Object,
    /// Covers only what a deploy knows before it uploads, so that it can tell which pieces are
    /// unchanged without reading any.
    pub(crate) fingerprint: [u8; 16],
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
        let is_sound = id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_sound.then_some(Id(id)).ok_or_else(|| {
            format!("{text:?} is not a deployment's id; `forestall deployments list` shows them")
        })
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

impl Shelf {
    pub(crate) fn folder(self) -> &'static str {
        match self {
            Shelf::Deployments => "deployments",
            Shelf::Dropped => "dropped",
        }
    }

    pub(crate) fn manifest_key(self, id: &Id) -> String {
        format!("{}/{id}.manifest", self.folder())
    }

    pub(crate) fn filter_key(self, id: &Id) -> String {
        format!("{}/{id}.filter", self.folder())
    }
}

impl Manifest {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = to_json(&self.header);
        for row in &self.pieces {
            bytes.extend(row.object.hash.0);
            bytes.extend((row.object.length as u32).to_le_bytes());
            bytes.extend(row.fingerprint);
        }
        bytes.extend(*blake3::hash(&bytes).as_bytes());
        bytes
    }

    /// The objects that it names itself.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Hash> {
        let rules = [self.header.redirects, self.header.headers].into_iter().flatten();
        self.pieces.iter().map(|row| row.object).chain(rules).map(|object| object.hash)
    }
}

impl Row {
    fn decode(bytes: &[u8; ROW_BYTES]) -> Option<Row> {
        let (hash, rest) = bytes.split_first_chunk()?;
        let (length, fingerprint) = rest.split_first_chunk()?;
        let object = Object { hash: Hash(*hash), length: u32::from_le_bytes(*length).into() };
        Some(Row { object, fingerprint: fingerprint.try_into().ok()? })
    }
}

/// One line of JSON.
pub(crate) fn to_json(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("our records have only strings for keys");
    line.push(b'\n');
    line
}

impl SiteStore {
    pub(crate) async fn manifest(&self, shelf: Shelf, id: &Id) -> Result<Manifest, StorageError> {
        let key = shelf.manifest_key(id);
        let manifest = self.read_manifest(&key, &self.get(&key, MANIFEST_BYTES_MAX).await?)?;
        (manifest.header.id == *id)
            .then_some(manifest)
            .ok_or_else(|| self.damaged(&key, "it has another id"))
    }

    pub(crate) fn read_manifest(&self, key: &str, bytes: &[u8]) -> Result<Manifest, StorageError> {
        let line = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        let header = self.read_json(key, line)?;
        let pieces = bytes.split_last_chunk::<32>().and_then(|(body, checksum)| {
            let (rows, rest) = body.get(line.len()..)?.as_chunks();
            let is_sound = blake3::hash(body) == *checksum && rest.is_empty() && !rows.is_empty();
            is_sound.then(|| rows.iter().map(Row::decode).collect())?
        });
        let pieces = pieces.ok_or_else(|| self.damaged(key, "its checksum does not match"))?;
        Ok(Manifest { header, pieces })
    }

    /// Reads a record, once its version is known to be ours.
    pub(crate) fn read_json<T: DeserializeOwned>(
        &self,
        key: &str,
        text: &[u8],
    ) -> Result<T, StorageError> {
        #[derive(Deserialize)]
        struct Any {
            version: u64,
        }
        match serde_json::from_slice(text).map_err(|error| self.damaged(key, error))? {
            Any { version: VERSION } => {
                serde_json::from_slice(text).map_err(|e| self.damaged(key, e))
            }
            Any { version } => Err(StorageError::TooNew(self.describe(key), version)),
        }
    }
}

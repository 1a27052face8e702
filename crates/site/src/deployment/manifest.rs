//! A deployment's manifest: its metadata, and the hashes of its index's pieces.

use serde::{Deserialize, Serialize};

use super::application::Application;
use super::id::{Id, IndexKind};
use super::object::{Hash, Object};
use super::record::{MANIFEST_VERSION, to_json};
use crate::storage::{SiteStore, StorageError};

const ROW_BYTES: usize = 32 + 4 + 16;
/// Enough for a hundred million paths.
const MANIFEST_BYTES_MAX: u64 = 32 << 20;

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
    /// The filter's seed. It is random, so no other deployment's filter has it.
    pub(crate) seed: u64,
    pub(crate) redirects: Option<Object>,
    pub(crate) headers: Option<Object>,
    /// The list of what it leaves out on purpose, which edges do not read.
    pub(crate) ignored: Option<Object>,
    /// It was stored without going live.
    #[serde(default)]
    pub(crate) preview: bool,
    pub(crate) message: Option<String>,
    pub(crate) commit: Option<String>,
    pub(crate) application: Option<Application>,
}

impl Header {
    pub(crate) fn rule_objects(&self) -> [Option<Object>; 3] {
        [self.redirects, self.headers, self.ignored]
    }

    pub(super) fn bytes_on_heap(&self) -> u64 {
        let texts: usize = self.message.iter().chain(&self.commit).map(String::len).sum();
        texts as u64 + self.application.as_ref().map_or(0, Application::bytes)
    }
}

/// One piece of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) object: Object,
    /// Covers only what a deploy knows before it uploads, so that it can tell which pieces are
    /// unchanged without reading any.
    pub(crate) fingerprint: [u8; 16],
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

    /// The objects that it references directly: index pieces and rules files.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Hash> {
        let rules = self.header.rule_objects().into_iter().flatten();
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

impl SiteStore {
    /// The deployments whose manifests are stored.
    pub async fn deployment_ids(&self) -> Result<Vec<Id>, StorageError> {
        let listed = self.list(IndexKind::Deployments.folder()).await?;
        if listed.is_empty() {
            self.storage().check_folder().await?;
        }
        let manifests = listed.iter().filter(|listed| listed.key.ends_with(".manifest"));
        Ok(manifests.filter_map(|listed| Id::of_key(&listed.key)).collect())
    }

    /// Whether the manifest of this deployment is stored.
    pub async fn has_deployment(&self, id: &Id) -> Result<bool, StorageError> {
        Ok(self.head(&IndexKind::Deployments.manifest_key(id)).await?.is_some())
    }

    pub(crate) async fn manifest(
        &self,
        index_kind: IndexKind,
        id: &Id,
    ) -> Result<Manifest, StorageError> {
        let key = index_kind.manifest_key(id);
        let manifest = self.read_manifest(&key, &self.get(&key, MANIFEST_BYTES_MAX).await?)?;
        if manifest.header.id != *id {
            return Err(self.damaged(&key, "it has another id"));
        }
        Ok(manifest)
    }

    pub(crate) fn read_manifest(&self, key: &str, bytes: &[u8]) -> Result<Manifest, StorageError> {
        let line = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        let header = self.read_json_up_to(key, line, MANIFEST_VERSION)?;
        let pieces = bytes.split_last_chunk::<32>().and_then(|(body, checksum)| {
            let (rows, rest) = body.get(line.len()..)?.as_chunks();
            let is_valid = blake3::hash(body) == *checksum && rest.is_empty() && !rows.is_empty();
            if is_valid { rows.iter().map(Row::decode).collect() } else { None }
        });
        let pieces = pieces.ok_or_else(|| self.damaged(key, "its checksum does not match"))?;
        Ok(Manifest { header, pieces })
    }
}

//! A deployment as it lies in storage, and as an edge holds it. `spec/deployments.md` has the
//! formats.
//!
//! Only the index may say that a file exists, and only a filter that is proven to be this
//! deployment's own may say that none does.

pub(crate) mod index;
pub(crate) mod live;
pub(crate) mod manifest;
pub(crate) mod object;

use std::fmt::Debug;

use bytes::Bytes;
use forestall_filter::PortableFilter;
use forestall_policy::coding::Coding;

use crate::RequestPath;
use crate::rules::{RuleFiles, Rules};
use crate::storage::{SiteStore, StorageError, blocking};
use manifest::{Header, Id, Manifest, Shelf};
use object::Object;

/// More than a deploy accepts.
const RULES_BYTES_MAX: u64 = 128 << 20;

/// All of a deployment but its index and its files.
#[derive(Debug)]
pub struct Deployment {
    manifest: Manifest,
    /// The filter, or the reason that there is none.
    gate: Result<Box<dyn Gate>, String>,
    rules: Option<Rules>,
}

/// What stands before an index. The product has one, the path filter; a benchmark brings its peer.
pub trait Gate: Debug + Send + Sync {
    /// `false` means that no file has this name, which is in NFC.
    fn may_contain(&self, name: &[u8]) -> bool;

    /// The memory that it holds.
    fn bytes(&self) -> u64;
}

/// Makes a gate of a filter's file, given the seed that the manifest names.
pub type OpenGate = fn(Vec<u8>, u64) -> Result<Box<dyn Gate>, String>;

/// How to load filters.
#[derive(Clone, Copy, Debug)]
pub struct Gating {
    /// `None` if filters are off.
    pub open: Option<OpenGate>,
    /// A larger one is done without.
    pub bytes_max: u64,
}

impl Gate for PortableFilter {
    fn may_contain(&self, name: &[u8]) -> bool {
        PortableFilter::may_contain(self, name)
    }

    fn bytes(&self) -> u64 {
        self.size_bytes() as u64
    }
}

/// Verifies a path filter, and keeps it as it is.
pub fn open_filter(file: Vec<u8>, seed: u64) -> Result<Box<dyn Gate>, String> {
    let filter = PortableFilter::from_bytes(file).map_err(|error| error.to_string())?;
    if filter.header().seed() != seed {
        return Err("the filter is another deployment's".to_owned());
    }
    Ok(Box::new(filter))
}

impl Deployment {
    /// Reads its manifest, filter and rules. It can do without the filter, but not the others.
    ///
    /// Also returns its outline: those others as they are stored, for [`Self::of_outline`].
    pub async fn load(
        site: &SiteStore,
        shelf: Shelf,
        id: &Id,
        gating: Gating,
    ) -> Result<(Deployment, Bytes), StorageError> {
        let filter = async {
            let open = gating.open.ok_or("filters are off")?;
            let file = site.get(&shelf.filter_key(id), gating.bytes_max).await;
            Ok::<_, String>((open, file.map_err(|error| error.to_string())?))
        };
        let rest = async {
            let manifest = site.manifest(shelf, id).await?;
            let Header { redirects, headers, .. } = manifest.header;
            let (redirects, headers) =
                tokio::try_join!(rules_text(site, redirects), rules_text(site, headers))?;
            let stored = manifest.encode();
            let outline =
                [&(stored.len() as u32).to_le_bytes(), &stored[..], &redirects, &headers].concat();
            let rules = parse_rules(redirects, headers).await;
            let rules = rules.map_err(|why| site.damaged(&shelf.manifest_key(id), why))?;
            Ok::<_, StorageError>((manifest, rules, outline))
        };
        let (filter, rest) = tokio::join!(filter, rest);
        let (manifest, rules, outline) = rest?;
        let seed = manifest.header.seed;
        let gate = blocking(move || {
            let (open, file) = filter?;
            let mut file = Vec::from(file);
            file.shrink_to_fit();
            open(file, seed)
        });
        Ok((Deployment { manifest, gate: gate.await, rules }, outline.into()))
    }

    /// The same deployment without a filter, and without asking storage. `None` if the outline is
    /// not sound.
    pub async fn of_outline(site: &SiteStore, outline: Bytes) -> Option<Deployment> {
        let (length, rest) = outline.split_first_chunk()?;
        let (stored, mut rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let manifest = site.read_manifest("outline", stored).ok()?;
        let mut text = |object: Option<Object>| {
            let text = rest.split_off(..object.map_or(0, |object| object.length as usize))?;
            object.is_none_or(|object| Object::of(text) == object).then(|| outline.slice_ref(text))
        };
        let (redirects, headers) =
            (text(manifest.header.redirects)?, text(manifest.header.headers)?);
        let rules = parse_rules(redirects, headers).await.ok()?;
        Some(Deployment { manifest, gate: Err("storage cannot be read".to_owned()), rules })
    }

    /// Its id.
    pub fn id(&self) -> &Id {
        &self.manifest.header.id
    }

    /// Its `_redirects` and `_headers`, if it has any.
    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_ref()
    }

    /// Why its filter says "maybe" to everything, if it does.
    pub fn filter_trouble(&self) -> Option<&str> {
        self.gate.as_ref().err().map(String::as_str)
    }

    /// `false` means that the index has nothing for this path. Touches no storage.
    pub fn may_contain(&self, path: &RequestPath<'_>) -> bool {
        self.gate.as_ref().map_or(true, |gate| path.any_name(|name| gate.may_contain(name)))
    }

    /// The one piece of the index that can have a file for this path.
    pub fn piece(&self, path: &RequestPath<'_>) -> Object {
        let pieces = &self.manifest.pieces;
        pieces[index::piece_of(path.as_bytes(), pieces.len())].object
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (size_of::<Deployment>() + size_of_val(&*self.manifest.pieces)) as u64
            + self.gate.as_ref().map_or(0, |gate| gate.bytes())
            + self.rules.as_ref().map_or(0, Rules::bytes)
    }
}

/// An empty text stands for a file that the site does not have.
async fn rules_text(site: &SiteStore, object: Option<Object>) -> Result<Bytes, StorageError> {
    let Some(object) = object else { return Ok(Bytes::new()) };
    if object.length > RULES_BYTES_MAX {
        return Err(StorageError::TooLarge(
            site.describe(&object.hash.key(Coding::Identity)),
            RULES_BYTES_MAX,
        ));
    }
    site.object(object, Coding::Identity).await
}

async fn parse_rules(redirects: Bytes, headers: Bytes) -> Result<Option<Rules>, String> {
    if redirects.is_empty() && headers.is_empty() {
        return Ok(None);
    }
    let text = |bytes: Bytes| String::from_utf8(bytes.into()).map_err(|error| error.to_string());
    blocking(move || {
        let files = RuleFiles { redirects: text(redirects)?, headers: text(headers)? };
        Rules::parse(&files).map_err(|error| format!("this release cannot read its rules: {error}"))
    })
    .await
}

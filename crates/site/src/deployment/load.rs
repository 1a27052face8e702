//! Reads a deployment in two steps, so that an edge can reserve memory for it between them.

use bytes::Bytes;
use forestall_policy::coding::Coding;

use super::id::{Id, IndexKind};
use super::manifest::{Header, Manifest};
use super::not_found::NotFoundPage;
use super::object::Object;
use super::{Deployment, Filter};
use crate::rules::{RuleFiles, Rules};
use crate::storage::{OpenedObject, SiteStore, StorageError, blocking};

/// More than a deploy accepts.
const RULES_BYTES_MAX: u64 = 128 << 20;
/// Rules are in memory as text, in the outline and compiled, which for common lines is this much.
const MEMORY_PER_RULES_BYTE: u64 = 6;

/// A deployment whose manifest has been read, and whose size is known.
#[derive(Debug)]
pub struct DeploymentLoader<'a> {
    site: &'a SiteStore,
    index_kind: IndexKind,
    manifest: Manifest,
    /// The filter, or why it cannot be used.
    filter: Result<OpenedObject, String>,
}

impl<'a> DeploymentLoader<'a> {
    /// Reads the manifest, and opens the filter. It skips a filter that cannot be opened or
    /// is larger than `filter_bytes_max`, which is `None` if filters are off.
    pub async fn begin(
        site: &'a SiteStore,
        index_kind: IndexKind,
        id: &Id,
        filter_bytes_max: Option<u64>,
    ) -> Result<DeploymentLoader<'a>, StorageError> {
        let filter = async {
            let bytes_max = filter_bytes_max.ok_or("filters are off")?;
            site.open(&index_kind.filter_key(id), bytes_max)
                .await
                .map_err(|error| error.to_string())
        };
        let (filter, manifest) = tokio::join!(filter, site.manifest(index_kind, id));
        Ok(DeploymentLoader { site, index_kind, manifest: manifest?, filter })
    }

    /// The memory that its filter will take.
    pub fn filter_bytes(&self) -> u64 {
        self.filter.as_ref().map_or(0, OpenedObject::length)
    }

    /// About how much memory reading its rules will take.
    pub fn rules_bytes(&self) -> u64 {
        let Header { redirects, headers, .. } = self.manifest.header;
        let files = [redirects, headers].into_iter().flatten();
        files.map(|file| file.length.min(RULES_BYTES_MAX) * MEMORY_PER_RULES_BYTE).sum()
    }

    /// Leaves the filter unread, for this reason.
    pub fn skip_filter(&mut self, why: &str) {
        self.filter = Err(why.to_owned());
    }

    /// Reads the filter and the rules.
    ///
    /// Also returns the outline: the manifest and the rules as they are stored, for
    /// [`Deployment::from_outline`].
    pub async fn finish(self) -> Result<(Deployment, Bytes), StorageError> {
        let DeploymentLoader { site, index_kind, manifest, filter } = self;
        let Header { redirects, headers, seed, .. } = manifest.header;
        let filter = async {
            let file = site.read(filter?).await.map_err(|error| error.to_string())?;
            let verify = move || {
                let mut file = Vec::from(file);
                file.shrink_to_fit();
                Filter::open(file, seed)
            };
            blocking(verify).await
        };
        let rest = async {
            let (redirects, headers) =
                tokio::try_join!(rules_text(site, redirects), rules_text(site, headers))?;
            let stored = manifest.encode();
            let outline =
                [&(stored.len() as u32).to_le_bytes(), &stored[..], &redirects, &headers].concat();
            let damaged = |why| site.damaged(&index_kind.manifest_key(&manifest.header.id), why);
            Ok::<_, StorageError>((
                parse_rules(redirects, headers).await.map_err(damaged)?,
                outline,
            ))
        };
        let (filter, rest) = tokio::join!(filter, rest);
        let (rules, outline) = rest?;
        Ok((Deployment { manifest, filter, rules, not_found_page: None }, outline.into()))
    }
}

impl Deployment {
    /// A deployment without a filter, built from an outline with no storage reads. `None` if the
    /// outline is damaged.
    pub async fn from_outline(site: &SiteStore, outline: Bytes) -> Option<Deployment> {
        let (length, rest) = outline.split_first_chunk()?;
        let (stored, mut rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let manifest = site.read_manifest("outline", stored).ok()?;
        let mut text = |object: Option<Object>| {
            let text = rest.split_off(..object.map_or(0, |object| object.length as usize))?;
            let matches_hash = object.is_none_or(|object| Object::of(text) == object);
            if matches_hash { Some(outline.slice_ref(text)) } else { None }
        };
        let redirects = text(manifest.header.redirects)?;
        let headers = text(manifest.header.headers)?;
        let rules = parse_rules(redirects, headers).await.ok()?;
        let rest = outline.slice_ref(rest);
        let not_found_page = blocking(move || NotFoundPage::from_outline(&rest)).await;
        let filter = Err("storage cannot be read".to_owned());
        Some(Deployment { manifest, filter, rules, not_found_page })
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

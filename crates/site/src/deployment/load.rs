//! Reads a deployment in two steps, so that an edge can make room for it between them.

use bytes::Bytes;
use forestall_policy::coding::Coding;

use super::id::{Id, Shelf};
use super::manifest::{Header, Manifest};
use super::not_found::NotFoundPage;
use super::object::Object;
use super::{Deployment, Filter};
use crate::rules::{RuleFiles, Rules};
use crate::storage::{SiteStore, StorageError, Unread, blocking};

/// More than a deploy accepts.
const RULES_BYTES_MAX: u64 = 128 << 20;
/// Rules are in memory as text, in the outline and compiled, which for common lines is this much.
const HELD_PER_RULES_BYTE: u64 = 6;

/// A deployment whose manifest has been read, and whose size is known.
#[derive(Debug)]
pub struct Loading<'a> {
    site: &'a SiteStore,
    shelf: Shelf,
    manifest: Manifest,
    /// Or the reason that there is none.
    filter: Result<Unread, String>,
}

impl<'a> Loading<'a> {
    /// Reads the manifest, and opens the filter. It does without a filter that cannot be opened or
    /// is larger than `filter_bytes_max`, which is `None` if filters are off.
    pub async fn begin(
        site: &'a SiteStore,
        shelf: Shelf,
        id: &Id,
        filter_bytes_max: Option<u64>,
    ) -> Result<Loading<'a>, StorageError> {
        let filter = async {
            let bytes_max = filter_bytes_max.ok_or("filters are off")?;
            site.open(&shelf.filter_key(id), bytes_max).await.map_err(|error| error.to_string())
        };
        let (filter, manifest) = tokio::join!(filter, site.manifest(shelf, id));
        Ok(Loading { site, shelf, manifest: manifest?, filter })
    }

    /// The memory that its filter will take.
    pub fn filter_bytes(&self) -> u64 {
        self.filter.as_ref().map_or(0, Unread::length)
    }

    /// About how much memory reading its rules will take.
    pub fn rules_bytes(&self) -> u64 {
        let Header { redirects, headers, .. } = self.manifest.header;
        let files = [redirects, headers].into_iter().flatten();
        files.map(|file| file.length.min(RULES_BYTES_MAX) * HELD_PER_RULES_BYTE).sum()
    }

    /// Leaves the filter unread, for this reason.
    pub fn forgo_filter(&mut self, why: &str) {
        self.filter = Err(why.to_owned());
    }

    /// Reads the filter and the rules.
    ///
    /// Also returns the outline: the manifest and the rules as they are stored, for
    /// [`Deployment::of_outline`].
    pub async fn finish(self) -> Result<(Deployment, Bytes), StorageError> {
        let Loading { site, shelf, manifest, filter } = self;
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
            let damaged = |why| site.damaged(&shelf.manifest_key(&manifest.header.id), why);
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
    /// A deployment without a filter, and without asking storage. `None` if the outline is
    /// not sound.
    pub async fn of_outline(site: &SiteStore, outline: Bytes) -> Option<Deployment> {
        let (length, rest) = outline.split_first_chunk()?;
        let (stored, mut rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let manifest = site.read_manifest("outline", stored).ok()?;
        let mut text = |object: Option<Object>| {
            let text = rest.split_off(..object.map_or(0, |object| object.length as usize))?;
            object.is_none_or(|object| Object::of(text) == object).then(|| outline.slice_ref(text))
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

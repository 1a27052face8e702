//! A deployment's 404 page, which an edge keeps in memory beside the filter.
//!
//! The filter gives a 404 without storage. If the page needed storage, an outage would replace it
//! with the edge's own text.

use bytes::Bytes;
use forestall_policy::coding::Coding;
use futures_util::future::try_join_all;

use super::Deployment;
use super::index::{self, Entry, File, Indexed, Piece};
use super::parts::PART_BYTES;
use crate::storage::{SiteStore, StorageError};
use crate::{Action, RequestPath};

/// The path of a site's 404 page.
pub const NOT_FOUND_PAGE: &str = "/404.html";

/// A longer page is not kept in memory.
const LENGTH_MAX: u64 = PART_BYTES;

/// The page, uncompressed and in each coding that the deployment has.
#[derive(Debug)]
pub struct NotFoundPage {
    indexed: Indexed,
    /// In the order of [`codings`].
    copies: Vec<Bytes>,
}

/// A page that has been found in the index, and whose bytes take no memory yet.
#[derive(Debug)]
pub struct UnreadPage(Indexed);

impl NotFoundPage {
    /// `None` if the deployment has no page, or one over 1 MiB. Reads one piece of the index,
    /// unless the filter rejects the path.
    pub async fn find(
        site: &SiteStore,
        deployment: &Deployment,
    ) -> Result<Option<UnreadPage>, StorageError> {
        if !deployment.may_contain(&path()) {
            return Ok(None);
        }
        let object = deployment.piece(&path());
        let piece = site.object(object, Coding::Identity).await?;
        let found = locate(&piece);
        let found = found.map_err(|bad| site.damaged(&object.hash.key(Coding::Identity), bad))?;
        Ok(found.map(UnreadPage))
    }

    /// Whether `requested` is [`NOT_FOUND_PAGE`].
    #[inline]
    pub fn is_at(&self, requested: &RequestPath<'_>) -> bool {
        *requested == path()
    }

    /// What the index says of it.
    pub fn indexed(&self) -> &Indexed {
        &self.indexed
    }

    /// Its bytes in `coding`, if the deployment has such a copy.
    pub fn copy(&self, coding: Coding) -> Option<&Bytes> {
        self.copies.get(codings(self.indexed.file).position(|other| other == coding)?)
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> u64 {
        let copies: usize = self.copies.iter().map(|copy| size_of::<Bytes>() + copy.len()).sum();
        (self.indexed.name.len() + copies) as u64
    }

    /// An outline from [`crate::DeploymentLoader::finish`], with this page at its end.
    pub fn append_to_outline(&self, outline: &[u8]) -> Bytes {
        let entry = Entry { name: self.indexed.name.clone(), file: self.indexed.file };
        let piece = Bytes::from(index::encode([entry].iter()));
        let mut outline = outline.to_vec();
        for section in [&piece].into_iter().chain(&self.copies) {
            outline.extend((section.len() as u32).to_le_bytes());
            outline.extend_from_slice(section);
        }
        outline.into()
    }

    /// Reads what [`Self::append_to_outline`] added. `None` if that is absent, as in release 0.1's
    /// outlines, or damaged. It decompresses, so it may take some time.
    pub(super) fn from_outline(mut rest: &[u8]) -> Option<NotFoundPage> {
        let mut next_section = || {
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            rest.split_off(..length as usize)
        };
        let indexed = locate(next_section()?).ok()??;
        let mut copies = Vec::new();
        for coding in codings(indexed.file) {
            let copy = Bytes::copy_from_slice(next_section()?);
            indexed.file.object.decode(&copy, coding)?;
            copies.push(copy);
        }
        Some(NotFoundPage { indexed, copies })
    }
}

impl UnreadPage {
    /// The most that its copies can take. A compressed copy is stored only if it is the shorter.
    pub fn bytes_max(&self) -> u64 {
        let file = self.0.file;
        file.object.length * codings(file).count() as u64
    }

    /// Reads all copies, and checks them against the page's hash.
    pub async fn read(self, site: &SiteStore) -> Result<NotFoundPage, StorageError> {
        let file = self.0.file;
        let read = try_join_all(codings(file).map(|coding| site.file(file, coding))).await?;
        // What storage returns may be a slice of a larger buffer, which no limit would count.
        let copies = read.iter().map(|copy| Bytes::copy_from_slice(copy)).collect();
        Ok(NotFoundPage { indexed: self.0, copies })
    }
}

fn path() -> RequestPath<'static> {
    RequestPath::of_name(NOT_FOUND_PAGE.as_bytes())
}

fn codings(file: File) -> impl Iterator<Item = Coding> {
    [Coding::Identity].into_iter().chain(file.codings())
}

/// The page in a piece of the index, if it is one that can be kept in memory.
fn locate(piece: &[u8]) -> Result<Option<Indexed>, index::BadPiece> {
    match Piece::new(piece)?.locate(&path())? {
        Some(found) if found.action == Action::Serve && found.file.object.length <= LENGTH_MAX => {
            Ok(Some(found))
        }
        _ => Ok(None),
    }
}

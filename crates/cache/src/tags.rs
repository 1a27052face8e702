//! The tags by which a response can be purged.

use forestall_http1::{Headers, Name};
use forestall_policy::NoCacheReason;
use http::HeaderName;

use crate::purge_state::{TAG, hash};

/// A response with more tags than this is served but not stored.
pub const TAGS_MAX: usize = 16_384;

/// Where applications name tags for Varnish. They are read even if the operator has not listed
/// them, or a purge of such a tag would succeed and cover nothing.
const VARNISH_TAG_HEADERS: [Name<'_>; 6] = [
    Name::from_static("cache-tags"),
    Name::from_static("purge-cache-tags"),
    Name::from_static("x-cache-tags"),
    Name::from_static("x-drupal-cache-tags"),
    Name::from_static("x-magento-tags"),
    Name::from_static("xkey"),
];

/// The hashes of a response's tags.
#[derive(Clone, Debug, Default)]
pub struct Tags(Box<[u64]>);

impl Tags {
    /// Reads the tags in the fields `names`, and in those that are usual with Varnish. They are
    /// separated by spaces or commas. `None` if there is no such field.
    pub fn read(response: &Headers, names: &[HeaderName]) -> Result<Option<Tags>, NoCacheReason> {
        let names = names.iter().map(Name::from).chain(VARNISH_TAG_HEADERS);
        let mut lines = names.flat_map(|name| response.get_all(name)).peekable();
        if lines.peek().is_none() {
            return Ok(None);
        }
        let words = lines.flat_map(|line| line.split(|b| matches!(b, b' ' | b'\t' | b',')));
        let mut tags: Vec<_> = words.filter(|w| !w.is_empty()).map(|w| hash(TAG, w)).collect();
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > TAGS_MAX {
            Err(NoCacheReason::TooManyTags)
        } else {
            Ok(Some(Tags(tags.into())))
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn from_hashes(hashes: Vec<u64>) -> Tags {
        Tags(hashes.into())
    }

    pub(crate) fn hashes(&self) -> &[u64] {
        &self.0
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

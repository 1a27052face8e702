//! A stored response's status and fields, and what was judged from them.

use forestall_http1::Headers;
use forestall_http1::name::CONTENT_LENGTH;
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::{Freshness, Variant};
use http::StatusCode;

use crate::purge_state::Stamp;
use crate::{Sequence, Tags};

/// A response's head, on its way into the cache.
#[derive(Debug)]
pub struct NewHead {
    /// Its status.
    pub status: StatusCode,
    /// The fields that every client may see.
    pub headers: Headers,
    /// The policy's judgement of it.
    pub freshness: Freshness,
    /// The requests that it is for.
    pub variant: Variant,
    /// What it can be purged by.
    pub tags: Tags,
    /// The coding that it arrives in, if it may be served in others.
    pub recodable: Option<Coding>,
    /// What it was made under: the version of a site's folder, or of a route's rules.
    pub generation: u64,
    /// [`crate::Cache::sequence`] from before its fetch began.
    pub purge_sequence: Sequence,
}

/// A stored response's head. The public fields are the [`NewHead`]'s.
#[derive(Debug)]
#[allow(missing_docs, reason = "documented on Draft")]
pub struct Head {
    pub status: StatusCode,
    pub freshness: Freshness,
    pub variant: Variant,
    pub tags: Tags,
    pub recodable: Option<Coding>,
    pub generation: u64,
    pub validators: Validators,
    /// Without `Content-Length`. It includes `Surrogate-Control`, which clients must not get.
    pub headers: Headers,
    pub(crate) stamp: Stamp,
}

impl Head {
    pub(crate) fn new(draft: NewHead) -> Head {
        let stamp = Stamp::new(draft.purge_sequence);
        Head::with_stamp(draft, stamp)
    }

    pub(crate) fn with_stamp(mut draft: NewHead, stamp: Stamp) -> Head {
        draft.headers.remove(CONTENT_LENGTH);
        Head {
            status: draft.status,
            freshness: draft.freshness,
            variant: draft.variant,
            tags: draft.tags,
            recodable: draft.recodable,
            generation: draft.generation,
            validators: Validators::of(&draft.headers),
            headers: draft.headers.compact(),
            stamp,
        }
    }

    /// The same head, for anonymous clients alone. The same purges cover it.
    pub(crate) fn without_credentialed_use(&self) -> Head {
        Head {
            status: self.status,
            freshness: self.freshness.clone().without_credentialed_use(),
            variant: self.variant.clone(),
            tags: self.tags.clone(),
            recodable: self.recodable,
            generation: self.generation,
            validators: self.validators.clone(),
            headers: self.headers.compact(),
            stamp: Stamp::resumed(self.stamp.checked(), self.stamp.soft_purged()),
        }
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Head>()
            + self.headers.heap_bytes()
            + self.validators.heap_bytes()
            + self.variant.heap_bytes()
            + self.tags.heap_bytes()
    }
}

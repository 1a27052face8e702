//! A stored response's status and fields, and what the policy derived from them.

use forestall_http1::Headers;
use forestall_http1::name::CONTENT_LENGTH;
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::{Freshness, Variant};
use http::StatusCode;

use crate::purge_state::PurgeState;
use crate::{Sequence, Tags};

/// A response's head, on its way into the cache.
#[derive(Debug)]
pub struct NewHead {
    /// Its status.
    pub status: StatusCode,
    /// The fields that every client may see.
    pub headers: Headers,
    /// How long it is fresh, and for which clients.
    pub freshness: Freshness,
    /// The requests that it is for.
    pub variant: Variant,
    /// What it can be purged by.
    pub tags: Tags,
    /// The coding that it arrives in, if it may be served in others.
    pub transcode_from: Option<Coding>,
    /// What produced it: a folder's change counter, or for a proxied response the hash of the
    /// route's settings.
    pub source_version: u64,
    /// [`crate::Cache::latest_purge_sequence`], read before the fetch began.
    pub purge_sequence: Sequence,
}

/// A stored response's head. The public fields are the [`NewHead`]'s.
#[derive(Debug)]
#[allow(missing_docs, reason = "documented on NewHead")]
pub struct Head {
    pub status: StatusCode,
    pub freshness: Freshness,
    pub variant: Variant,
    pub tags: Tags,
    pub transcode_from: Option<Coding>,
    pub source_version: u64,
    pub validators: Validators,
    /// Without `Content-Length`. It includes `Surrogate-Control`, which clients must not get.
    pub headers: Headers,
    pub(crate) purge_state: PurgeState,
}

impl Head {
    pub(crate) fn new(new_head: NewHead) -> Head {
        let purge_state = PurgeState::new(new_head.purge_sequence);
        Head::with_purge_state(new_head, purge_state)
    }

    pub(crate) fn with_purge_state(mut new_head: NewHead, purge_state: PurgeState) -> Head {
        new_head.headers.remove(CONTENT_LENGTH);
        Head {
            status: new_head.status,
            freshness: new_head.freshness,
            variant: new_head.variant,
            tags: new_head.tags,
            transcode_from: new_head.transcode_from,
            source_version: new_head.source_version,
            validators: Validators::of(&new_head.headers),
            headers: new_head.headers.compact(),
            purge_state,
        }
    }

    /// The same head, for anonymous clients alone. The same purges cover it.
    pub(crate) fn without_credentialed_use(&self) -> Head {
        Head {
            status: self.status,
            freshness: self.freshness.clone().without_credentialed_use(),
            variant: self.variant.clone(),
            tags: self.tags.clone(),
            transcode_from: self.transcode_from,
            source_version: self.source_version,
            validators: self.validators.clone(),
            headers: self.headers.compact(),
            purge_state: PurgeState::resumed(
                self.purge_state.checked(),
                self.purge_state.soft_purged(),
            ),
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

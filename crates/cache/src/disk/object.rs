//! A response as the disk holds it: its head, and where its chunks lie.

use bytes::Bytes;
use forestall_http1::{Headers, Name};
use forestall_policy::coding::Coding;
use forestall_policy::{Freshness, Time, Variant};
use http::{HeaderName, StatusCode};
use serde::{Deserialize, Serialize};

use super::record::{HEADER_BYTES, Record, RecordLocation};
use crate::purge_state::PurgeState;
use crate::sizes::CHUNK_BYTES;
use crate::{Head, Key, PIECE_BYTES, Tags};

pub(super) const PIECE_CHUNKS: u32 = (PIECE_BYTES / CHUNK_BYTES as u64) as u32;

/// A coding is stored as its index here.
pub(crate) const CODINGS: [Coding; 4] =
    [Coding::Identity, Coding::Gzip, Coding::Zstd, Coding::Brotli];

/// A response's body on disk.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub(crate) id: u64,
    /// The length of the origin's body.
    pub(super) length: u64,
    /// `None` for a file that is held in pieces, any of which may be missing.
    pub(super) whole: Option<WholeBody>,
    /// In the order of their chunks.
    pub(super) extents: Vec<Extent>,
}

/// The one copy of a body that the disk holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct WholeBody {
    pub(super) coding: Coding,
    pub(super) bytes: u64,
    pub(super) is_transcoded: bool,
    pub(super) incompressible: bool,
}

/// Chunks that follow each other, in a body and in a segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) first: u32,
    pub(super) count: u32,
    pub(super) location: RecordLocation,
}

/// A head record, read back.
#[derive(Debug)]
pub(super) struct StoredHead {
    pub(super) head: Head,
    pub(super) object: Object,
    pub(super) location: RecordLocation,
    /// The body, if the same record holds it.
    pub(super) data: Option<Bytes>,
}

/// A record's head. The order and types of the fields are the format.
#[derive(Default, Serialize, Deserialize)]
struct HeadRecord<'a> {
    source_version: u64,
    checked: u64,
    soft_purged: Option<u64>,
    status: u16,
    freshness: [u64; 8],
    transcode_from: Option<u8>,
    #[serde(borrow)]
    fields: Vec<(&'a [u8], &'a [u8])>,
    varies_by: Vec<(&'a [u8], Option<&'a [u8]>)>,
    language: Option<&'a [u8]>,
    tags: Vec<u64>,
    length: u64,
    whole: Option<(u8, u64, bool, bool)>,
    extents: Vec<Extent>,
}

impl Object {
    /// The head of a record for this object.
    pub(super) fn encode_head(&self, head: &Head) -> Vec<u8> {
        let code = |coding| CODINGS.iter().take_while(|&&other| other != coding).count() as u8;
        let headers = head.headers.unpack();
        let varies_by = head.variant().fields();
        let language = head.variant().language();
        let head_record = HeadRecord {
            source_version: head.source_version,
            // Read `checked` first, so that a soft purge between the two reads is not missed.
            checked: head.purge_state.checked(),
            soft_purged: head.purge_state.soft_purged().map(|time| time.0),
            status: head.status.as_u16(),
            freshness: head.freshness.to_numbers(),
            transcode_from: head.transcode_from.map(code),
            fields: headers.iter().map(|(name, value)| (name.as_bytes(), value)).collect(),
            varies_by: varies_by.map(|(name, value)| (name.as_ref(), value)).collect(),
            language,
            tags: head.tags().hashes().to_vec(),
            length: self.length,
            whole: self.whole.map(|w| (code(w.coding), w.bytes, w.is_transcoded, w.incompressible)),
            extents: self.extents.clone(),
        };
        postcard::to_extend(&head_record, Vec::with_capacity(512)).expect("a vector has room")
    }

    /// Whether the body is one chunk at most, and so shares a record with its first head.
    pub(super) fn is_small(&self) -> bool {
        self.whole.is_some_and(|whole| whole.bytes <= CHUNK_BYTES as u64)
    }

    /// The oldest segment that it needs, with its head at `head`. It can do without any piece.
    pub(crate) fn oldest_segment(&self, head: RecordLocation) -> u64 {
        if self.whole.is_none() {
            return head.segment;
        }
        self.extents.iter().map(|extent| extent.location.segment).fold(head.segment, u64::min)
    }

    /// Records the location of a new chunk.
    pub(super) fn add(&mut self, chunk: u32, location: RecordLocation) {
        let at = self.extents.partition_point(|extent| extent.first < chunk);
        if let Some(before) = self.extents[..at].last_mut()
            && before.first + before.count == chunk
            && before.location.segment == location.segment
            && before.location.end() == u64::from(location.offset)
        {
            before.count += 1;
            before.location.bytes += location.bytes;
        } else {
            self.extents.insert(at, Extent { first: chunk, count: 1, location });
        }
    }

    /// The extents that hold any of `chunks`.
    pub(super) fn covering(&self, chunks: &std::ops::Range<u32>) -> &[Extent] {
        let start = self.extents.partition_point(|extent| extent.chunks().end <= chunks.start);
        let end = self.extents.partition_point(|extent| extent.first < chunks.end);
        self.extents.get(start..end).unwrap_or_default()
    }
}

impl Extent {
    pub(super) fn chunks(&self) -> std::ops::Range<u32> {
        self.first..self.first.saturating_add(self.count)
    }

    /// Whether it has chunks, and is long enough to hold them.
    fn is_valid(&self, key: &[u8]) -> bool {
        let before_last = self.count.checked_sub(1).map(u64::from);
        before_last
            .is_some_and(|count| count.saturating_mul(stride(key)) < self.location.bytes.into())
            && self.first.checked_add(self.count).is_some()
            && self.location.end() <= u32::MAX.into()
    }

    /// The location of one of its chunks. All records but the last have the same size.
    pub(super) fn location_of(&self, chunk: u32, key: &Key) -> RecordLocation {
        let stride = stride(key.as_bytes()) as u32;
        let skipped = (chunk - self.first).saturating_mul(stride);
        let is_last = chunk + 1 == self.chunks().end;
        RecordLocation {
            segment: self.location.segment,
            offset: self.location.offset.saturating_add(skipped),
            bytes: if is_last { self.location.bytes.saturating_sub(skipped) } else { stride },
        }
    }
}

impl StoredHead {
    /// Reads the head of `record`, which lies in `bytes`. The result's body points into them.
    pub(super) fn read(
        bytes: &Bytes,
        record: &Record<'_>,
        location: RecordLocation,
    ) -> Option<StoredHead> {
        let stored: HeadRecord<'_> = postcard::from_bytes(record.head).ok()?;
        let is_in_order = stored.extents.is_sorted_by(|a, b| a.chunks().end <= b.first);
        if !is_in_order || !stored.extents.iter().all(|extent| extent.is_valid(record.key)) {
            return None;
        }
        let coding = |code: u8| CODINGS.get(usize::from(code)).copied();
        let name = |name| HeaderName::from_lowercase(name).ok();
        let mut headers = Headers::new();
        for (field, value) in stored.fields {
            headers.append(Name::parse(field)?, value);
        }
        let varies_by = stored.varies_by.into_iter().map(|(n, value)| Some((name(n)?, value)));
        let new_head = crate::NewHead {
            status: StatusCode::from_u16(stored.status).ok()?,
            headers,
            freshness: Freshness::from_numbers(stored.freshness)?,
            variant: Variant::from_parts(varies_by.collect::<Option<Vec<_>>>()?, stored.language),
            tags: Tags::from_hashes(stored.tags),
            transcode_from: match stored.transcode_from {
                Some(code) => Some(coding(code)?),
                None => None,
            },
            source_version: stored.source_version,
            purge_sequence: crate::Sequence::default(),
        };
        let whole = match stored.whole {
            Some((code, bytes, is_transcoded, incompressible)) => {
                Some(WholeBody { coding: coding(code)?, bytes, is_transcoded, incompressible })
            }
            None => None,
        };
        let mut object =
            Object { id: record.object, length: stored.length, whole, extents: stored.extents };
        let mut data = None;
        if whole.is_some() && object.extents.is_empty() {
            object.add(0, location);
            data = Some(bytes.slice_ref(record.data));
        }
        let purge_state = PurgeState::resumed(stored.checked, stored.soft_purged.map(Time));
        Some(StoredHead {
            head: Head::with_purge_state(new_head, purge_state),
            object,
            location,
            data,
        })
    }
}

/// A head in the disk's format, for a body of `length` that is kept elsewhere.
pub(crate) fn encode_lone_head(head: &Head, length: u64) -> Vec<u8> {
    Object { id: 0, length, whole: None, extents: Vec::new() }.encode_head(head)
}

/// The head and the length that [`encode_lone_head`] was given.
pub(crate) fn decode_lone_head(head: &[u8]) -> Option<(Head, u64)> {
    let record = Record { object: 0, chunk: 0, key: b"", head, data: b"" };
    let location = RecordLocation { segment: 0, offset: 0, bytes: 0 };
    let stored = StoredHead::read(&Bytes::new(), &record, location)?;
    Some((stored.head, stored.object.length))
}

/// The length of the record of a full chunk.
fn stride(key: &[u8]) -> u64 {
    (HEADER_BYTES + key.len() + CHUNK_BYTES) as u64
}

/// The chunks of a body of `bytes`. Even an empty one has a chunk.
pub(super) fn chunks_of(bytes: u64) -> u32 {
    bytes.div_ceil(CHUNK_BYTES as u64).clamp(1, u32::MAX.into()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each extent is its first chunk, its count, its offset and its bytes.
    fn opens(extents: &[[u32; 4]]) -> bool {
        let extent = |&[first, count, offset, bytes]: &[u32; 4]| Extent {
            first,
            count,
            location: RecordLocation { segment: 1, offset, bytes },
        };
        let extents = extents.iter().map(extent).collect();
        let head_record = HeadRecord { status: 200, extents, ..HeadRecord::default() };
        let head = Bytes::from(postcard::to_allocvec(&head_record).unwrap());
        let record = Record { object: 1, chunk: 0, key: b"/", head: &head, data: b"" };
        StoredHead::read(&head, &record, RecordLocation { segment: 1, offset: 8, bytes: 99 })
            .is_some()
    }

    #[test]
    fn header_names_keep_their_case_and_those_of_release_0_1_still_open() {
        for name in ["ETag", "etag"] {
            let fields = vec![(name.as_bytes(), &b"\"v1\""[..])];
            let head_record = HeadRecord { status: 200, fields, ..HeadRecord::default() };
            let head = Bytes::from(postcard::to_allocvec(&head_record).unwrap());
            let record = Record { object: 1, chunk: 0, key: b"/", head: &head, data: b"" };
            let location = RecordLocation { segment: 1, offset: 8, bytes: 99 };

            let stored = StoredHead::read(&head, &record, location).unwrap();

            assert_eq!(stored.head.headers.unpack().get_str("ETAG"), Some("\"v1\""));
            assert_eq!(stored.object.encode_head(&stored.head), head);
        }
    }

    #[test]
    fn a_head_whose_extents_cannot_hold_their_chunks_is_damaged() {
        let full = stride(b"/") as u32;
        assert!(opens(&[[0, 2, 8, full + 30], [2, 1, 8, 30]]));
        assert!(!opens(&[[0, 2, 8, full + 30], [1, 1, 8, 30]]));
        for extent in [[0, 0, 8, 30], [0, 2, 8, full], [u32::MAX, 1, 8, 30], [0, 1, u32::MAX, 30]] {
            assert!(!opens(&[extent]), "{extent:?}");
        }
    }
}

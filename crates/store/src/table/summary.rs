//! The end of a table file: what the table holds, and where its filter and root index are.

use crate::Result;
use crate::codec::{self, Decoder, Malformed, put_string, put_varint};
use crate::folder::File;

const MAGIC: &[u8; 8] = b"FSTLTABL";
const FOOTER_BYTES: u64 = 20;

/// Where a block is, with its checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) offset: u64,
    pub(super) size: u64,
}

impl Extent {
    fn encode(self, out: &mut Vec<u8>) {
        put_varint(out, self.offset);
        put_varint(out, self.size);
    }

    fn decode(decoder: &mut Decoder<'_>, file_bytes: u64) -> Result<Self, Malformed> {
        Self::within(decoder.varint()?, decoder.varint()?, file_bytes)
    }

    /// Refuses an extent that does not lie within the file, so that it is safe to allocate for.
    #[inline]
    pub(super) fn within(offset: u64, size: u64, file_bytes: u64) -> Result<Self, Malformed> {
        let fits = offset.checked_add(size).is_some_and(|end| end <= file_bytes);
        if fits { Ok(Self { offset, size }) } else { Err(Malformed) }
    }

    pub(super) fn read(self, file: &File) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        file.read_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct TableSummary {
    pub(super) id: u64,
    pub(crate) entries: u64,
    pub(crate) tombstones: u64,
    /// The index blocks and the root together.
    pub(crate) index_bytes: u64,
    /// Empty if the table has no filter.
    pub(super) filter: Extent,
    pub(super) root: Extent,
    pub(crate) first_key: Vec<u8>,
    pub(crate) last_key: Vec<u8>,
}

impl TableSummary {
    /// Appends the summary and the footer.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        for number in [self.id, self.entries, self.tombstones, self.index_bytes] {
            put_varint(out, number);
        }
        self.filter.encode(out);
        self.root.encode(out);
        put_string(out, &self.first_key);
        put_string(out, &self.last_key);
        codec::append_checksum(out, start);

        let footer = out.len();
        out.extend_from_slice(MAGIC);
        out.extend_from_slice(&codec::VERSION.to_le_bytes());
        out.extend_from_slice(&((footer - start) as u32).to_le_bytes());
        codec::append_checksum(out, footer);
    }

    pub(super) fn read(file: &File, id: u64) -> Result<Self> {
        let offset = file.size().saturating_sub(FOOTER_BYTES);
        let bad_footer = || file.damaged(offset, "the table's footer is wrong");
        let footer = Extent { offset, size: FOOTER_BYTES }.read(file)?;
        let (version, size) = decode_footer(&footer).map_err(|_| bad_footer())?;
        codec::check_version(file.path(), version)?;

        let offset = offset.checked_sub(size).ok_or_else(bad_footer)?;
        match Self::decode(&Extent { offset, size }.read(file)?, file.size()) {
            Ok(summary) if summary.id == id => Ok(summary),
            Ok(_) => Err(file.damaged(offset, "this table belongs under another name")),
            Err(Malformed) => Err(file.damaged(offset, "the table's summary is wrong")),
        }
    }

    fn decode(bytes: &[u8], file_bytes: u64) -> Result<Self, Malformed> {
        let decoder = &mut Decoder(codec::verify_checksum(bytes)?);
        // No count can pass the file's size, which keeps sums of them from overflowing.
        let count = |decoder: &mut Decoder<'_>| Ok(decoder.varint()?.min(file_bytes));
        Ok(Self {
            id: decoder.varint()?,
            entries: count(decoder)?,
            tombstones: count(decoder)?,
            index_bytes: count(decoder)?,
            filter: Extent::decode(decoder, file_bytes)?,
            root: Extent::decode(decoder, file_bytes)?,
            first_key: decoder.string()?.to_vec(),
            last_key: decoder.string()?.to_vec(),
        })
    }
}

/// The format version and the summary's size.
fn decode_footer(bytes: &[u8]) -> Result<(u32, u64), Malformed> {
    let mut decoder = Decoder(codec::verify_checksum(bytes)?.strip_prefix(MAGIC).ok_or(Malformed)?);
    Ok((decoder.u32()?, decoder.u32()?.into()))
}

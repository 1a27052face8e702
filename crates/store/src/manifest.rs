//! The one file that says which tables and logs make up the store.
//!
//! It is small, so each change writes it whole and renames it into place.

use crate::codec::{self, Decoder, Malformed, put_string, put_varint};
use crate::folder::{FileName, Folder};
use crate::run::Run;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"FSTLMANI";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// The oldest log that is not in a table yet. Zero in a store that has never had a log.
    pub(crate) first_log: u64,
    /// Newest first.
    pub(crate) runs: Vec<RunRecord>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RunRecord {
    pub(crate) floor: Vec<u8>,
    /// Each table's id and size, in key order.
    pub(crate) tables: Vec<(u64, u64)>,
}

impl Manifest {
    pub(crate) fn new(first_log: u64, runs: &[Run]) -> Self {
        let record = |run: &Run| RunRecord {
            floor: run.floor.to_vec(),
            tables: run.tables.iter().map(|table| (table.id(), table.size())).collect(),
        };
        Self { first_log, runs: runs.iter().map(record).collect() }
    }

    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        let file = folder.file(FileName::Manifest)?;
        let bytes = file.read_all()?;
        if !bytes.starts_with(MAGIC) {
            return Err(file.damaged(0, "this is not a store's manifest"));
        }
        let body =
            codec::verify_checksum(&bytes).map_err(|_| file.damaged(0, "the checksum is wrong"))?;
        let malformed = |_| -> Error { file.damaged(0, "the manifest does not parse") };
        let mut decoder = Decoder(body);
        decoder.take(MAGIC.len()).map_err(malformed)?;
        codec::check_version(file.path(), decoder.u32().map_err(malformed)?)?;
        Self::decode(decoder).map_err(malformed)
    }

    /// Writes the temporary manifest, and syncs the folder so that the files it lists are durable.
    /// A failure here leaves the old manifest in force.
    pub(crate) fn stage(&self, folder: &Folder) -> Result<()> {
        let draft = folder.create(FileName::TempManifest)?;
        draft.append(&self.encode())?;
        draft.sync()?;
        folder.sync()
    }

    /// Renames the temporary manifest into place. After a failure here, a crash may leave either
    /// manifest.
    pub(crate) fn publish(folder: &Folder) -> Result<()> {
        folder.replace_manifest()?;
        folder.sync()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = [&MAGIC[..], &codec::VERSION.to_le_bytes()].concat();
        put_varint(&mut out, self.first_log);
        for run in &self.runs {
            put_string(&mut out, &run.floor);
            put_varint(&mut out, run.tables.len() as u64);
            for &(id, size) in &run.tables {
                put_varint(&mut out, id);
                put_varint(&mut out, size);
            }
        }
        codec::append_checksum(&mut out, 0);
        out
    }

    fn decode(mut decoder: Decoder<'_>) -> Result<Self, Malformed> {
        let mut manifest = Self { first_log: decoder.varint()?, runs: Vec::new() };
        while !decoder.0.is_empty() {
            let floor = decoder.string()?.to_vec();
            let tables = (0..decoder.varint()?)
                .map(|_| Ok((decoder.varint()?, decoder.varint()?)))
                .collect::<Result<Vec<_>, _>>()?;
            if tables.is_empty() {
                return Err(Malformed);
            }
            manifest.runs.push(RunRecord { floor, tables });
        }
        Ok(manifest)
    }
}

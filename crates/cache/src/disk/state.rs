//! The small file that makes a folder a tier, and bears witness to what its index must hold.
//!
//! After a crash, the store cannot tell a damaged end of its log from one that was never written,
//! and drops it. A purge may have been there. So each purge and removal is counted here too, after
//! the index has it, and an index that knows of fewer is not used.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Fault;
use super::folder::sync_dir;
use super::record::checksum;

const NAME: &str = "state";
const MAGIC: u32 = u32::from_le_bytes(*b"FSCA");
const VERSION: u32 = 1;

/// Each is a number, four zeros and a checksum.
const SLOT_BYTES: usize = 16;
const SLOTS: usize = 5;

/// What keys are hashed with, so that clients cannot make them collide.
pub(super) type Secret = [u64; 2];

/// A count that only rises, by its slot.
#[derive(Clone, Copy, Debug)]
pub(super) enum Witness {
    Purges = 3,
    Removals = 4,
}

#[derive(Debug)]
pub(super) struct State {
    file: File,
    slots: [u64; SLOTS],
}

impl State {
    pub(super) fn create(dir: &Path, secret: Secret) -> io::Result<State> {
        let slots = [u64::from(MAGIC) | u64::from(VERSION) << 32, secret[0], secret[1], 0, 0];
        let file = File::create_new(dir.join(NAME))?;
        file.write_all_at(slots.map(seal).as_flattened(), 0)?;
        file.sync_all()?;
        sync_dir(dir)?;
        Ok(State { file, slots })
    }

    pub(super) fn open(dir: &Path) -> Result<State, Fault> {
        let file = File::options().read(true).write(true).open(dir.join(NAME))?;
        let mut bytes = [[0; SLOT_BYTES]; SLOTS];
        file.read_exact_at(bytes.as_flattened_mut(), 0).map_err(|_| Fault::State)?;
        let slots =
            bytes.map(|[a, b, c, d, e, f, g, h, ..]| u64::from_le_bytes([a, b, c, d, e, f, g, h]));
        match (slots[0] as u32, (slots[0] >> 32) as u32) {
            (MAGIC, version) if version > VERSION && seal(slots[0]) == bytes[0] => {
                Err(Fault::TooNew(version))
            }
            (MAGIC, VERSION) if slots.map(seal) == bytes => Ok(State { file, slots }),
            _ => Err(Fault::State),
        }
    }

    /// From when this returns, no start will use the tier in `dir`.
    pub(super) fn revoke(dir: &Path) -> io::Result<()> {
        match fs::remove_file(dir.join(NAME)).and_then(|()| sync_dir(dir)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn is_in(dir: &Path) -> bool {
        fs::exists(dir.join(NAME)).unwrap_or(true)
    }

    pub(super) fn secret(&self) -> Secret {
        [self.slots[1], self.slots[2]]
    }

    /// The count as it stood when the file was opened.
    pub(super) fn witnessed(&self, witness: Witness) -> u64 {
        self.slots[witness as usize]
    }

    pub(super) fn witness(&self, witness: Witness, count: u64) -> io::Result<()> {
        self.file.write_all_at(&seal(count), (witness as usize * SLOT_BYTES) as u64)
    }
}

fn seal(number: u64) -> [u8; SLOT_BYTES] {
    let mut slot = u128::from(number).to_le_bytes();
    let checksum = checksum(&slot[..12]);
    slot[12..].copy_from_slice(&checksum.to_le_bytes());
    slot
}

//! The small file that makes a folder a tier, and bears witness to what its index must hold.
//!
//! After a crash, the store cannot tell a damaged end of its log from one that was never written,
//! and drops it. A purge may have been there. So each purge and removal is counted here too, after
//! the index has it, and an index that knows of fewer is not used.
//!
//! A write's purge is not synced, so a power cut can take it from both. Before the first one, the
//! file notes the system's boot. If the next start finds another there, nothing stays fresh.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use twox_hash::XxHash64;

use super::Fault;
use super::fsync::sync_dir;
use super::record::checksum;

const NAME: &str = "state";
const MAGIC: u32 = u32::from_le_bytes(*b"FSCA");
/// Format 1 notes no boot, and names hosts in its purges in another way, which is still looked up.
const VERSION: u32 = 2;
/// What the file is renamed to when its tier has missed a purge.
const MISSED_PURGES: &str = "state.missed-purges";

const FORMAT: u64 = MAGIC as u64 | (VERSION as u64) << 32;

/// Each is a number, four zeros and a checksum.
const SLOT_BYTES: usize = 16;
const SLOTS: usize = 5;
/// Where one more slot lies while there may be purges that are not synced.
const BOOT_OFFSET: u64 = (SLOTS * SLOT_BYTES) as u64;

/// Differs after each start of the system. Where that cannot be told, it differs for each process.
static BOOT: LazyLock<u64> = LazyLock::new(|| match boot_id() {
    // Stored states hash the id with the line feed that ends it in `/proc`.
    Some(id) => XxHash64::oneshot(0, format!("{id}\n").as_bytes()),
    None => getrandom::u64().unwrap_or_default(),
});

#[cfg(target_os = "linux")]
fn boot_id() -> Option<String> {
    procfs::sys::kernel::random::boot_id().ok()
}

#[cfg(not(target_os = "linux"))]
fn boot_id() -> Option<String> {
    None
}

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
    has_noted_boot: AtomicBool,
}

impl State {
    pub(super) fn create(dir: &Path, secret: Secret) -> io::Result<State> {
        let slots = [FORMAT, secret[0], secret[1], 0, 0];
        let file = File::create_new(dir.join(NAME))?;
        file.write_all_at(slots.map(seal).as_flattened(), 0)?;
        file.sync_all()?;
        sync_dir(dir)?;
        Ok(State { file, slots, has_noted_boot: false.into() })
    }

    pub(super) fn open(dir: &Path) -> Result<State, Fault> {
        let file = File::options().read(true).write(true).open(dir.join(NAME))?;
        let (bytes, slots) = read_slots(&file).map_err(|_| Fault::State)?;
        match (slots[0] as u32, (slots[0] >> 32) as u32) {
            (MAGIC, version) if version > VERSION && seal(slots[0]) == bytes[0] => {
                Err(Fault::TooNew(version))
            }
            (MAGIC, VERSION) if slots.map(seal) == bytes => {
                Ok(State { file, slots, has_noted_boot: false.into() })
            }
            (MAGIC, 1) if slots.map(seal) == bytes => {
                // A reader of format 1 would overlook purges that are recorded from now on.
                file.write_all_at(&seal(FORMAT), 0)?;
                file.sync_data()?;
                Ok(State { file, slots, has_noted_boot: false.into() })
            }
            _ => Err(Fault::State),
        }
    }

    /// The secret in the state of a tier that another process may be using. It is not verified.
    pub(super) fn peek_secret(dir: &Path) -> Option<Secret> {
        let (_, slots) = read_slots(&File::open(dir.join(NAME)).ok()?).ok()?;
        Some([slots[1], slots[2]])
    }

    /// From when this returns, no start will use the tier in `dir`.
    pub(super) fn revoke(dir: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(dir.join(NAME)).and_then(|()| sync_dir(dir)))
    }

    /// The same, and the next start can say why.
    pub(super) fn mark_missed_purges(dir: &Path) -> io::Result<()> {
        let renamed = fs::rename(dir.join(NAME), dir.join(MISSED_PURGES));
        unless_missing(renamed.and_then(|()| sync_dir(dir)))
    }

    pub(super) fn has_missed_purges(dir: &Path) -> bool {
        dir.join(MISSED_PURGES).exists()
    }

    pub(super) fn is_in(dir: &Path) -> bool {
        fs::exists(dir.join(NAME)).unwrap_or(true)
    }

    /// Notes, once in a run, that a power cut could lose a purge.
    pub(super) fn note_unsynced_purges(&self) -> io::Result<()> {
        if !self.has_noted_boot.swap(true, SeqCst) {
            self.file.write_all_at(&seal(*BOOT), BOOT_OFFSET)?;
            self.file.sync_data()?;
        }
        Ok(())
    }

    /// Every purge has been synced, and no more will come.
    pub(super) fn note_clean_stop(&self) -> io::Result<()> {
        self.file.set_len(BOOT_OFFSET)
    }

    /// Whether the system went down while there may have been purges that were not synced.
    pub(super) fn may_have_lost_purges(&self) -> bool {
        let mut slot = [0; SLOT_BYTES];
        match self.file.read_at(&mut slot, BOOT_OFFSET) {
            Ok(0) => false,
            _ => slot != seal(*BOOT),
        }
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

/// The slots as they are stored, and their numbers.
fn read_slots(file: &File) -> io::Result<([[u8; SLOT_BYTES]; SLOTS], [u64; SLOTS])> {
    let mut bytes = [[0; SLOT_BYTES]; SLOTS];
    file.read_exact_at(bytes.as_flattened_mut(), 0)?;
    Ok((bytes, bytes.map(|slot| u128::from_le_bytes(slot) as u64)))
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn seal(number: u64) -> [u8; SLOT_BYTES] {
    let mut slot = u128::from(number).to_le_bytes();
    let checksum = checksum(&slot[..12]);
    slot[12..].copy_from_slice(&checksum.to_le_bytes());
    slot
}

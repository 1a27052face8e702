//! An in-memory disk that fails in the ways a real one may.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskFile};

const SECTOR_BYTES: usize = 512;

/// A disk that fails when told to, and loses what was not synced. Clones share one disk.
///
/// As on Linux, a failed sync forgets the bytes that it should have written: they can still be
/// read, but no later sync saves them.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<DiskState>>);

#[derive(Default)]
struct DiskState {
    names: BTreeMap<PathBuf, Inode>,
    durable_names: BTreeMap<PathBuf, Inode>,
    /// Changes to names since the last sync. A power cut keeps any subset of them.
    unsynced: Vec<DirChange>,
    /// The holders of each folder's lock, and whether they share it.
    locks: BTreeMap<PathBuf, (Arc<()>, bool)>,
    calls: u64,
    failing: Range<u64>,
    capacity: Option<u64>,
    peak_bytes: u64,
    cold: bool,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    /// Where the bytes start that the next sync will write.
    dirty_from: usize,
}

#[derive(Clone)]
struct DirChange {
    remove: Option<PathBuf>,
    add: Option<(PathBuf, Inode)>,
}

impl SimulatedDisk {
    /// An empty disk that works.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many calls the disk has had.
    pub fn calls(&self) -> u64 {
        self.0.lock().calls
    }

    /// Fails the calls with these numbers, counted from zero. An empty range fixes the disk.
    pub fn fail_calls(&self, calls: Range<u64>) {
        self.0.lock().failing = calls;
    }

    /// Limits the bytes that all files hold together.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Whether every read has to wait, as with an empty page cache.
    pub fn set_cold(&self, cold: bool) {
        self.0.lock().cold = cold;
    }

    /// The bytes that all files hold together.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// The most that [`used_bytes`](Self::used_bytes) has been after a write.
    pub fn peak_bytes(&self) -> u64 {
        self.0.lock().peak_bytes
    }

    /// A working disk with what a power cut at this moment might leave. Unsynced bytes are kept,
    /// dropped, cut short, garbled at the end, or left with holes of zeros, as `seed` decides.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let state = self.0.lock();
        let mut names = state.durable_names.clone();
        for change in state.unsynced.iter().filter(|_| rng.bool()) {
            change.clone().apply(&mut names);
        }
        for inode in names.values_mut() {
            let bytes = inode.lock().after_power_cut(&mut rng);
            let contents = Contents { durable: bytes.clone(), dirty_from: bytes.len(), bytes };
            *inode = Arc::new(Mutex::new(contents));
        }
        let state = DiskState { durable_names: names.clone(), names, ..DiskState::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Counts a call, and says whether it is to fail.
    fn enter(&self) -> (MutexGuard<'_, DiskState>, io::Result<()>) {
        let mut state = self.0.lock();
        let fails = state.failing.contains(&state.calls);
        state.calls += 1;
        (state, if fails { Err(io::Error::other("simulated failure")) } else { Ok(()) })
    }

    /// Counts a call that has no effect if it fails.
    fn call(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let (state, outcome) = self.enter();
        outcome.map(|()| state)
    }

    fn file(&self, inode: Inode) -> Box<dyn DiskFile> {
        Box::new(SimulatedFile { disk: self.clone(), inode })
    }
}

impl Disk for SimulatedDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        self.call().map(drop)
    }

    fn lock(&self, dir: &Path, shared: bool) -> io::Result<Box<dyn Debug + Send + Sync>> {
        let mut state = self.call()?;
        let (holders, held_shared) = state.locks.entry(dir.to_owned()).or_default();
        if Arc::strong_count(holders) > 1 && !(shared && *held_shared) {
            return Err(ErrorKind::WouldBlock.into());
        }
        *held_shared = shared;
        Ok(Box::new(Arc::clone(holders)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.call()?;
        let paths = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(paths.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let inode = Inode::default();
        self.call()?
            .change_dir(DirChange { remove: None, add: Some((path.to_owned(), inode.clone())) });
        Ok(self.file(inode))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.file(self.call()?.inode(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let add = Some((to.to_owned(), state.inode(from)?));
        state.change_dir(DirChange { remove: Some(from.to_owned()), add });
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        state.inode(path)?;
        state.change_dir(DirChange { remove: Some(path.to_owned()), add: None });
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.call()?;
        for change in state.unsynced.extract_if(.., |change| change.is_in(dir)) {
            change.apply(&mut state.durable_names);
        }
        Ok(())
    }
}

impl Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

impl DiskState {
    fn inode(&self, path: &Path) -> io::Result<Inode> {
        self.names.get(path).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn change_dir(&mut self, change: DirChange) {
        self.unsynced.push(change.clone());
        change.apply(&mut self.names);
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| inode.lock().bytes.len() as u64).sum()
    }
}

impl DirChange {
    fn is_in(&self, dir: &Path) -> bool {
        let added = self.add.as_ref().map(|(path, _)| path);
        self.remove.as_ref().or(added).is_some_and(|path| path.parent() == Some(dir))
    }

    fn apply(self, names: &mut BTreeMap<PathBuf, Inode>) {
        if let Some(path) = &self.remove {
            names.remove(path);
        }
        names.extend(self.add);
    }
}

impl Contents {
    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let safe = self.durable.len();
        let mut bytes = [&self.durable, &self.bytes[safe..]].concat();
        let cut = rng.usize(safe..=bytes.len());
        match rng.u8(..5) {
            0 => {}
            1 => bytes.truncate(safe),
            2 => bytes.truncate(cut),
            3 => rng.fill(&mut bytes[cut..]),
            _ => {
                for start in (0..bytes.len()).step_by(SECTOR_BYTES).filter(|_| rng.bool()) {
                    let end = (start + SECTOR_BYTES).min(bytes.len());
                    bytes[start.max(safe)..end.max(safe)].fill(0);
                }
            }
        }
        bytes
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: Inode,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        let _state = self.disk.call()?;
        Ok(self.inode.lock().bytes.len() as u64)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let (mut state, mut outcome) = self.disk.enter();
        let mut count = bytes.len();
        if outcome.is_err() {
            count = Rng::with_seed(state.calls).usize(..=count);
        }
        let used = state.used_bytes();
        let free_bytes = state.capacity.unwrap_or(u64::MAX).saturating_sub(used);
        if count as u64 > free_bytes {
            count = free_bytes as usize;
            outcome = Err(ErrorKind::StorageFull.into());
        }
        self.inode.lock().bytes.extend_from_slice(&bytes[..count]);
        state.peak_bytes = state.peak_bytes.max(used + count as u64);
        outcome
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let _state = self.disk.call()?;
        let contents = self.inode.lock();
        let rest = contents.bytes.get(offset as usize..).unwrap_or_default();
        buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        let cold = self.disk.0.lock().cold;
        !cold && self.read_at(buffer, offset).is_ok()
    }

    fn sync(&self) -> io::Result<()> {
        let (_state, outcome) = self.disk.enter();
        let Contents { bytes, durable, dirty_from } = &mut *self.inode.lock();
        if outcome.is_ok() {
            durable.resize(*dirty_from, 0);
            durable.extend_from_slice(&bytes[*dirty_from..]);
        }
        *dirty_from = bytes.len();
        outcome
    }
}

impl Debug for SimulatedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimulatedFile")
    }
}

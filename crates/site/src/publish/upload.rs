//! Stores the files that a store does not have, with their compressed copies.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::WriteMultipart;
use tokio::sync::Semaphore;

use super::{Event, PARALLEL, PublishError, Report};
use crate::deployment::index::{PARTS, flag_of};
use crate::deployment::object::{COPIES, Effort, OBJECTS, compress};
use crate::storage::blocking;
use crate::{Hash, Object, PART_BYTES, SiteStore, StorageError, TEXT_BYTES_MAX};

/// Larger files are sent in parts.
const WHOLE_BYTES_MAX: u64 = TEXT_BYTES_MAX;
const SENT_PART_BYTES: u64 = 8 << 20;
/// S3 allows no more.
const PARTS_MAX: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// How much of the files is in memory at once.
const BUFFERED_KIBIBYTES_MAX: u32 = 128 << 10;

/// One content that the live deployment is not known to have.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) object: Object,
    pub(super) path: PathBuf,
    pub(super) is_text: bool,
}

/// What has been sent.
#[derive(Debug, Default)]
pub(super) struct UploadCounters {
    pub(super) files: AtomicU64,
    pub(super) objects: AtomicU64,
    pub(super) bytes: AtomicU64,
}

/// How to learn whether the store has an object.
#[derive(Debug)]
pub(super) enum ExistingObjects {
    /// With a `HEAD` for each.
    Unlisted,
    /// From these keys and lengths.
    Listed(HashMap<String, u64>),
}

struct Uploader<'a> {
    site: &'a SiteStore,
    existing: ExistingObjects,
    counters: &'a UploadCounters,
    report: &'a Report,
    memory: Semaphore,
    cores: Semaphore,
}

impl UploadCounters {
    pub(super) async fn put(
        &self,
        site: &SiteStore,
        key: &str,
        bytes: impl Into<Bytes>,
    ) -> Result<(), StorageError> {
        let bytes = bytes.into();
        self.count(bytes.len() as u64);
        site.put(key, bytes).await
    }

    fn count(&self, bytes: u64) {
        self.objects.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

impl ExistingObjects {
    /// A listing brings a thousand names a request, so it pays once a hundredth of a site is new.
    pub(super) async fn of(
        site: &SiteStore,
        jobs: usize,
        files_stored: u64,
    ) -> Result<ExistingObjects, StorageError> {
        if jobs as u64 <= 8 + files_stored / 100 {
            return Ok(ExistingObjects::Unlisted);
        }
        let listed = site.list(OBJECTS).await?.into_iter();
        Ok(ExistingObjects::Listed(listed.map(|object| (object.key, object.length)).collect()))
    }
}

/// Returns the flags of what each content has beside it.
pub(super) async fn upload(
    site: &SiteStore,
    jobs: Vec<Job>,
    existing: ExistingObjects,
    counters: &UploadCounters,
    report: &Report,
) -> Result<HashMap<Hash, u8>, PublishError> {
    let memory = Semaphore::new(BUFFERED_KIBIBYTES_MAX as usize);
    let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
    let uploader = &Uploader { site, existing, counters, report, memory, cores };
    let store = async |job: Job| Ok((job.object.hash, uploader.store(job).await?));
    stream::iter(jobs).map(store).buffer_unordered(PARALLEL).try_collect().await
}

impl Uploader<'_> {
    async fn store(&self, job: Job) -> Result<u8, PublishError> {
        let object = job.object;
        let mut flags = 0;
        let mut wanted = Vec::new();
        let is_stored =
            self.length(&object.hash.key(Coding::Identity)).await? == Some(object.length);
        let compressed_copies: &[_] = if job.is_text { &COPIES } else { &[] };
        for &(coding, suffix) in compressed_copies {
            match self.length(&object.hash.key(coding)).await? {
                Some(1..) => flags |= flag_of(coding),
                _ => wanted.push((coding, suffix)),
            }
        }
        if object.length > PART_BYTES {
            self.store_part_hashes(&job).await?;
            flags |= PARTS;
        }
        self.counters.files.fetch_add(u64::from(!is_stored), Relaxed);
        let held = object.length.min(SENT_PART_BYTES * PARTS_AT_ONCE as u64) >> 10;
        let _held = self.memory.acquire_many(held as u32).await;
        if !is_stored && object.length > WHOLE_BYTES_MAX {
            return self.store_in_parts(&job).await.map(|()| flags);
        }
        if !is_stored || !wanted.is_empty() {
            let core = self.cores.acquire().await;
            let mut copies = blocking(move || prepare(&job, &wanted, Effort::Best)).await?;
            drop(core);
            copies.retain(|&(coding, _)| coding != Coding::Identity || !is_stored);
            for (coding, bytes) in copies {
                self.counters.put(self.site, &object.hash.key(coding), bytes).await?;
                flags |= flag_of(coding);
            }
        }
        (self.report)(Event::Advanced(object.length));
        Ok(flags)
    }

    async fn store_part_hashes(&self, job: &Job) -> Result<(), PublishError> {
        let object = job.object;
        let path = job.path.clone();
        let key = job.object.parts_key();
        if self.length(&key).await? == Some(object.parts_bytes()) {
            return Ok(());
        }
        let core = self.cores.acquire().await;
        let list = blocking(move || object.hash_parts(fs::File::open(path)?)).await;
        drop(core);
        let list = list.map_err(|error| PublishError::File(job.path.clone(), error))?;
        let list = list.ok_or_else(|| PublishError::Changed(job.path.clone()))?;
        Ok(self.counters.put(self.site, &key, list).await?)
    }

    async fn length(&self, key: &str) -> Result<Option<u64>, StorageError> {
        match &self.existing {
            ExistingObjects::Listed(lengths) => Ok(lengths.get(key).copied()),
            ExistingObjects::Unlisted => Ok(self.site.head(key).await?.map(|found| found.length)),
        }
    }

    async fn store_in_parts(&self, job: &Job) -> Result<(), PublishError> {
        let part_bytes = SENT_PART_BYTES.max(job.object.length.div_ceil(PARTS_MAX));
        let key = job.object.hash.key(Coding::Identity);
        let mut writer = self.site.put_in_parts(&key, part_bytes as usize).await?;
        if let Err(error) = self.send_parts(job, &mut writer, part_bytes).await {
            // The first error is the one to report.
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.finish().await.map_err(|error| self.site.failure(&error))?;
        self.counters.count(job.object.length);
        Ok(())
    }

    async fn send_parts(
        &self,
        job: &Job,
        writer: &mut WriteMultipart,
        part_bytes: u64,
    ) -> Result<(), PublishError> {
        let unreadable = |error| PublishError::File(job.path.clone(), error);
        let mut reading = (fs::File::open(&job.path).map_err(unreadable)?, blake3::Hasher::new());
        while reading.1.count() < job.object.length {
            writer.wait_for_capacity(PARTS_AT_ONCE).await.map_err(|e| self.site.failure(&e))?;
            let read = blocking(move || {
                let mut part = Vec::with_capacity(part_bytes as usize);
                (&reading.0).take(part_bytes).read_to_end(&mut part)?;
                reading.1.update(&part);
                Ok((reading, part))
            });
            let part;
            (reading, part) = read.await.map_err(unreadable)?;
            if part.is_empty() {
                break;
            }
            (self.report)(Event::Advanced(part.len() as u64));
            writer.put(part.into());
        }
        let is_same = Hash::from(reading.1.finalize()) == job.object.hash;
        if is_same { Ok(()) } else { Err(PublishError::Changed(job.path.clone())) }
    }
}

/// The file's bytes, and those of its `wanted` copies that save a tenth. A copy that the build
/// left beside the file is taken if it decodes to the file.
pub(super) fn prepare(
    job: &Job,
    wanted: &[(Coding, &str)],
    effort: Effort,
) -> Result<Vec<(Coding, Bytes)>, PublishError> {
    let plain = read(&job.path, job.object.length + 1);
    let plain = plain.map_err(|error| PublishError::File(job.path.clone(), error))?;
    if Object::of(&plain) != job.object {
        return Err(PublishError::Changed(job.path.clone()));
    }
    let copy = |&(coding, suffix): &(Coding, &str)| {
        let mut path = job.path.clone().into_os_string();
        path.push(suffix);
        let beside = Some(Path::new(&path)).filter(|path| path.is_file());
        let beside = beside.and_then(|path| read(path, job.object.length).ok());
        let beside = beside.filter(|copy| job.object.decode(copy, coding).is_some());
        Some((coding, beside.or_else(|| compress(&plain, coding, effort).map(Bytes::from))?))
    };
    let saves_enough = |(_, copy): &(Coding, Bytes)| copy.len() <= plain.len() / 10 * 9;
    let mut copies: Vec<_> = wanted.iter().filter_map(copy).filter(saves_enough).collect();
    copies.push((Coding::Identity, plain));
    Ok(copies)
}

fn read(path: &Path, bytes_max: u64) -> std::io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(bytes_max as usize);
    fs::File::open(path)?.take(bytes_max).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

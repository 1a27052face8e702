//! Stores many small files in a few packs.
//!
//! A pack is named by its hash like any object. The same files give the same packs, so a deploy
//! that is run again sends only those that are missing.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, Semaphore};

use super::gc_pin::GcPin;
use super::switch::Switch;
use super::upload::{Job, prepare};
use super::{Event, PublishError};
use crate::asset::is_code;
use crate::deployment::object::{COPIES, Effort};
use crate::deployment::pack::PackLocation;
use crate::storage::blocking;
use crate::{Hash, Object};

/// A larger file is an object of its own.
const PACKED_BYTES_MAX: u64 = 128 << 10;
/// Fewer new files are stored one by one, where any later deploy can find them by their hashes.
const PACKED_FILES_MIN: usize = 64;
/// With more new files than this, compression would take most of the deploy's time.
const BEST_EFFORT_FILES_MAX: usize = 2000;
/// A pack ends once its files have this many bytes, not counting their compressed copies.
const PACK_BYTES: u64 = 8 << 20;
const PACKS_AT_ONCE: usize = 8;

type Locations = Vec<(Hash, PackLocation)>;

/// Removes the jobs that are to be packed, and returns them.
pub(super) fn take_small(jobs: &mut Vec<Job>) -> Vec<Job> {
    let is_small = |job: &Job| job.object.length <= PACKED_BYTES_MAX;
    if jobs.iter().filter(|job| is_small(job)).count() < PACKED_FILES_MIN {
        return Vec::new();
    }
    jobs.extract_if(.., |job| is_small(job)).collect()
}

/// Returns where each content lies. With `repair`, a pack that the store has is sent again.
pub(super) async fn upload(
    switch: &Switch<'_>,
    pin: &mut GcPin<'_>,
    jobs: Vec<Job>,
    repair: bool,
) -> Result<HashMap<Hash, PackLocation>, PublishError> {
    let Switch { site, report, counters, .. } = switch;
    let effort = if jobs.len() > BEST_EFFORT_FILES_MAX { Effort::Fast } else { Effort::Best };
    let pin = Mutex::new(pin);
    let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
    let store = async |jobs: Vec<Job>| {
        let plain_bytes = jobs.iter().map(|job| job.object.length).sum();
        let core = cores.acquire().await;
        let (pack, bytes, locations) = blocking(move || build(&jobs, effort)).await?;
        drop(core);
        // Only once it is pinned does finding it in the store mean that it will stay.
        pin.lock().await.add(None, [pack.hash].into_iter(), report).await?;
        let key = pack.hash.key(Coding::Identity);
        if repair || site.head(&key).await?.is_none_or(|found| found.length != pack.length) {
            counters.files.fetch_add(locations.len() as u64, Relaxed);
            counters.put(site, &key, bytes).await?;
        }
        report(Event::Advanced(plain_bytes));
        Ok::<_, PublishError>(locations)
    };
    let stored = stream::iter(group(jobs)).map(store).buffer_unordered(PACKS_AT_ONCE);
    Ok(stored.try_concat().await?.into_iter().collect())
}

/// Neighbours in the folder share a pack, since they tend to be replaced together.
fn group(mut jobs: Vec<Job>) -> Vec<Vec<Job>> {
    jobs.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    let mut groups = Vec::new();
    let mut current = Vec::new();
    let mut bytes = 0;
    for job in jobs {
        bytes += job.object.length;
        current.push(job);
        if bytes >= PACK_BYTES {
            groups.push(std::mem::take(&mut current));
            bytes = 0;
        }
    }
    if !current.is_empty() {
        groups.push(current);
    }
    groups
}

fn build(jobs: &[Job], effort: Effort) -> Result<(Object, Vec<u8>, Locations), PublishError> {
    let mut bytes = Vec::new();
    let mut layout = Vec::new();
    for job in jobs {
        // Every visitor loads the scripts and styles, and they are few.
        let is_code = is_code(job.path.as_os_str().as_encoded_bytes());
        let wanted: &[_] = if job.is_text { &COPIES } else { &[] };
        let copies = prepare(job, wanted, if is_code { Effort::Best } else { effort })?;
        let offset = bytes.len() as u32;
        let mut append = |coding| {
            let Some((_, copy)) = copies.iter().find(|copy| copy.0 == coding) else { return 0 };
            bytes.extend_from_slice(copy);
            copy.len() as u32
        };
        append(Coding::Identity);
        let brotli_length = append(Coding::Brotli);
        let gzip_length = append(Coding::Gzip);
        layout.push((job.object.hash, offset, brotli_length, gzip_length));
    }
    let pack = Object::of(&bytes);
    let locations = layout.into_iter().map(|(hash, offset, brotli_length, gzip_length)| {
        (hash, PackLocation { pack: pack.hash, offset, brotli_length, gzip_length })
    });
    Ok((pack, bytes, locations.collect()))
}

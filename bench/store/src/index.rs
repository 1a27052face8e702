//! The store as a cache's index: hashed 16-byte keys, 20-byte values, and every default.

use std::time::Instant;

use anyhow::Result;
use forestall_store::{Batch, Store};

use crate::work::kernel_figure;

const RECORD_BYTES: usize = 36;
const BATCH_RECORDS: u64 = 100;

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// Distinct keys.
    #[arg(long, default_value_t = 10_000_000)]
    keys: u64,
    /// How many times each key is written.
    #[arg(long, default_value_t = 1)]
    passes: u64,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let written_before = kernel_figure("io", "write_bytes:")?;
    let store = Store::open(&dir)?;
    let (mut batch, mut peak_disk, mut peak_filters, mut peak_runs) = (Batch::new(), 0, 0, 0);
    let start = Instant::now();
    for _ in 0..settings.passes {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in 1..=settings.keys {
            let mut record = [0; RECORD_BYTES];
            rng.fill(&mut record);
            batch.put(&record[..16], &record[16..]);
            if number % BATCH_RECORDS == 0 || number == settings.keys {
                store.write(&batch)?;
                batch.clear();
                peak_disk = store.disk_bytes().max(peak_disk);
            }
            if number % 10_000 == 0 {
                let stats = store.stats();
                peak_filters = peak_filters.max(stats.filter_bytes + stats.resident_index_bytes);
                peak_runs = peak_runs.max(stats.runs);
            }
        }
    }
    let (puts, seconds) = ((settings.keys * settings.passes) as f64, start.elapsed().as_secs_f64());
    store.flush()?;
    store.wait_for_compaction()?;
    let (stats, keys) = (store.stats(), settings.keys as f64);
    let by_kernel = kernel_figure("io", "write_bytes:")? - written_before;
    store.close()?;
    let start = Instant::now();
    let _reopened = Store::open(&dir)?;
    let reopen = start.elapsed();

    println!("{settings:?}, records of {RECORD_BYTES} bytes");
    println!("puts a second: {:.0}, stalled {} ms", puts / seconds, stats.stall_micros / 1000);
    let (own, by_kernel) = (stats.written_bytes as f64 / puts, by_kernel as f64 / puts);
    println!("bytes written a put: {own:.0}, and by the kernel's count {by_kernel:.0}");
    let (disk, peak_disk) = (stats.disk_bytes as f64 / keys, peak_disk as f64 / keys);
    println!("disk bytes a key: {disk:.1}, peak {peak_disk:.1}");
    let memory = (stats.filter_bytes + stats.resident_index_bytes) as f64 / keys;
    println!("filter and root bytes a key: {memory:.2}, peak {:.2}", peak_filters as f64 / keys);
    println!("peak resident memory: {} MiB", kernel_figure("status", "VmHWM:")? / 1024);
    println!("runs: {}, peak {peak_runs}; tables: {}", stats.runs, stats.tables);
    println!("reopening: {reopen:.0?}");
    Ok(())
}

//! The records and lookups that every contender gets. They have the shape of `db_bench`'s.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use forestall_store::{Options, Store};

pub(crate) const KEY_BYTES: usize = 16;
pub(crate) const VALUE_BYTES: usize = 100;
pub(crate) const TABLES: u64 = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// Records to load. A memtable holds an eighth of them.
    #[arg(long, default_value_t = 400_000)]
    pub(crate) records: u64,
    /// Lookups of each kind in a run.
    #[arg(long, default_value_t = 100_000)]
    pub(crate) lookups: u64,
    /// Runs. The median is reported.
    #[arg(long, default_value_t = 5)]
    pub(crate) runs: usize,
    /// Each contender's block cache.
    #[arg(long, default_value = "8MiB")]
    pub(crate) cache: ByteSize,
    /// Each contender's filter bits for a key.
    #[arg(long, default_value_t = 10)]
    pub(crate) bits: u32,
    /// Each contender's block size [default: its own default]
    #[arg(long)]
    pub(crate) block: Option<ByteSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keys {
    Present,
    Absent,
}

#[derive(Debug)]
pub(crate) struct Work {
    pub(crate) settings: Settings,
    order: Vec<u64>,
    /// Values are slices of this, so they do not compress.
    noise: Vec<u8>,
}

impl Work {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut order: Vec<u64> = (0..settings.records).collect();
        rng.shuffle(&mut order);
        let mut noise = vec![0; 1 << 20];
        rng.fill(&mut noise);
        println!("{settings:?}\n");
        Self { settings, order, noise }
    }

    pub(crate) fn memtable_records(&self) -> u64 {
        self.settings.records.div_ceil(TABLES)
    }

    /// Eight tables and no compaction. Everything else is at its default.
    pub(crate) fn options(&self) -> Options {
        let options = Options::new();
        let block = self.settings.block.map(|block| options.clone().block_bytes(block.as_u64()));
        block
            .unwrap_or(options)
            .memtable_bytes(self.memtable_records() * (KEY_BYTES + VALUE_BYTES + 40) as u64)
            .table_bytes(64 << 30)
            .cache_bytes(self.settings.cache.as_u64())
            .filter_bits_per_key(self.settings.bits)
            .auto_compaction(false)
    }

    /// Loads a store opened with [`Self::options`], and returns the puts a second.
    pub(crate) fn load(&self, store: &Store) -> Result<f64> {
        let rate = self.time_puts(|key, value| Ok(store.put(key, value)?))?;
        store.flush()?;
        ensure!(store.stats().tables == TABLES, "the store has {} tables", store.stats().tables);
        Ok(rate)
    }

    /// Puts every record once, in random order, and returns the puts a second.
    pub(crate) fn time_puts(&self, mut put: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<f64> {
        let writes_before = kernel_figure("io", "syscw:")?;
        let start = Instant::now();
        for (&number, value) in self.order.iter().zip(self.noise.chunks_exact(VALUE_BYTES).cycle())
        {
            put(&key(number)[..KEY_BYTES], value)?;
        }
        let rate = self.settings.records as f64 / start.elapsed().as_secs_f64();
        let writes = kernel_figure("io", "syscw:")? - writes_before;
        ensure!(writes >= self.settings.records, "only {writes} writes reached the kernel");
        Ok(rate)
    }

    /// Looks up random keys, checks each answer's length, and returns the gets a second.
    pub(crate) fn time_gets(
        &self,
        keys: Keys,
        run: usize,
        mut get: impl FnMut(&[u8]) -> Result<Option<usize>>,
    ) -> Result<f64> {
        let mut rng = fastrand::Rng::with_seed(100 + 2 * run as u64 + keys as u64);
        let (length, expected) = match keys {
            Keys::Present => (KEY_BYTES, Some(VALUE_BYTES)),
            Keys::Absent => (KEY_BYTES + 1, None),
        };
        let start = Instant::now();
        for _ in 0..self.settings.lookups {
            let key = key(rng.u64(..self.settings.records));
            ensure!(get(black_box(&key[..length]))? == expected, "a wrong answer for {key:?}");
        }
        Ok(self.settings.lookups as f64 / start.elapsed().as_secs_f64())
    }

    pub(crate) fn time_store_gets(&self, keys: Keys, run: usize, store: &Store) -> Result<f64> {
        self.time_gets(keys, run, |key| Ok(black_box(store.get(key)?).map(|value| value.len())))
    }
}

/// A record's key and one byte more. With that byte it is absent, yet within every table's range.
fn key(number: u64) -> [u8; KEY_BYTES + 1] {
    let mut key = *b"        00000000.";
    key[..8].copy_from_slice(&number.to_be_bytes());
    key
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A number from a file in `/proc/self`.
pub(crate) fn kernel_figure(file: &str, label: &str) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).context("this needs Linux")?;
    let number = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(number.with_context(|| format!("no {label} in /proc/self/{file}"))?.parse()?)
}

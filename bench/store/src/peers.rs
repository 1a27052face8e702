//! The same work on forestall-store, fjall and RocksDB, by turns.
//!
//! Every put reaches the kernel before it returns, and none is synced. The peers keep all their
//! filters and indexes in memory, on top of the cache; ours pages its indexes through the cache.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fjall::compaction::Leveled;
use fjall::config::{
    BlockSizePolicy, BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PinningPolicy,
};
use fjall::{Database, KeyspaceCreateOptions};

use crate::rocksdb;
use crate::work::{Keys, TABLES, Work, median};

/// Puts, present gets and absent gets a second.
pub(crate) type Rates = [f64; 3];

type Contender = fn(&Work, usize) -> Result<Rates>;

pub(crate) fn run(work: &Work) -> Result<()> {
    let contenders: [(&str, Contender); 3] =
        [("forestall-store", forestall), ("fjall", fjall), ("RocksDB", rocksdb::measure)];
    let mut results = contenders.map(|_| Vec::new());
    for run in 0..work.settings.runs {
        for turn in 0..contenders.len() {
            let contender = (run + turn) % contenders.len();
            let (name, measure) = contenders[contender];
            let rates = measure(work, run)?;
            eprintln!("run {}: {name} {rates:.0?}", run + 1);
            results[contender].push(rates);
        }
    }

    println!("| k/s (ours as a multiple) | Puts | Present gets | Absent gets |\n|---|--:|--:|--:|");
    let medians = results.map(|runs| [0, 1, 2].map(|i| median(runs.iter().map(|run| run[i]))));
    for ((name, _), rates) in contenders.iter().zip(medians) {
        print!("| {name} |");
        for (rate, ours) in rates.iter().zip(medians[0]) {
            print!(" {:.0} ({:.2}) |", rate / 1000.0, ours / rate);
        }
        println!();
    }
    Ok(())
}

fn forestall(work: &Work, run: usize) -> Result<Rates> {
    let dir = tempfile::tempdir()?;
    let store = work.options().open(&dir)?;
    let gets = |keys| work.time_store_gets(keys, run, &store);
    Ok([work.load(&store)?, gets(Keys::Present)?, gets(Keys::Absent)?])
}

fn fjall(work: &Work, run: usize) -> Result<Rates> {
    let dir = tempfile::tempdir()?;
    let database = Database::builder(&dir).cache_size(work.settings.cache.as_u64()).open()?;
    let bloom = BloomConstructionPolicy::BitsPerKey(work.settings.bits as f32);
    let keyspace = database.keyspace("bench", || {
        let mut options = KeyspaceCreateOptions::default();
        if let Some(block) = work.settings.block {
            options = options.data_block_size_policy(BlockSizePolicy::all(block.as_u64() as u32));
        }
        options
            .max_memtable_size(1 << 30)
            .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(bloom)))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(u8::MAX)))
    })?;

    let mut room = work.memtable_records();
    let puts = work.time_puts(|key, value| {
        if room == 0 {
            keyspace.rotate_memtable()?;
            room = work.memtable_records();
        }
        room -= 1;
        Ok(keyspace.insert(key, value)?)
    })?;
    keyspace.rotate_memtable_and_wait()?;
    ensure!(keyspace.table_count() as u64 == TABLES, "fjall made another number of tables");

    let get = |key: &[u8]| Ok(black_box(keyspace.get(key)?).map(|value| value.len()));
    Ok([puts, work.time_gets(Keys::Present, run, get)?, work.time_gets(Keys::Absent, run, get)?])
}

//! What filters save: the same files, opened with filters on and off by turns.

use std::path::Path;

use anyhow::Result;
use forestall_store::{Options, Stats};

use crate::work::{Keys, Work, median};

pub(crate) fn run(work: &Work, one_table: bool) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let store = work.options().open(&dir)?;
    work.load(&store)?;
    if one_table {
        store.compact()?;
    }
    let stats = store.stats();
    store.close()?;

    println!("| Tables | In memory | Keys | Off, k/s | On, k/s | Ratio | Blocks a get, off | On |");
    println!("|---|---|---|--:|--:|--:|--:|--:|");
    compare_layouts(work, dir.path(), &stats)?;

    let share = |bytes| 100.0 * bytes as f64 / stats.table_bytes as f64;
    println!(
        "\nOf {} bytes in tables: filters {:.2}%, indexes {:.2}%, resident roots {:.4}%\n",
        stats.table_bytes,
        share(stats.filter_bytes),
        share(stats.index_bytes),
        share(stats.resident_index_bytes),
    );
    Ok(())
}

fn compare_layouts(work: &Work, dir: &Path, stats: &Stats) -> Result<()> {
    let paged = work.options().read_only(true);
    let pinned = paged.clone().pin_indexes(true);
    let cached = pinned.clone().cache_bytes(stats.table_bytes * 2);
    for (name, options, preload) in
        [("the cache", paged, false), ("every index", pinned, false), ("everything", cached, true)]
    {
        for keys in [Keys::Absent, Keys::Present] {
            print!("| {} | {name} | {} ", stats.tables, format!("{keys:?}").to_lowercase());
            compare(work, dir, &options, keys, preload)?;
        }
    }
    Ok(())
}

fn compare(work: &Work, dir: &Path, options: &Options, keys: Keys, preload: bool) -> Result<()> {
    let stores = [options.clone().filters(false).open(dir)?, options.open(dir)?];
    let runs = work.settings.runs;
    for store in &stores {
        if preload {
            store.scan().try_for_each(|pair| pair.map(drop))?;
        }
        work.time_store_gets(keys, runs, store)?;
    }

    let blocks_read =
        || stores.each_ref().map(|s| s.stats().blocks_read + s.stats().index_blocks_read);
    let before = blocks_read();
    let mut rates = [Vec::new(), Vec::new()];
    for run in 0..runs {
        for (store, rates) in stores.iter().zip(&mut rates) {
            rates.push(work.time_store_gets(keys, run, store)? / 1000.0);
        }
    }
    let (after, gets) = (blocks_read(), runs as f64 * work.settings.lookups as f64);
    let [blocks_off, blocks_on] = [0, 1].map(|side| (after[side] - before[side]) as f64 / gets);
    let [off, on] = rates.map(median);
    println!("| {off:.0} | {on:.0} | {:.2} | {blocks_off:.2} | {blocks_on:.3} |", on / off);
    Ok(())
}

//! Drives RocksDB through its own benchmark, `db_bench`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::peers::Rates;
use crate::work::{KEY_BYTES, TABLES, VALUE_BYTES, Work};

/// What a record takes in RocksDB's memtable, rounded up so that there is no ninth table.
const MEMTABLE_RECORD_BYTES: u64 = 147;

pub(crate) fn measure(work: &Work, run: usize) -> Result<Rates> {
    let dir = tempfile::tempdir()?;
    let settings = &work.settings;
    let output = Command::new("db_bench")
        .arg("--benchmarks=filluniquerandom,flush,readrandom,readmissing")
        .args(["--compression_type=none", "--disable_auto_compactions", "--sync=false"])
        .args(["--max_write_buffer_number=3", "--arena_block_size=65536"])
        .args(settings.block.map(|block| format!("--block_size={}", block.as_u64())))
        .args([
            format!("--db={}", dir.path().display()),
            format!("--seed={}", run + 1),
            format!("--num={}", settings.records),
            format!("--reads={}", settings.lookups),
            format!("--key_size={KEY_BYTES}"),
            format!("--value_size={VALUE_BYTES}"),
            format!("--write_buffer_size={}", work.memtable_records() * MEMTABLE_RECORD_BYTES),
            format!("--cache_size={}", settings.cache.as_u64()),
            format!("--bloom_bits={}", settings.bits),
        ])
        .output()
        .context("cannot run db_bench, which is in Debian's rocksdb-tools")?;
    ensure!(output.status.success(), "db_bench: {}", String::from_utf8_lossy(&output.stderr));

    let names = std::fs::read_dir(&dir)?.filter_map(|entry| Some(entry.ok()?.path()));
    let tables = names.filter(|path| path.extension().is_some_and(|end| end == "sst")).count();
    ensure!(tables as u64 == TABLES, "RocksDB made {tables} tables");

    let report = String::from_utf8_lossy(&output.stdout);
    let found = |count| format!("({count} of {} found)", settings.lookups);
    Ok([
        rate(&report, "filluniquerandom", "")?,
        rate(&report, "readrandom", &found(settings.lookups))?,
        rate(&report, "readmissing", &found(0))?,
    ])
}

/// Reads a line such as `readrandom : 3.4 micros/op 295000 ops/sec … (9 of 9 found)`.
fn rate(report: &str, benchmark: &str, ending: &str) -> Result<f64> {
    let line = report.lines().find(|line| line.starts_with(benchmark) && line.ends_with(ending));
    let number = line.and_then(|line| line.split(" ops/sec").next()?.rsplit(' ').next());
    Ok(number.with_context(|| format!("no {benchmark} {ending} in:\n{report}"))?.parse()?)
}

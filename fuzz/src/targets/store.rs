//! A store's files. Each part is a name, a line feed and the file's bytes.
//!
//! Reads end, with an answer or an error. If `verify` finds no damage, then scans in both directions
//! and lookups agree, with filters and without, and compaction changes nothing.

use std::path::Path;

use crc_fast::crc32_iscsi;
use forestall_store::disk::{Disk, SimulatedDisk};
use forestall_store::{Batch, Options, Store};
use twox_hash::XxHash64;

use super::Target;
use crate::input::{dice, join, split};

pub(super) const TARGET: Target = Target {
    name: "store",
    sources: &["store/src/manifest.rs", "store/src/log", "store/src/table"],
    seeds,
    start: || Box::new(check),
};

const DIR: &str = "/store";
/// More than fit in an input.
const PAIRS_MAX: usize = 1 << 16;
/// A store that is written to has threads, which are slow to start.
const WRITE_EVERY: usize = 16;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn options(disk: &SimulatedDisk) -> Options {
    let options = Options::new().disk(disk.clone()).auto_compaction(false);
    options.memtable_bytes(4 << 10).cache_bytes(4 << 10)
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |(tables, keys, block_bytes): (u32, u32, u64)| {
        let disk = SimulatedDisk::new();
        let store = options(&disk).block_bytes(block_bytes).open(DIR).unwrap();
        for table in 0..=tables {
            let mut batch = Batch::new();
            for key in 0..if table < tables { keys } else { 2 } {
                batch.put(format!("key/{:04}", key * (table + 1)), format!("{table}"));
            }
            store.write(batch.delete("key/0002")).unwrap();
            if table < tables { store.flush() } else { store.put("", "last") }.unwrap();
        }
        store.close().unwrap();
        join(disk.list(DIR.as_ref()).unwrap().iter().map(|name| {
            let file = disk.open(&Path::new(DIR).join(name)).unwrap();
            let mut bytes = vec![0; file.size().unwrap() as usize];
            file.read_at(&mut bytes, 0).unwrap();
            [name.as_bytes(), b"\n", &bytes].concat()
        }))
    };
    [(0, 0, 64), (1, 20, 1024), (2, 12, 64), (1, 170, 64)].map(seed).into()
}

fn check(input: &[u8]) {
    let disk = SimulatedDisk::new();
    for part in split(input) {
        let Some(end) = part.iter().position(|&byte| byte == b'\n') else { continue };
        let (name, mut bytes) = (String::from_utf8_lossy(&part[..end]), part[end + 1..].to_vec());
        match name.rsplit('.').next() {
            Some("wal") => seal_log(&mut bytes),
            Some("table") => seal_table(&mut bytes),
            _ => seal(&mut bytes),
        };
        disk.create(&Path::new(DIR).join(&*name)).unwrap().append(&bytes).unwrap();
    }
    let Ok(store) = options(&disk).read_only(true).open(DIR) else { return };
    let (is_sound, pairs) = (store.verify().is_ok(), read(&store));
    assert!(pairs.is_some() || !is_sound, "reads fail or disagree, but `verify` passes");
    let unfiltered = options(&disk).read_only(true).filters(false).pin_indexes(true).open(DIR);
    let unfiltered = unfiltered.ok().and_then(|store| read(&store));
    assert!(unfiltered == pairs || !is_sound, "a filter changed an answer");
    drop(store);

    if dice(input).is_multiple_of(WRITE_EVERY) {
        let compacted = options(&disk).open(DIR).and_then(|store| store.compact().map(|()| store));
        let compacted = compacted.ok().and_then(|store| read(&store));
        assert!(compacted == pairs || !is_sound, "compaction changed an answer");
    }
}

/// All that the store holds, if every way to read it gives the same.
fn read(store: &Store) -> Option<Pairs> {
    let forward: Vec<_> = store.scan().take(PAIRS_MAX).collect();
    let backward: Vec<_> = store.scan().rev().take(PAIRS_MAX).collect();
    assert!(forward.len().max(backward.len()) < PAIRS_MAX, "a scan does not end");
    let pairs: Pairs = forward.into_iter().collect::<Result<_, _>>().ok()?;
    let mut agrees = backward.into_iter().rev().collect::<Result<Pairs, _>>().ok()? == pairs;
    for (at, (key, value)) in pairs.iter().enumerate() {
        agrees &= store.get(key).ok()?.as_ref() == Some(value);
        if at % 8 == 1 {
            agrees &= store.range(&key[..]..).next()?.ok()?.0 == *key;
            agrees &= store.range(..&key[..]).next_back()?.ok()? == pairs[at - 1];
        }
    }
    for key in ["", "key/0002", "key/0003", "zzz"].map(str::as_bytes) {
        agrees &= store.get(key).ok()?.is_some() == pairs.iter().any(|pair| pair.0 == key);
    }
    agrees.then_some(pairs)
}

// What follows mends checksums, by `spec/store.md`, as far as a file makes sense.

fn seal(block: &mut [u8]) -> Option<()> {
    let (body, checksum) = block.split_last_chunk_mut()?;
    *checksum = crc32_iscsi(body).to_le_bytes();
    Some(())
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(9).position(|&byte| byte < 0x80)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

fn extent(file: &mut [u8], (offset, size): (usize, usize)) -> Option<&mut [u8]> {
    file.get_mut(offset..)?.get_mut(..size)
}

/// A record whose payload's checksum is zero is left torn.
fn seal_log(log: &mut [u8]) -> Option<()> {
    seal(log.get_mut(..32)?);
    let mut at = 32;
    loop {
        let length = word(log, at)? & 0x7fff_ffff;
        let place = [&log[12..20], &(at as u64).to_le_bytes(), &log[at..at + 4]].concat();
        let sums = [&place, &*extent(log, (at + 12, length))?].map(crc32_iscsi);
        if word(log, at + 8)? != 0 {
            log[at + 4..at + 12].copy_from_slice(sums.map(u32::to_le_bytes).as_flattened());
        }
        at += 12 + length;
    }
}

fn seal_table(table: &mut [u8]) -> Option<()> {
    let footer = table.len().checked_sub(20)?;
    seal(&mut table[footer..]);
    let summary = footer.checked_sub(word(table, footer + 12)?)?..footer;
    seal(&mut table[summary.clone()]);
    let mut rest = &table[summary];
    let numbers: Vec<_> = (0..8).map(|_| varint(&mut rest)).collect::<Option<_>>()?;
    let filter = extent(table, (numbers[4], numbers[5])).and_then(<[u8]>::split_last_chunk_mut);
    if let Some((bits, checksum)) = filter {
        *checksum = XxHash64::oneshot(0, bits).to_le_bytes();
    }
    seal_tree(table, (numbers[6], numbers[7]), 2)
}

/// Seals a block, and the `depth` levels of blocks below it.
fn seal_tree(table: &mut [u8], at: (usize, usize), depth: u8) -> Option<()> {
    let block = extent(table, at)?;
    seal(block)?;
    let below = depth.checked_sub(1)?;
    let (start, separators, mut rest) = (word(block, 0)?, word(block, 8)?, block.get(12..)?);
    let skipped = varint(&mut rest)?.checked_add(8 * separators)?;
    let ends: Vec<_> = (0..=separators).map_while(|n| word(rest.get(skipped..)?, 4 * n)).collect();
    for (from, to) in [0].iter().chain(&ends).zip(&ends) {
        seal_tree(table, (start + from, to.checked_sub(*from)?), below);
    }
    Some(())
}

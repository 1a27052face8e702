//! Opening and probing a portable filter in a mapped file, beside copying the same bytes.

use std::hint::black_box;
use std::io::Write;

use forestall_filter::{PortableFilter, PortableView};

use crate::race::{self, Pass};
use crate::{Outcome, keys};

const RATE: f64 = 1e-7;
const PROBES: u64 = 500_000;

pub(crate) fn run() -> Outcome {
    println!("\nA portable filter at {RATE:e}, in a mapped file\n");
    println!(
        "| Keys | File, MB | Open, µs | Open and verify, µs | Copy, µs | Absent, ns | Present, ns |"
    );
    println!("|---|---|---|---|---|---|---|");
    [100_000, 500_000, 10_000_000].into_iter().try_for_each(row)
}

fn row(members: u64) -> Outcome {
    let filter = PortableFilter::with_capacity(members, RATE, 0)?;
    keys::members(members).lines().for_each(|key| filter.insert(key.as_bytes()));
    let mut file = tempfile::tempfile()?;
    file.write_all(&filter.to_bytes())?;
    // SAFETY: the file has no name, so nothing else can change it while it is mapped.
    let map = unsafe { memmap2::Mmap::map(&file)? };

    let mut copy = vec![0; map.len()];
    let openings: Vec<Pass<'_>> = vec![
        Box::new(|| PortableView::unverified(black_box(&map)).is_ok().into()),
        Box::new(|| PortableView::new(black_box(&map)).is_ok().into()),
        Box::new(|| {
            black_box(&mut copy).copy_from_slice(&map);
            1
        }),
    ];
    let openings = race::run(1, openings);
    assert!(openings.iter().all(|lap| lap.count == 1), "the file did not open");

    let view = PortableView::new(&map)?;
    let texts = [keys::absent(PROBES), keys::present(PROBES, members)];
    let probes = texts.each_ref().map(|text| text.lines().collect::<Vec<_>>());
    let passes =
        probes.iter().map(|keys| race::count(keys, |key| view.may_contain(key.as_bytes())));
    let lookups = race::run(PROBES as usize, passes.collect());
    assert_eq!(lookups[1].count as u64, PROBES, "a member was lost");

    print!("| {members} | {:.2} |", map.len() as f64 / 1e6);
    openings.iter().for_each(|lap| print!(" {:.1} |", lap.median / 1e3));
    lookups.iter().for_each(|lap| print!(" {:.0} |", lap.median));
    println!();
    Ok(())
}

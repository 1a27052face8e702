//! Decides which runs to merge next. No I/O: sizes in, a range out.
//!
//! Compaction is tiered. Runs of about one size wait until there are enough of them, so an entry is
//! rewritten once for each sixfold growth and not some ten times, as with levels. The price is more
//! runs for a lookup to consider, and filters make that cheap. Waste is bounded apart from that, by
//! merging everything when newer runs could have made much of the oldest obsolete.

use std::ops::Range;

use crate::Options;

/// How many runs of one size are merged at once.
const WIDTH: usize = 6;

/// Runs within this factor of the largest are of its size.
const SIZE_SPREAD: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RunShape {
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    pub(crate) tombstones: u64,
    pub(crate) is_merging: bool,
}

/// The neighbouring runs to merge, among `runs` from newest to oldest.
pub(crate) fn pick(runs: &[RunShape], options: &Options) -> Option<Range<usize>> {
    // Only runs newer than every running merge are free. Those pile up while a long merge runs.
    let free = runs.iter().take_while(|run| !run.is_merging).count();
    let is_idle = free == runs.len();
    if is_idle && is_wasteful(runs, options) {
        return Some(0..free);
    }
    let is_near_limit = runs.len() * 4 >= options.runs_max * 3;
    let width = if is_idle { WIDTH.min(free) } else { WIDTH };
    let tier = full_tier(&runs[..free], options.memtable_bytes / 64);
    if tier.is_none() && is_near_limit { cheapest(&runs[..free], width) } else { tier }
}

fn is_wasteful(runs: &[RunShape], options: &Options) -> bool {
    let Some((oldest, newer)) = runs.split_last() else { return false };
    let newer_bytes: u64 = newer.iter().map(|run| run.bytes).sum();
    // A tombstone is small, but what it hides may not be.
    let tombstones: u64 = runs.iter().map(|run| run.tombstones).sum();
    let entries: u64 = runs.iter().map(|run| run.entries).sum();
    newer_bytes * 100 >= oldest.bytes * u64::from(options.slack_percent) || tombstones * 3 > entries
}

/// The newest tier with enough runs. A tier starts at the oldest run that is in none yet, and
/// reaches to the newest of about the largest size left, taking any small ones between.
fn full_tier(runs: &[RunShape], tiny_bytes: u64) -> Option<Range<usize>> {
    let size = |run: &RunShape| run.bytes.max(tiny_bytes);
    let mut end = runs.len();
    let mut newest_full = None;
    while let Some(largest) = runs[..end].iter().map(size).max() {
        let start = runs[..end].iter().position(|run| size(run) * SIZE_SPREAD >= largest)?;
        if end - start >= WIDTH {
            newest_full = Some(start..end);
        }
        end = start;
    }
    newest_full
}

fn cheapest(runs: &[RunShape], width: usize) -> Option<Range<usize>> {
    let cost = |window: &[RunShape]| window.iter().map(|run| run.bytes).sum::<u64>();
    let (start, _) = runs.windows(width).enumerate().min_by_key(|(_, window)| cost(window))?;
    Some(start..start + width)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn run(bytes: u64) -> RunShape {
        RunShape { bytes, entries: bytes / 50, ..RunShape::default() }
    }

    fn runs(mebibytes: &[u64]) -> Vec<RunShape> {
        mebibytes.iter().map(|size| run(size * MIB)).collect()
    }

    #[test]
    fn runs_of_one_size_wait_until_there_are_six() {
        assert_eq!(pick(&runs(&[1, 1, 1, 1, 1, 6, 100]), &Options::new()), None);
        assert_eq!(pick(&runs(&[1, 1, 1, 1, 1, 1, 6, 100]), &Options::new()), Some(0..6));
    }

    #[test]
    fn everything_is_merged_when_much_could_be_waste() {
        assert_eq!(pick(&runs(&[10, 39, 50]), &Options::new()), None);
        assert_eq!(pick(&runs(&[10, 40, 50]), &Options::new()), Some(0..3));
        assert_eq!(pick(&runs(&[10, 50]), &Options::new().slack_percent(20)), Some(0..2));

        let deletes = RunShape { bytes: 900, entries: 60, tombstones: 60, is_merging: false };
        let values = RunShape { bytes: 100 * MIB, entries: 100, ..RunShape::default() };
        assert_eq!(pick(&[deletes, values], &Options::new()), Some(0..2));
    }

    #[test]
    fn new_runs_are_merged_beside_a_long_merge() {
        let mut runs = runs(&[1, 1, 1, 1, 1, 1, 500, 500]);
        runs[6..].iter_mut().for_each(|run| run.is_merging = true);
        assert_eq!(pick(&runs, &Options::new()), Some(0..6));
        assert_eq!(pick(&runs[1..], &Options::new()), None);
    }

    #[test]
    fn a_store_near_its_limit_of_runs_always_has_a_merge_to_do() {
        let options = Options::new().runs_max(4);
        assert_eq!(pick(&runs(&[1, 10]), &options), None);
        assert_eq!(pick(&runs(&[1, 10, 100]), &options), Some(0..3));
    }

    #[test]
    fn a_thousand_flushes_rewrite_an_entry_under_five_times_and_leave_few_runs() {
        let mut runs = Vec::new();
        let mut rewritten = 0;
        let mut most_runs = 0;
        for _ in 0..1000 {
            runs.insert(0, run(10 * MIB));
            while let Some(range) = pick(&runs, &Options::new()) {
                let bytes = runs[range.clone()].iter().map(|run| run.bytes).sum();
                runs.splice(range, [run(bytes)]);
                rewritten += bytes;
            }
            most_runs = most_runs.max(runs.len());
        }
        assert!(rewritten < 5 * 1000 * 10 * MIB, "{rewritten}");
        assert!(most_runs <= 18, "{most_runs}");
    }
}

//! What the long-lived edges hold over time, and whether that is level.

use std::time::Duration;
use std::{fs, io};

use crate::tally::{Finding, Tally};

/// In a shorter run the caches and the allocator are still filling.
pub(crate) const JUDGED_FROM: Duration = Duration::from_secs(20 * 60);
const PERIODS: usize = 6;

/// Each with how much it may rise, on top of a tenth.
const MEASURES: [(&str, u64); 4] =
    [("memory, KiB", 2048), ("descriptors", 8), ("threads", 4), ("mappings", 16)];

#[derive(Default)]
pub(crate) struct Levels([Vec<u64>; MEASURES.len()]);

impl Levels {
    pub(crate) fn sample(&mut self, process: u32) -> io::Result<()> {
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        let field = |name: &str| {
            let number =
                |line: &str| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok();
            status.lines().find_map(number).ok_or_else(|| io::Error::other(format!("no {name}")))
        };
        let memory: [u64; 3] = [field("RssAnon:")?, field("RssShmem:")?, field("VmSwap:")?];
        let sample = [
            memory.iter().sum(),
            fs::read_dir(format!("/proc/{process}/fd"))?.count() as u64,
            field("Threads:")?,
            fs::read_to_string(format!("/proc/{process}/maps"))?.lines().count() as u64,
        ];
        self.0.iter_mut().zip(sample).for_each(|(samples, value)| samples.push(value));
        Ok(())
    }

    pub(crate) fn report(&self, edge: &str, tally: &Tally, is_judged: bool) {
        println!("\nThe {edge} edge: the median in each sixth of the run, and the peak");
        for (samples, (name, allowance)) in self.0.iter().zip(MEASURES) {
            let periods = samples.chunks(samples.len().div_ceil(PERIODS).max(1));
            let medians: String = periods.map(|period| format!("{:>8}", median(period))).collect();
            println!("  {name:<12}{medians}  {:>8}", samples.iter().max().unwrap_or(&0));
            if is_judged && has_grown(samples, allowance) {
                tally.find(Finding::Growth, format_args!("{edge}: {name}"));
            }
        }
    }
}

/// Compares the last third with the second. The first is for warming up.
fn has_grown(samples: &[u64], allowance: u64) -> bool {
    let third = samples.len() / 3;
    let (before, after) = (median(&samples[third..2 * third]), median(&samples[2 * third..]));
    after > before + before / 10 + allowance
}

fn median(samples: &[u64]) -> u64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted.get(sorted.len() / 2).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_growth_and_warming_up_and_bursts_are_not() {
        let grown = |at: fn(u64) -> u64| has_grown(&(0..1800).map(at).collect::<Vec<_>>(), 8);

        assert!(grown(|sample| 100 + sample / 20));
        assert!(!grown(|sample| sample.min(500)));
        assert!(!grown(|sample| if sample > 1700 { 900 } else { 100 }));
    }
}

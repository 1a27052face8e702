//! Times contenders in turn, so that a noisy moment falls on all of them alike.

use std::hint::black_box;
use std::time::Instant;

const ROUNDS: usize = 7;

/// One pass over the work. It returns a count, so that the work cannot be optimised away.
pub(crate) type Pass<'a> = Box<dyn FnMut() -> usize + 'a>;

/// One contender's figures.
pub(crate) struct Lap {
    /// Nanoseconds for each operation: the median round, then the fastest and the slowest.
    pub(crate) median: f64,
    pub(crate) fastest: f64,
    pub(crate) slowest: f64,
    /// What the last pass returned.
    pub(crate) count: usize,
}

impl std::fmt::Display for Lap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1} ({:.1}–{:.1})", self.median, self.fastest, self.slowest)
    }
}

/// Runs every pass once to warm up, then once in each round.
pub(crate) fn run(operations: usize, mut passes: Vec<Pass<'_>>) -> Vec<Lap> {
    let mut results = vec![(Vec::new(), 0); passes.len()];
    for round in 0..=ROUNDS {
        for (pass, (times, count)) in passes.iter_mut().zip(&mut results) {
            let start = Instant::now();
            *count = black_box(pass());
            if round > 0 {
                times.push(start.elapsed().as_secs_f64() * 1e9 / operations as f64);
            }
        }
    }
    let lap = |(mut times, count): (Vec<f64>, usize)| {
        times.sort_by(f64::total_cmp);
        Lap { median: times[ROUNDS / 2], fastest: times[0], slowest: times[ROUNDS - 1], count }
    };
    results.into_iter().map(lap).collect()
}

/// A pass that counts the keys for which `test` is true.
pub(crate) fn count<'a>(keys: &'a [&str], test: impl Fn(&str) -> bool + 'a) -> Pass<'a> {
    Box::new(move || black_box(keys).iter().filter(|key| test(key)).count())
}

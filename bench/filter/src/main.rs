//! Forestall's filters beside fastbloom, in one run. Prints Markdown tables.
//!
//! Usage: `bench-filter [lookups KEYS | inserts KEYS | portable]…`, or nothing for all.

mod inserts;
mod keys;
mod lookups;
mod portable;
mod race;

use std::error::Error;

use forestall_filter::SplitBlockFilter;

/// The false-positive rate that every contender is sized for.
const RATE: f64 = 0.004;

const EVERYTHING: &str = "lookups 1000000 lookups 30000000 inserts 1000000 portable";

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let arguments = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    let mut words = if arguments.is_empty() { EVERYTHING } else { &arguments }.split(' ');
    // The debug output names the instructions in use.
    println!("{:?}", SplitBlockFilter::with_capacity(1, RATE)?);
    while let Some(word) = words.next() {
        let mut keys = || words.next().and_then(|n| n.parse().ok()).ok_or("give a number of keys");
        match word {
            "lookups" => lookups::run(keys()?)?,
            "inserts" => inserts::run(keys()?)?,
            "portable" => portable::run()?,
            other => return Err(format!("{other:?} is not lookups, inserts or portable").into()),
        }
    }
    Ok(())
}

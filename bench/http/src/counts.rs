//! Counts what one request takes: instructions outside the kernel, allocations and system calls.
//!
//! The edge runs under Callgrind, so the counts do not depend on the machine's speed or its load.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};

use crate::driver::Pace;
use crate::nginx::Nginx;
use crate::process::output_of;
use crate::rows::{Case, Row, RowSelection};
use crate::testbed::{Testbed, need};
use crate::verdicts::Verdicts;

const REQUESTS: usize = 10_000;
/// What rounds to 0.00 a request. Timers allocate a few times in a run, whatever the load.
const NO_ALLOCATIONS: f64 = 0.005;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    rows: RowSelection,
    /// Keep each row's profile in this folder, for `callgrind_annotate`
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    instructions: u64,
    allocations: u64,
    system_calls: u64,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    need("valgrind", "valgrind")?;
    let origin = Nginx::origin(testbed)?;
    println!(
        "| Row | Instructions | Target | Allocations | In all {REQUESTS} | Target | System calls |\n\
         |---|--:|---|--:|--:|---|--:|"
    );
    for case in options.rows.cases_or(&Row::BASIC, testbed)? {
        let title = case.title;
        let counts = measure(&case, testbed, &origin, options).await.context(title)?;
        let instructions = counts.instructions as f64 / REQUESTS as f64;
        let allocations = counts.allocations as f64 / REQUESTS as f64;
        let system_calls = counts.system_calls as f64 / REQUESTS as f64;

        let mut instructions_verdict = String::new();
        if let Some(max) = instructions_max(case.row) {
            let what = format!("instructions of {title}");
            instructions_verdict = verdicts.at_most(&what, instructions, max);
        }
        let mut allocations_verdict = String::new();
        if matches!(case.row, Row::SmallHit | Row::Filtered) {
            let what = format!("allocations of {title}");
            allocations_verdict = verdicts.under(&what, allocations, NO_ALLOCATIONS);
        }
        println!(
            "| {title} | {instructions:.0} | {instructions_verdict} | {allocations:.2} | {} \
             | {allocations_verdict} | {system_calls:.2} |",
            counts.allocations
        );
    }
    Ok(())
}

async fn measure(
    case: &Case,
    testbed: &Testbed,
    origin: &Nginx,
    options: &Options,
) -> anyhow::Result<Counts> {
    let file = testbed.folder()?.join("profile");
    let mut command = Command::new("valgrind");
    command.args(["--tool=callgrind", "--collect-systime=yes", "--compress-strings=no"]);
    command.arg(format!("--callgrind-out-file={}", file.display())).arg(&testbed.forestall);
    let edge = case.edge(command, testbed, origin).await?;
    let pid = format!("--pid={}", edge.process.pid());
    // Each dump has the counts since the one before.
    let dump = || output_of(Command::new("vgdb").args([pid.as_str(), "dump"]));

    let mut driver = case.driver(edge.address)?;
    driver.run(case.exchanges().take(REQUESTS / 5), Pace::Full)?;
    dump()?;
    driver.run(case.exchanges().take(REQUESTS), Pace::Full)?;
    dump()?;
    case.check_edge(&edge).await?;

    // Start-up allocates. If none of that is seen, a count of zero would mean nothing.
    let start_up = Counts::read(&fs::read_to_string(file.with_extension("1"))?);
    let start_up = start_up.context("Callgrind's profile of the start-up is unreadable")?;
    ensure!(start_up.allocations > 0, "no call to mimalloc is seen; does the binary have symbols?");

    let profile = fs::read_to_string(file.with_extension("2"))?;
    if let Some(folder) = &options.into {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(case.row.name()?).with_extension("callgrind"), &profile)?;
    }
    Counts::read(&profile).context("Callgrind's profile is unreadable")
}

fn instructions_max(row: Row) -> Option<f64> {
    match row {
        Row::SmallHit => Some(7_000.0),
        Row::Filtered => Some(6_000.0),
        Row::PassThrough => Some(20_000.0),
        _ => None,
    }
}

impl Counts {
    fn read(profile: &str) -> Option<Self> {
        let mut counts = Self::default();
        let mut caller = "";
        let mut callee = "";
        let mut clock_reads = 0;
        let first = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
        for line in profile.lines() {
            match line.split_once(['=', ':']) {
                Some(("fn", name)) => caller = name,
                Some(("cfn", name)) => callee = name,
                Some(("calls", calls)) if allocates(callee) && !is_in_allocator(caller) => {
                    counts.allocations += first(calls)?;
                }
                // Only under Valgrind is this a system call.
                Some(("calls", calls)) if callee.starts_with("clock_gettime") => {
                    clock_reads += first(calls)?;
                }
                Some(("summary", sums)) => {
                    counts.instructions = first(sums)?;
                    counts.system_calls = first(sums.trim_start().split_once(' ')?.1)?;
                }
                _ => {}
            }
        }
        if counts.instructions == 0 {
            return None;
        }
        counts.system_calls = counts.system_calls.checked_sub(clock_reads)?;
        Some(counts)
    }
}

/// `realloc` counts, since it may move what it grows.
fn allocates(function: &str) -> bool {
    function.starts_with("mi_") && function.contains("alloc")
}

fn is_in_allocator(function: &str) -> bool {
    function.trim_start_matches('_').starts_with("mi_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_counts_once_however_the_allocator_calls_itself() {
        let profile = "events: Ir sysCount sysTime\nsummary: 160 6 9\n\
                       fn=edge::response\n0 50\ncfn=mi_realloc_aligned\ncalls=3 0\n0 90\n\
                       cfn=mi_free\ncalls=7 0\n0 20\ncfn=clock_gettime\ncalls=4 0\n0 8\n\
                       fn=mi_realloc_aligned\ncfn=mi_malloc_aligned\ncalls=3 0\n0 30\n";

        let expected = Counts { instructions: 160, allocations: 3, system_calls: 2 };
        assert_eq!(Counts::read(profile), Some(expected));
    }

    #[test]
    fn no_allocations_is_a_result_and_no_summary_is_not() {
        let profile = "summary: 160 2 9\nfn=edge::respond\n0 160\n";

        let expected = Counts { instructions: 160, allocations: 0, system_calls: 2 };
        assert_eq!(Counts::read(profile), Some(expected));
        assert_eq!(Counts::read("fn=edge::respond\n0 160\n"), None);
    }
}

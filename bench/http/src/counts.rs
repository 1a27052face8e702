//! Counts what one request takes: instructions outside the kernel, allocations and system calls.
//!
//! The edge runs under Callgrind, so the counts do not depend on the machine's speed or its load.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;

use crate::driver::{Driver, Pace};
use crate::nginx::Nginx;
use crate::process::output_of;
use crate::rows::Choice;
use crate::testbed::{Testbed, need};

const REQUESTS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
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

pub(crate) async fn run(testbed: &Testbed, options: &Options) -> anyhow::Result<()> {
    need("valgrind", "valgrind")?;
    let origin = Nginx::origin(testbed)?;
    println!("| Row | Instructions | Allocations | System calls |\n|---|--:|--:|--:|");
    for case in options.choice.plain_cases(testbed)? {
        let file = testbed.folder()?.join("profile");
        let mut command = Command::new("valgrind");
        command.args(["--tool=callgrind", "--collect-systime=yes", "--compress-strings=no"]);
        command.arg(format!("--callgrind-out-file={}", file.display())).arg(&testbed.forestall);
        let edge = case.edge(command, testbed, &origin).await?;
        let pid = format!("--pid={}", edge.process.pid());
        let tell = |order: &str| output_of(Command::new("vgdb").args([pid.as_str(), order]));

        let mut driver = Driver::connect(edge.address)?;
        driver.run(case.exchanges().take(REQUESTS / 5), Pace::Full)?;
        tell("zero")?;
        driver.run(case.exchanges().take(REQUESTS), Pace::Full)?;
        tell("dump")?;
        case.check_edge(&edge).await?;

        let profile = fs::read_to_string(file.with_extension("1"))?;
        if let Some(folder) = &options.into {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(case.row.name()?).with_extension("callgrind"), &profile)?;
        }
        let counts = Counts::read(&profile).context("Callgrind's profile is unreadable")?;
        let [instructions, allocations, calls] =
            [counts.instructions, counts.allocations, counts.system_calls]
                .map(|count| count as f64 / REQUESTS as f64);
        println!("| {} | {instructions:.0} | {allocations:.1} | {calls:.2} |", case.title);
    }
    Ok(())
}

impl Counts {
    fn read(profile: &str) -> Option<Self> {
        let (mut counts, mut caller, mut callee, mut clock_reads) = (Self::default(), "", "", 0);
        let first = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
        for line in profile.lines() {
            match line.split_once(['=', ':']) {
                Some(("fn", name)) => caller = name,
                Some(("cfn", name)) => callee = name,
                Some(("calls", calls)) if allocates(callee) && !caller.contains("mi_") => {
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
        counts.system_calls = counts.system_calls.checked_sub(clock_reads)?;
        (counts.instructions > 0 && counts.allocations > 0).then_some(counts)
    }
}

/// `realloc` counts, since it may move what it grows.
fn allocates(function: &str) -> bool {
    function.starts_with("mi_") && function.contains("alloc")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_counts_once_however_the_allocator_calls_itself() {
        let profile = "events: Ir sysCount sysTime\nsummary: 160 6 9\n\
                       fn=edge::answer\n0 50\ncfn=mi_realloc_aligned\ncalls=3 0\n0 90\n\
                       cfn=mi_free\ncalls=7 0\n0 20\ncfn=clock_gettime\ncalls=4 0\n0 8\n\
                       fn=mi_realloc_aligned\ncfn=mi_malloc_aligned\ncalls=3 0\n0 30\n";

        let expected = Counts { instructions: 160, allocations: 3, system_calls: 2 };
        assert_eq!(Counts::read(profile), Some(expected));
        assert_eq!(Counts::read("summary: 160 2 9\n"), None);
    }
}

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
/// The allocator's doors. `realloc` is one, since it may move what it grows.
const ALLOCATORS: [&str; 3] = ["mi_malloc_aligned", "mi_realloc_aligned", "mi_zalloc_aligned"];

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
        let (mut counts, mut is_inside, mut enters) = (Self::default(), false, false);
        for line in profile.lines() {
            let numbers = |text: &str| -> Vec<u64> {
                text.split_whitespace().map_while(|number| number.parse().ok()).collect()
            };
            match line.split_once(['=', ':']) {
                Some(("fn", caller)) => is_inside = caller.contains("mi_"),
                Some(("cfn", callee)) => enters = !is_inside && ALLOCATORS.contains(&callee),
                Some(("calls", calls)) if enters => counts.allocations += numbers(calls).first()?,
                Some(("totals", totals)) => {
                    [counts.instructions, counts.system_calls] = *numbers(totals).first_chunk()?;
                }
                _ => {}
            }
        }
        (counts.instructions > 0 && counts.allocations > 0).then_some(counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_counts_once_however_the_allocator_calls_itself() {
        let profile = "events: Ir sysCount sysTime\n\
                       fn=edge::answer\n0 50\ncfn=mi_realloc_aligned\ncalls=3 0\n0 90\n\
                       cfn=mi_free\ncalls=7 0\n0 20\n\
                       fn=mi_realloc_aligned\ncfn=mi_malloc_aligned\ncalls=3 0\n0 30\n\
                       totals: 160 2 9\n";

        let expected = Counts { instructions: 160, allocations: 3, system_calls: 2 };
        assert_eq!(Counts::read(profile), Some(expected));
        assert_eq!(Counts::read("totals: 160 2 9\n"), None);
    }
}

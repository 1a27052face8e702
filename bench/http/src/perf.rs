//! Samples a server with `perf` while it is under load.

use std::path::Path;
use std::process::Command;

use anyhow::Context;

use crate::edge::Edge;
use crate::load::Load;
use crate::pairs::Run;
use crate::process::{Process, output_of};
use crate::testbed::{Testbed, need};

/// How a sample finds its callers.
#[derive(Clone, Copy)]
pub(crate) enum Unwind {
    /// Quick to read. It sees the kernel's callers, and ours in a build with frame pointers.
    FramePointers,
    /// Sees the callers in any build, as far as so many bytes of the stack reach.
    Dwarf(u16),
}

/// Writes samples of `edge` under `load` to `file`. Sampling slows it, so time it in another run.
pub(crate) fn record(
    testbed: &Testbed,
    edge: &Edge,
    load: &Load,
    seconds: u32,
    unwind: Unwind,
    file: &Path,
) -> anyhow::Result<()> {
    need("perf", "linux-perf")?;
    let call_graph = match unwind {
        Unwind::FramePointers => "fp".to_owned(),
        Unwind::Dwarf(stack_bytes) => format!("dwarf,{stack_bytes}"),
    };
    let mut command = Command::new("perf");
    command
        // Virtual machines often have no hardware counters, but all have this clock.
        .args(["record", "--event", "cpu-clock", "--freq", "3999", "--call-graph", &call_graph])
        .args(["--no-buildid-cache", "--mmap-pages", "8M", "--output"])
        .arg(file)
        .args(["--pid", &edge.process.pid().to_string(), "--", "sleep", &seconds.to_string()]);
    let perf = Process::start(command, testbed.load_core, &testbed.folder()?)?;
    Run::measure(load, edge.address, edge.process.pid(), seconds)?;
    perf.finish().context("perf needs root, or `sysctl kernel.perf_event_paranoid=1`")?;
    Ok(())
}

/// How many samples a recording has, and how many of them lie in or under certain functions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Samples {
    pub(crate) all: u64,
    pub(crate) kernel: u64,
    pub(crate) matching: u64,
}

impl Samples {
    pub(crate) fn count(file: &Path, is_match: impl Fn(&str) -> bool) -> anyhow::Result<Self> {
        let mut command = Command::new("perf");
        command.args(["script", "--fields", "ip,sym,dso", "--no-inline", "--input"]).arg(file);
        Ok(Self::parse(&output_of(&mut command)?, is_match))
    }

    /// A sample is a paragraph, with a line for each frame and the innermost first.
    fn parse(script: &str, is_match: impl Fn(&str) -> bool) -> Self {
        let mut samples = Self::default();
        for stack in script.split("\n\n").map(str::trim).filter(|stack| !stack.is_empty()) {
            samples.all += 1;
            samples.kernel += u64::from(stack.contains("([kernel.kallsyms])"));
            samples.matching += u64::from(stack.lines().any(&is_match));
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_once_for_a_function_anywhere_on_its_stack() {
        let script = "\n\t1 memcmp (libc.so.6)\n\t2 strip (edge)\n\t3 strip (edge)\n\n\
                      \n\t4 tcp_sendmsg ([kernel.kallsyms])\n\t5 write (libc.so.6)\n\n";

        let samples = Samples::parse(script, |frame| frame.contains("strip"));

        assert_eq!(samples, Samples { all: 2, kernel: 1, matching: 1 });
    }
}

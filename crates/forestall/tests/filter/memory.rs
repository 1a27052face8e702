//! Memory follows the filter, not the input.

use std::io::Write;
use std::process::Stdio;

use crate::shell::{Finished, Shell, numbered_keys};

#[test]
fn a_long_pipe_of_keys_takes_no_more_memory_than_its_start() {
    let shell = Shell::new();
    let mut command = shell.command("build - -o filter");
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    // The first part fills the buffer that hashes are sorted in. Keeping the second part's
    // hashes would take 4.8 MB, and keeping its text more.
    let [early, late] = [0..300_000, 300_000..600_000].map(|numbers| {
        pipe.write_all(numbered_keys(numbers).as_bytes()).unwrap();
        forestall_testing::peak_memory_bytes(&child) >> 10
    });
    assert!(late < early + 1_024, "memory grew from {early} to {late} KiB");

    pipe.write_all(numbered_keys(0..1_000).as_bytes()).unwrap();
    drop(pipe);
    Finished::from(child.wait_with_output().unwrap()).succeeds().says("sized for 600,000 keys");
    assert_eq!(shell.inspect("filter")["planned_keys"], 600_000);
    shell.run("query filter /item/0 /item/300000 /item/599999").prints(&"maybe\n".repeat(3));
    assert_eq!(shell.file_count(), 1, "the hashes that waited on disk are gone");
}

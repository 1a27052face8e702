//! Wrong folders, damage, a disk that refuses, and a killed process.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use forestall_store::Store;

use crate::support::{Finished, Shell, numbered};

fn flip(path: &Path, offset: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let offset = offset(&bytes);
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_mistyped_folder_is_not_taken_for_an_empty_store() {
    let shell = Shell::new();
    for call in ["get key", "delete key", "scan", "verify", "stats", "compact"] {
        shell.run(&call.split(' ').collect::<Vec<_>>()).exits(1).says("db: there is no store here");
    }
    assert!(!shell.path("db").exists());
}

#[test]
fn a_store_that_is_open_elsewhere_is_refused() {
    let shell = Shell::new();
    let _open = Store::open(shell.path("db")).unwrap();
    shell.run(&["put", "a", "1"]).exits(1).says("db: the store is in use");
    shell.run(&["get", "a"]).exits(1).says("db: the store is in use");
    shell.load("a\t1\n", &[]).exits(1).says("in use").says("nothing was loaded");
}

#[test]
fn a_damaged_block_is_named_and_the_others_still_read() {
    let shell = Shell::with_table(1000);
    let table = shell.file("table");
    flip(&table, |_| 100);
    let message = format!("{}: damaged at byte 0", table.file_name().unwrap().display());
    for call in [&["verify"][..], &["scan"], &["get", "key000001"]] {
        shell.run(call).exits(1).says(&message);
    }
    shell.run(&["get", "key000999"]).prints("value 999\n");
    assert!(
        numbered(1000).ends_with(shell.run(&["scan", "--from", "key000200"]).succeeds().stdout())
    );
}

#[test]
fn a_damaged_filter_changes_no_answer_and_compact_mends_it() {
    let shell = Shell::with_table(1000);
    flip(&shell.file("table"), |bytes| bytes.windows(4).position(|w| w == b"FSSB").unwrap() + 99);
    shell.run(&["get", "key000007"]).says("\"maybe\"").prints("value 7\n");
    shell.run(&["verify"]).exits(1).says("filter");
    shell.run(&["compact"]).succeeds();
    shell.run(&["verify"]).succeeds();
    assert_eq!(shell.scan(), numbered(1000));
}

#[test]
fn a_torn_log_is_dropped_with_a_warning() {
    let shell = Shell::new();
    shell.run(&["put", "a", "1"]).succeeds();
    fs::File::options().append(true).open(shell.file("wal")).unwrap().write_all(b"torn").unwrap();
    shell.run(&["get", "a"]).says("torn tail").prints("1\n");
}

#[test]
fn a_load_that_the_disk_refuses_keeps_as_many_records_as_it_says() {
    let shell = Shell::new();
    fs::write(shell.path("in.tsv"), numbered(20_000)).unwrap();
    let script = "trap '' XFSZ; ulimit -f 200; exec \"$0\" store load in.tsv --dir db";
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_forestall")]).current_dir(shell.path(""));
    let run = Finished::from(command.output().unwrap());

    let kept = shell.scan();
    let count = kept.lines().count();
    assert_eq!(kept, numbered(count as u32));
    let told = format!("stopped after loading {},{:03} records", count / 1000, count % 1000);
    run.exits(1).says("cannot write").says(&told);
}

#[test]
fn a_killed_load_leaves_a_sound_store_with_the_first_records() {
    let shell = Shell::new();
    let records = numbered(30_000);
    let mut load = shell.command(&["load", "-"]).spawn().unwrap();
    // A pipe holds far less than this, so most of it has been stored when the write returns.
    load.stdin.as_mut().unwrap().write_all(records.as_bytes()).unwrap();
    load.kill().and_then(|()| load.wait()).unwrap();

    shell.run(&["verify"]).succeeds();
    let kept = shell.scan();
    assert!(!kept.is_empty() && records.starts_with(&kept));
    shell.run(&["put", "after", "the kill"]).succeeds();
}

//! Each command on an undamaged store.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::support::{Finished, Shell};

#[test]
fn a_value_is_put_replaced_and_deleted() {
    let shell = Shell::new();
    shell.run(&["put", "apple", "green"]).prints("");
    shell.run(&["put", "apple", "red"]).succeeds();
    shell.run(&["get", "apple"]).prints("red\n");
    shell.run(&["get", "apple", "-n"]).prints("red");

    shell.run(&["delete", "apple"]).succeeds();
    shell.run(&["delete", "never there"]).succeeds();
    shell.run(&["get", "apple"]).fails(1).says("no key \"apple\"");
    assert_eq!(shell.scan(), "");
}

#[test]
fn arguments_may_be_empty_negative_or_not_text() {
    let shell = Shell::new();
    for (key, value) in [(&b""[..], &b""[..]), (b"-1", b"-2.5"), (b"\xff\t", b"\xfe\n")] {
        let [key, value] = [key, value].map(OsStr::from_bytes);
        shell.run(&["put".as_ref(), key, value]).succeeds();
        let got = shell.run(&["get".as_ref(), key, "-n".as_ref()]);
        assert_eq!(got.exits(0).bytes(), value.as_bytes());
    }
    assert_eq!(shell.scan(), "$''\t\n-1\t-2.5\n$'\\xff\\t'\t$'\\xfe\\n'\n");
}

#[test]
fn a_scan_is_sorted_and_can_be_narrowed_or_reversed() {
    let shell = Shell::new();
    shell.load("b/2\t3\nc\t4\na\t1\nb/1\t2\n", &[]).succeeds();
    assert_eq!(shell.scan(), "a\t1\nb/1\t2\nb/2\t3\nc\t4\n");
    shell.run(&["scan", "--prefix", "b/", "--reverse"]).prints("b/2\t3\nb/1\t2\n");
    shell.run(&["scan", "--from", "b/2", "--below", "c"]).prints("b/2\t3\n");
}

#[test]
fn a_scan_keeps_no_writer_out_and_ends_quietly_when_its_pipe_closes() {
    let shell = Shell::with_table(20_000);
    let mut scan = shell.command(&["scan"]).spawn().unwrap();
    let mut output = scan.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    shell.run(&["put", "during", "the scan"]).succeeds();
    drop(output);
    Finished::from(scan.wait_with_output().unwrap()).exits(0).says_nothing();
}

#[test]
fn stats_verify_and_counters_describe_the_store() {
    let shell = Shell::with_table(1000);
    let stats = shell.run(&["stats", "--json"]).succeeds().stdout().to_owned();
    let stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
    assert_eq!((&stats["tables"], &stats["table_entries"]), (&1.into(), &1000.into()));
    assert_eq!(stats["table_bytes"], shell.file("table").metadata().unwrap().len());
    assert!(shell.run(&["stats"]).succeeds().stdout().contains(" 1000  Entries in tables"));
    assert!(shell.run(&["verify"]).succeeds().stdout().starts_with("ok: tables 1, entries 1000,"));

    let absent = ["get", "key000500x", "--counters", "--filters"];
    shell.run(&[&absent[..], &["on"]].concat()).exits(1).says("skipped 1").says(" blocks_read 0");
    shell.run(&[&absent[..], &["off"]].concat()).exits(1).says("skipped 0").says(" blocks_read 1");
}

#[test]
fn many_separate_puts_leave_few_files() {
    let shell = Shell::new();
    for n in 0..40 {
        shell.run(&["put", &format!("key{n}"), "value"]).succeeds();
    }
    assert_eq!(shell.scan().lines().count(), 40);
    assert!(shell.path("db").read_dir().unwrap().count() < 12);
}

#[test]
fn leaving_out_the_folder_is_a_wrong_call() {
    let output = Command::new(env!("CARGO_BIN_EXE_forestall")).args(["store", "scan"]).output();
    Finished::from(output.unwrap()).exits(2).says("--dir");
}

//! The steps of the Spark job refuse what would give a wrong report. spark/ tests the job itself.

use std::io::Write;
use std::process::Output;

use crate::support::{Folder, numbered};

const URLS: u8 = 4;

fn step(folder: &Folder, step: &str, input: &[u8]) -> Output {
    let mut child = folder.command(&["analyze", "log", "--json", "--step", step]).spawn().unwrap();
    // A step that refuses its input may not read all of it.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// The frames, by the layout in spec/spark.md.
fn frames(output: Output) -> Vec<Vec<u8>> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut rest = &output.stdout[..];
    let next = || {
        let len = u32::from_le_bytes(*rest.get(8..)?.first_chunk()?) as usize;
        Some(rest.split_off(..20 + len)?.to_vec())
    };
    std::iter::from_fn(next).collect()
}

#[track_caller]
fn assert_refused(output: Output, words: &str) {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{message}");
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_frame_of_another_version_or_with_any_damage_is_refused() {
    let folder = Folder::new();
    let batch = frames(step(folder.write("log", numbered(0..3)), "plan=1MB", b"")).concat();
    let flipped = |at: usize| {
        let mut batch = batch.clone();
        batch[at] ^= 2;
        step(&folder, "parse=1", &batch)
    };

    assert_refused(flipped(0), "not from `forestall analyze --step`");
    assert_refused(flipped(3), "in format 3, and this release reads 1");
    (4..24).chain([batch.len() - 1]).for_each(|at| assert_refused(flipped(at), "damaged"));
    assert_refused(step(&folder, "parse=1", &batch[..7]), "cut short");
    assert_refused(step(&folder, "sum", &batch), "meant for another step");
}

#[test]
fn a_frame_that_is_lost_or_comes_twice_gives_no_report() {
    let folder = Folder::new();
    let batches = frames(step(folder.write("log", numbered(0..30)), "plan=1kB", b""));
    let parsed = batches.iter().flat_map(|batch| frames(step(&folder, "parse=1", batch)));
    let (urls, others): (Vec<_>, Vec<_>) = parsed.partition(|frame| frame[4] == URLS);
    let review = frames(step(&folder, "review", &others.concat())).concat();
    let report = |urls: &[Vec<u8>]| {
        let surveyed = frames(step(&folder, "survey=1", &[&review[..], &urls.concat()].concat()));
        let sums = frames(step(&folder, "sum", &surveyed.concat()));
        step(&folder, "report", &[&review[..], &sums.concat()].concat())
    };

    assert_eq!(report(&urls).stdout, folder.analyze(&["log", "--json"]).stdout().as_bytes());
    assert_refused(report(&urls[1..]), "30 requests were read, but");
    assert_refused(report(&[&urls[..], &urls[..1]].concat()), "30 requests were read, but");
    assert_refused(step(&folder, "review", &others[1..].concat()), "a batch of logs is missing");
}

//! The summary and the page. tests/browser opens the page in a browser.

use std::fs;
use std::io::Write;

use crate::support::{Analyzed, Folder, get, numbered};

#[test]
fn the_summary_starts_with_the_conclusion_and_ends_with_the_configuration() {
    let log = get("/a", 200, 2_048) + &get("/b", 200, 1).repeat(3) + &get("/c", 404, 0).repeat(4);
    let ran = Folder::new().pipe(log.as_bytes(), &["-"]);
    let conclusion = "33.3% of URLs were asked for only once, so a cache that stores everything \
                      writes 2 KiB that nobody reads; 50.0% of requests were for paths";
    assert!(ran.exits(0).stdout().replace('\n', " ").starts_with(conclusion), "{}", ran.stdout());
    let mut headings = ran.stdout().lines().filter(|line| line.starts_with(char::is_alphabetic));
    assert_eq!(headings.next_back(), Some("Suggested configuration"));
    assert_eq!(ran.stderr, "");
}

#[test]
fn logged_text_cannot_steer_the_terminal() {
    let hostile = "\x1b]0;title\x07\u{9b}2J\u{202e}\x7f";
    let requests = |id| get(&format!("/{hostile}/{id}?{hostile}={}", id % 2), 200, 1);
    let log = [0, 1, 2, 3].map(requests).concat() + &get(&format!("/{hostile}"), 404, 1) + hostile;
    let folder = Folder::new();
    let name = format!("log{hostile}");
    for output in ["--ignore-host", "--json", "--html=-"] {
        let ran = folder.write(&name, &log).analyze(&[&name, output]);
        for text in [ran.exits(0).stdout(), &ran.stderr] {
            assert!(text.contains("x1B]0;title"), "{text}");
            assert!(!text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}', '\x7f']), "{text:?}");
        }
    }
}

#[test]
fn html_replaces_an_older_page_but_never_a_log() {
    let folder = Folder::new();
    folder.write("a.log", numbered(0..3)).write("b.log", numbered(0..3));
    for _ in 0..2 {
        assert_eq!(folder.analyze(&["a.log", "--json", "--html", "page"]).counts(["unique"]), [3]);
        assert!(fs::read_to_string(folder.path("page")).unwrap().starts_with("<!doctype html>"));
    }
    folder.analyze(&["--html", "a.log", "b.log"]).fails(1).says("a.log is there already");
    assert_eq!(fs::read_to_string(folder.path("a.log")).unwrap(), numbered(0..3));
    folder.analyze(&["a.log", "--html", "absent/page"]).fails(1).says("cannot write absent/page");
    folder.analyze(&["absent.log", "--html", "new.html"]).fails(1);
    assert!(!folder.path("new.html").exists());
}

#[test]
fn a_closed_pipe_ends_quietly_and_the_page_is_still_written() {
    let folder = Folder::new();
    let mut child = folder.command(&["analyze", "-", "--html", "page"]).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(numbered(0..3).as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && folder.path("page").exists());
    assert_eq!(output.stderr, b"wrote page\n");
}

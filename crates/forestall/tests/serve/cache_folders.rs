//! A cache folder that was not in use never brings back what was purged or written meanwhile.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::pages::{Pages, TOKEN, fetch};
use crate::running::{Running, forestall};

const BY_PURGE: u8 = 0;
const BY_WRITE: u8 = 3;

fn start(home: &TempDir, pages: &Pages, flags: &str) -> Running {
    let arguments = ["serve", "--origin", &pages.url, "--admit", "always", "--admin", "0"];
    let mut command = forestall(home.path(), &arguments);
    command.args(flags.split_whitespace()).env("FORESTALL_TOKEN", TOKEN);
    if !flags.contains("--listen") {
        command.args(["--listen", "0"]);
    }
    Running::on_its_own_ports(&mut command)
}

/// Leaves page 1 in the folder that `flags` lead to.
fn fill(home: &TempDir, pages: &Pages, flags: &str) {
    let edge = start(home, pages, flags);
    fetch(&edge.address, 1).unwrap();
    edge.stop(Signal::TERM);
}

fn free_port() -> u16 {
    forestall_testing::free_address().port()
}

#[test]
fn a_purge_or_a_write_without_the_disk_or_on_another_folder_holds_in_the_old_one() {
    let other_port = format!("--listen {}", free_port());
    for (usual, meanwhile) in [
        ("", "--disk 0"),
        ("", other_port.as_str()),
        ("", "--cache-dir other"),
        ("--cache-dir chosen", "--cache-dir chosen --disk 0"),
        ("--cache-dir chosen", "--disk 0"),
        ("--cache-dir chosen", ""),
    ] {
        for (way, signal) in [(BY_PURGE, Signal::KILL), (BY_WRITE, Signal::TERM)] {
            let home = TempDir::new().unwrap();
            let pages = Pages::serve(2);
            fill(&home, &pages, usual);

            let edge = start(&home, &pages, meanwhile);
            pages.change(&edge, 1, way).unwrap();
            edge.stop(signal);

            let edge = start(&home, &pages, usual);
            assert_eq!(fetch(&edge.address, 1).unwrap().version, 1, "{usual:?}, {meanwhile:?}");
            assert!(edge.warnings.contains("it missed a purge or a write"), "{}", edge.warnings);
        }
    }
}

#[test]
fn a_purge_holds_when_the_port_goes_back_to_its_earlier_origin() {
    let home = TempDir::new().unwrap();
    let [blue, green] = [2, 2].map(Pages::serve);
    let listen = format!("--listen {}", free_port());
    fill(&home, &blue, &listen);

    blue.change(&start(&home, &green, &listen), 1, BY_PURGE).unwrap();

    assert_eq!(fetch(&start(&home, &blue, &listen).address, 1).unwrap().version, 1);
}

#[test]
fn a_named_folder_needs_no_list_and_one_that_is_out_of_reach_is_marked_in_the_list() {
    let home = TempDir::new().unwrap();
    let pages = Pages::serve(2);
    let path = |name| home.path().join(name);
    fill(&home, &pages, "--cache-dir chosen");
    fs::remove_dir_all(path(".local")).unwrap();

    pages.change(&start(&home, &pages, "--cache-dir chosen --disk 0"), 1, BY_PURGE).unwrap();
    assert_eq!(fetch(&start(&home, &pages, "--cache-dir chosen").address, 1).unwrap().version, 1);

    fill(&home, &pages, "--cache-dir chosen");
    fs::rename(path("chosen"), path("unmounted")).unwrap();
    pages.change(&start(&home, &pages, ""), 1, BY_PURGE).unwrap();
    fs::rename(path("unmounted"), path("chosen")).unwrap();
    assert_eq!(fetch(&start(&home, &pages, "--cache-dir chosen").address, 1).unwrap().version, 2);
}

#[test]
fn a_folder_is_kept_if_nothing_was_purged_or_the_purge_was_another_edges() {
    let home = TempDir::new().unwrap();
    let [pages, unrelated] = [2, 2].map(Pages::serve);
    fill(&home, &pages, "");

    fill(&home, &pages, "--disk 0");
    unrelated.change(&start(&home, &unrelated, ""), 1, BY_PURGE).unwrap();
    let running = start(&home, &pages, "");
    pages.change(&start(&home, &pages, "--cache-dir beside"), 0, BY_PURGE).unwrap();
    running.stop(Signal::TERM);

    assert!(fetch(&start(&home, &pages, "").address, 1).unwrap().is_from_disk);
}

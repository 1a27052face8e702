//! The disk tier's folder, and a file system that is full.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::pages::{Pages, fetch};
use crate::running::{Running, SITE, forestall, run, until};

#[test]
fn with_no_flags_a_proxy_has_a_private_disk_tier_and_says_where() {
    let (home, pages) = (tempfile::tempdir().unwrap(), Pages::serve(1));
    let start = || Running::start(&mut forestall(home.path(), &["serve", "--origin", &pages.url]));
    let mut edge = start();

    let line = edge.next_message();
    let dir = Path::new(line.strip_prefix("forestall: caching up to 1.0 GiB on disk in ").unwrap());
    assert!(dir.starts_with(home.path().join(".cache/forestall")), "{line}");
    assert_eq!(fs::metadata(dir).unwrap().permissions().mode() & 0o777, 0o700);
    for _ in 0..2 {
        fetch(&edge.address, 0).unwrap();
    }
    assert_eq!(edge.stop(Signal::TERM).0, Some(0));

    assert!(fetch(&start().address, 0).unwrap().is_from_disk);
}

#[test]
fn a_folder_needs_no_disk_tier_and_a_proxy_does_without_its_usual_one() {
    let (home, pages) = (tempfile::tempdir().unwrap(), Pages::serve(1));
    drop(Running::start(&mut forestall(home.path(), &["serve", SITE])));
    assert!(!home.path().join(".cache").exists());

    fs::write(home.path().join(".cache"), "a file, where a folder should be").unwrap();
    let edge = Running::start(&mut forestall(home.path(), &["serve", "--origin", &pages.url]));

    assert!(edge.warnings.contains("going on with memory alone"), "{}", edge.warnings);
    assert!(fetch(&edge.address, 0).is_some());
}

#[test]
fn a_folder_that_is_in_use_or_somebody_elses_is_refused_and_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let serve = |dir| {
        forestall(home.path(), &["serve", "--origin", "http://127.0.0.1:9", "--cache-dir", dir])
    };
    let _first = Running::start(&mut serve("busy"));
    fs::create_dir(home.path().join("photos")).unwrap();
    fs::write(home.path().join("photos/cat.jpg"), "x").unwrap();

    for (dir, words) in [
        ("busy", "is in use by another edge"),
        ("photos", "holds \"cat.jpg\", which is not Forestall's"),
        ("photos/cat.jpg", "cannot write to the cache folder"),
    ] {
        let (code, _, said) = run(serve(dir).args(["--listen", "127.0.0.1:0", "--admin", "off"]));
        assert!(code == 1 && said.contains(words) && said.contains("--cache-dir"), "{said}");
    }
    assert_eq!(fs::read_dir(home.path().join("photos")).unwrap().count(), 1);
}

/// Runs itself again with a mount table of its own, in which `small` is a file system of 24 MiB.
fn on_a_small_file_system(name: &str, test: fn(&Path)) {
    if let Some(dir) = std::env::var_os("FORESTALL_SMALL_DIR") {
        return test(Path::new(&dir));
    }
    let dir = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=24m small "$FORESTALL_SMALL_DIR" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", name]);
    let (code, out, said) = run(command.env("FORESTALL_SMALL_DIR", dir.path()));
    assert!(code == 0 && out.contains("1 passed"), "{out}{said}");
}

fn start_in(small: &Path, pages: &Pages) -> Running {
    let (home, dir) = (std::env::temp_dir(), small.join("cache"));
    let arguments = ["serve", "--origin", &pages.url, "--admit", "always", "--memory", "1MiB"];
    let mut command = forestall(&home, &arguments);
    Running::start(command.arg("--cache-dir").arg(dir).env("FORESTALL_TOKEN", crate::pages::TOKEN))
}

#[test]
#[ignore = "needs Linux's user namespaces; `make test-disk` runs it"]
fn a_file_system_smaller_than_the_cap_is_used_as_a_smaller_cap() {
    on_a_small_file_system(
        "disk::a_file_system_smaller_than_the_cap_is_used_as_a_smaller_cap",
        |small| {
            let pages = Pages::serve(3000);
            let edge = start_in(small, &pages);

            (0..3000).for_each(|page| assert!(fetch(&edge.address, page).is_some()));
            until(|| edge.metric("disk_queued_bytes") == 0);

            assert!(edge.metric("disk_written_bytes_total") > 3 * (24 << 20));
            assert!(edge.metric("disk_bytes") > 12 << 20);
            assert_eq!(edge.metric("disk_discards_total") + edge.metric("disk_errors_total"), 0);
            edge.stop(Signal::TERM);
            assert!(fetch(&start_in(small, &pages).address, 2999).unwrap().is_from_disk);
        },
    );
}

#[test]
#[ignore = "needs Linux's user namespaces; `make test-disk` runs it"]
fn when_others_fill_the_disk_serving_goes_on_purges_hold_and_writing_resumes() {
    let name = "disk::when_others_fill_the_disk_serving_goes_on_purges_hold_and_writing_resumes";
    on_a_small_file_system(name, |small| {
        let (pages, hog) = (Pages::serve(2000), small.join("hog"));
        let fill_up = || assert!(fs::write(&hog, vec![1; 30 << 20]).is_err());
        let edge = start_in(small, &pages);
        (1..8).for_each(|page| assert!(fetch(&edge.address, page).is_some()));
        until(|| edge.metric("disk_writes_total") == 7);

        fill_up();
        (100..1000).for_each(|page| assert!(fetch(&edge.address, page).is_some()));
        assert!(edge.metric("disk_dropped_fills_total") > 0);
        // More than the last block of the index's log has room for.
        (0..300).for_each(|_| assert!(pages.change(&edge, 1, 0).is_some()));
        assert_eq!(edge.metric("disk_discards_total"), 0);
        drop(edge);

        fs::remove_file(&hog).unwrap();
        let edge = start_in(small, &pages);
        assert_eq!(fetch(&edge.address, 1).unwrap().version, 300);
        assert!(fetch(&edge.address, 2).unwrap().is_from_disk);
        drop(edge);

        // With not even its reserve left, it still starts, and no purge is lost.
        let tier = fs::read_dir(small.join("cache")).unwrap().flatten().find(|e| e.path().is_dir());
        fs::remove_file(tier.unwrap().path().join("reserve")).unwrap();
        fill_up();
        let edge = start_in(small, &pages);
        pages.change(&edge, 2, 0).unwrap();
        fs::remove_file(&hog).unwrap();
        let mut later = 1000..;
        until(|| {
            fetch(&edge.address, later.next().unwrap() % 2000).is_some()
                && edge.metric("disk_writes_total") > 0
        });
        drop(edge);
        assert_eq!(fetch(&start_in(small, &pages).address, 2).unwrap().version, 1);
    });
}

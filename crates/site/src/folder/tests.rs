//! Changes real folders, and compares what their filters and generations say with storage.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::*;

pub(super) struct Site {
    pub(super) folder: Folder,
    pub(super) root: PathBuf,
    home: TempDir,
}

pub(super) fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the change never showed");
        thread::sleep(Duration::from_micros(200));
    }
}

impl Site {
    /// The tests share a watcher, and one of them makes it lose events.
    pub(super) fn alone() -> MutexGuard<'static, ()> {
        static ALONE: Mutex<()> = Mutex::new(());
        lock(&ALONE)
    }

    /// Its root is a link. Other links may lead into `../shared`.
    pub(super) fn with_files(names: &[&str]) -> Site {
        let home = TempDir::new().unwrap();
        for folder in ["one", "two", "shared", "outside"] {
            fs::create_dir(home.path().join(folder)).unwrap();
        }
        let root = home.path().join("current");
        symlink("one", &root).unwrap();
        names.iter().for_each(|name| write(&root.join(name), name).unwrap());
        let folder = Folder::open(&root, &[home.path().join("shared")]).unwrap();
        let site = Site { folder, root, home };
        site.settle();
        site
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        write(&self.root.join(name), text).unwrap();
    }

    pub(super) fn may_contain(&self, path: &str) -> bool {
        self.folder.may_contain(&RequestPath::parse(path).unwrap())
    }

    /// Waits until every change so far has been dealt with. Events arrive in order, so it makes one.
    pub(super) fn settle(&self) {
        let is_idle = || {
            self.folder.state.pending.is_empty() && self.folder.filter_state() == FilterState::Ready
        };
        until(is_idle);
        let marker = format!("/marker-{}", fastrand::u64(..));
        self.write(&marker[1..], "");
        let path = RequestPath::parse(&marker).unwrap();
        let state = &self.folder.state;
        until(|| state.scanned.load().filter.as_ref().is_ok_and(|it| it.may_contain(&path)));
        until(is_idle);
    }

    /// What storage has for a path, and whether a watch covers it.
    fn read(&self, path: &RequestPath<'_>) -> (Option<String>, bool) {
        match self.folder.locate(path).unwrap() {
            Located::File(file) => (Some(io::read_to_string(&file.file).unwrap()), file.is_watched),
            Located::Redirect => (Some("a redirect".to_owned()), true),
            Located::Nothing => (None, true),
        }
    }

    fn resets(&self) -> u64 {
        self.folder.state.resets.load(SeqCst)
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap())?;
    fs::write(path, text)
}

const SEGMENTS: [&str; 4] = ["a", "b", "a.html", "index.html"];

fn random_place(site: &Site, random: &mut fastrand::Rng) -> PathBuf {
    let bases = ["current", "current", "current", "current/.data", "two", "shared", "outside"];
    let mut path = site.home.path().join(random.choice(bases).unwrap());
    for _ in 0..random.usize(0..3) {
        path.push(random.choice(&SEGMENTS[..2]).unwrap());
    }
    path.join(random.choice(SEGMENTS).unwrap())
}

/// Many of them fail, as a rename onto a folder does.
fn change_at_random(site: &Site, random: &mut fastrand::Rng) -> io::Result<()> {
    let one = random_place(site, random);
    let other = random_place(site, random);
    match random.u8(..40) {
        0..14 => write(&one, &random.u64(..).to_string()),
        14..17 => fs::remove_file(one),
        17..20 => fs::remove_dir_all(one),
        20..26 => fs::rename(one, other),
        26..30 => Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?),
        30..34 => symlink(one, other),
        34..38 => symlink(random.choice(["a", "../b", "b/a.html", "../.data/a"]).unwrap(), other),
        38 => {
            let next = site.home.path().join("next");
            symlink(random.choice(["one", "two"]).unwrap(), &next)?;
            fs::rename(next, &site.root)
        }
        _ => fs::create_dir_all(one),
    }
}

#[test]
fn after_random_changes_no_file_is_refused_and_no_old_bytes_are_current() {
    let _alone = Site::alone();
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |it| it.parse().unwrap());
    println!("SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let site = Site::with_files(&[]);
    let mut targets = vec!["/".to_owned()];
    for folder in ["", "/a", "/b", "/a/a", "/a/b", "/b/a", "/b/b", "/a/b/a"] {
        targets.extend(SEGMENTS.map(|name| format!("{folder}/{name}")));
        targets.push(format!("{folder}/a/"));
    }
    let mut memory = HashMap::new();
    let mut hits = 0;

    for round in 0..200 {
        for _ in 0..random.usize(1..12) {
            let _ = change_at_random(&site, &mut random);
            // A request that races with the change.
            let target = random.choice(&targets).unwrap();
            let path = RequestPath::parse(target).unwrap();
            let generation = site.folder.generation(path.as_bytes());
            memory.insert(target, (generation, site.read(&path).0));
        }
        site.settle();
        for target in &targets {
            let path = RequestPath::parse(target).unwrap();
            let generation = site.folder.generation(path.as_bytes());
            let stored = site.read(&path).0;
            assert!(stored.is_none() || site.may_contain(target), "{target} in round {round}");
            match memory.get(target) {
                Some((read, kept)) if site.folder.is_current(path.as_bytes(), *read) => {
                    assert_eq!(*kept, stored, "{target} in round {round}, read at {read:x}");
                    hits += 1;
                }
                _ => drop(memory.insert(target, (generation, stored))),
            }
        }
    }
    assert!(hits > 1000, "only {hits} reads were saved");
}

#[test]
fn a_change_evicts_only_itself_and_needs_no_scan() {
    let _alone = Site::alone();
    let names: Vec<_> = (0..1000).map(|n| format!("files/{n}.txt")).collect();
    let site = Site::with_files(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let resets = site.resets();
    let generation = site.folder.generation(b"/files/0.txt");

    site.write("files/0.txt", "changed");
    site.write("files/1.txt.gz", "a sibling");
    site.write("new/folder/page.html", "");
    site.settle();

    let is_evicted =
        |name: &str| !site.folder.is_current(format!("/{name}").as_bytes(), generation);
    assert!(is_evicted("files/0.txt") && is_evicted("files/1.txt"));
    assert!(site.may_contain("/new/folder/page") && !site.may_contain("/new/folder/other"));
    assert_eq!(site.resets(), resets);
    // Names share slots, so a few others go too. Once in 700 runs their folder's slot is hit.
    let evicted = names.iter().filter(|name| is_evicted(name)).count();
    let is_folder_hit = ["files/x", "files/y", "files/z"].into_iter().all(is_evicted);
    assert!(evicted < 30 || is_folder_hit && !["x", "y", "z"].into_iter().all(is_evicted));
}

#[test]
fn a_filter_that_has_filled_up_is_built_again() {
    let _alone = Site::alone();
    let site = Site::with_files(&[]);
    let resets = site.resets();

    (0..1100).for_each(|n| site.write(&n.to_string(), ""));
    site.settle();

    assert!(site.resets() > resets);
    assert!((0..1100).all(|n| site.may_contain(&format!("/{n}"))));
    assert!((1100..2200).filter(|n| site.may_contain(&format!("/{n}"))).count() < 2);
}

#[test]
fn a_new_hard_link_ends_the_trust_in_its_file() {
    let _alone = Site::alone();
    let site = Site::with_files(&["a.txt"]);
    let generation = site.folder.generation(b"/a.txt");

    fs::create_dir(site.root.join(".new")).unwrap();
    fs::hard_link(site.root.join("a.txt"), site.root.join(".new/b.txt")).unwrap();
    fs::rename(site.root.join(".new"), site.root.join("new")).unwrap();
    site.settle();

    assert!(!site.folder.is_current(b"/a.txt", generation));
    assert!(!site.read(&RequestPath::parse("/a.txt").unwrap()).1);
}

#[test]
fn a_folder_keeps_its_watches_when_another_with_the_same_root_is_closed() {
    let _alone = Site::alone();
    let site = Site::with_files(&["a/b.txt"]);
    let other = Folder::open(&site.root, &[]).unwrap();
    let state = Arc::downgrade(&other.state);
    drop(other);
    until(|| state.strong_count() == 0);

    site.write("a/c.txt", "");
    site.settle();

    assert!(site.may_contain("/a/c.txt"));
}

#[test]
fn while_a_busy_folder_is_scanned_its_new_files_pass_and_another_folder_is_updated() {
    let _alone = Site::alone();
    let busy = Site::with_files(&[]);
    let other = Site::with_files(&[]);
    let resets = busy.resets();

    // Its next job stops at this lock, so its names pile up.
    let stopped = busy.folder.state.updates.stop();
    for n in 0..2 * updates::PENDING_MAX + 1 {
        busy.folder.state.changed(format!("/{n}").as_bytes(), updates::Change::Entry);
    }
    busy.write("new.txt", "");
    other.write("new.txt", "");
    other.settle();

    assert!(busy.resets() > resets && busy.may_contain("/new.txt"));
    assert!(other.may_contain("/new.txt") && !other.may_contain("/other.txt"));
    drop(stopped);
    busy.settle();
    assert!(busy.may_contain("/new.txt") && !busy.may_contain("/other.txt"));
}

//! When a mounted ConfigMap or Secret starts a reload.

use std::fs;
use std::os::unix::fs::symlink;

use forestall_edge::config::{ConfigWatch, Flags, Settings, Source};
use forestall_testing::Scratch;

use super::{ROUTE, folder_of};

/// Gives a volume a new version, in the kubelet's steps.
fn update(folder: &Scratch, volume: &str, files: &[(&str, &str)]) {
    let version = format!("..{}", fastrand::u64(..));
    let path = |name: &str| folder.path(&format!("{volume}/{name}"));
    fs::create_dir_all(path(&version)).unwrap();
    for (name, text) in files {
        folder.write(&format!("{volume}/{version}/{name}"), text);
    }
    symlink(&version, path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !path(name).is_symlink()) {
        symlink(format!("..data/{name}"), path(name)).unwrap();
    }
}

fn load(folder: &Scratch, name: &str) -> Settings {
    Settings::new(&Source::File(folder.path(name)), &Flags::default()).unwrap()
}

fn reloads(watch: &mut ConfigWatch) -> usize {
    (0..5).filter(|_| watch.poll()).count()
}

#[test]
fn each_new_version_starts_one_reload_even_if_it_is_wrong() {
    let folder = Scratch::default();
    update(&folder, "etc", &[("edge.toml", ROUTE)]);
    let mut watch = ConfigWatch::new(&load(&folder, "etc/edge.toml"));
    assert_eq!(reloads(&mut watch), 0);

    for text in ["wrong", ROUTE] {
        update(&folder, "etc", &[("edge.toml", text)]);
        assert_eq!(reloads(&mut watch), 1);
    }
}

#[test]
fn a_version_that_arrives_while_the_settings_are_applied_is_not_missed() {
    let folder = Scratch::default();
    update(&folder, "etc", &[("edge.toml", ROUTE)]);
    let settings = load(&folder, "etc/edge.toml");

    update(&folder, "etc", &[("edge.toml", ROUTE)]);

    assert_eq!(reloads(&mut ConfigWatch::new(&settings)), 1);
}

#[test]
fn it_waits_for_the_links_that_follow_the_swap() {
    let folder = folder_of(&[("edge.toml", &format!("include = 'sites/*.toml'\n{ROUTE}"))]);
    update(&folder, "sites", &[]);
    let mut watch = ConfigWatch::new(&load(&folder, "edge.toml"));

    update(&folder, "sites", &[]);
    assert!(!watch.poll());
    folder.write("sites/..data/new.toml", "");
    symlink("..data/new.toml", folder.path("sites/new.toml")).unwrap();

    assert!(!watch.poll());
    assert!(watch.poll());
}

#[test]
fn a_volume_counts_if_any_key_names_a_file_in_it_even_through_a_link() {
    let folder = folder_of(&[("edge.toml", &format!("{ROUTE}deny_file = 'link'"))]);
    update(&folder, "lists", &[("blocked", "192.0.2.1")]);
    update(&folder, "unused", &[]);
    symlink("lists/blocked", folder.path("link")).unwrap();
    let mut watch = ConfigWatch::new(&load(&folder, "edge.toml"));

    update(&folder, "unused", &[]);
    assert_eq!(reloads(&mut watch), 0);

    update(&folder, "lists", &[("blocked", "192.0.2.2")]);
    assert_eq!(reloads(&mut watch), 1);
}

#[test]
fn a_reload_that_failed_for_a_late_secret_is_tried_again_when_that_arrives() {
    let folder = Scratch::default();
    update(&folder, "etc", &[("edge.toml", ROUTE)]);
    update(&folder, "secrets", &[]);
    let mut watch = ConfigWatch::new(&load(&folder, "etc/edge.toml"));

    update(&folder, "etc", &[("edge.toml", &format!("{ROUTE}deny_file = '../secrets/blocked'"))]);
    assert_eq!(reloads(&mut watch), 1);

    update(&folder, "secrets", &[("blocked", "192.0.2.1")]);
    assert_eq!(reloads(&mut watch), 1);
}

#[test]
fn an_ordinary_file_that_is_being_edited_is_never_read_unasked() {
    for edited in ["edge.toml", "sites/new.toml"] {
        let main = format!("include = 'sites/*.toml'\n{ROUTE}deny_file = 'lists/blocked'");
        let folder = folder_of(&[("edge.toml", &main), ("sites/old.toml", "")]);
        update(&folder, "lists", &[("blocked", "192.0.2.1")]);
        let mut watch = ConfigWatch::new(&load(&folder, "edge.toml"));

        folder.write(edited, "# Half saved");
        assert_eq!(reloads(&mut watch), 0);

        update(&folder, "lists", &[("blocked", "192.0.2.2")]);
        assert_eq!(reloads(&mut watch), 0);
    }
}

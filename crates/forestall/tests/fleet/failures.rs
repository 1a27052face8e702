//! Edges that were away, and NATS that is down or has lost purges.

use std::fs;
use std::process::Command;

use crate::scene::Page::{Fetched, Hit};
use crate::scene::{Scene, current, get, send, stop};
use crate::support::{Server, assert_says, eventually};

/// Stops an edge once its disk has pages 0 and 1, and its position.
pub(crate) fn stop_when_stored(scene: &Scene, at: usize, keys: &str) {
    let edge = scene.warm(at, keys);
    let sequence = format!("-{}-", edge.metric("fleet_sequence"));
    eventually("the position is saved", || {
        let tiers = fs::read_dir(scene.home.path(crate::scene::NAMES[at])).unwrap().flatten();
        let mut saved = tiers.filter_map(|tier| fs::read_to_string(tier.path().join("fleet")).ok());
        saved.any(|position| position.contains(&sequence))
    });
    stop(edge);
}

fn assert_dropped(edge: &Server, why: &str) {
    eventually("the cache is dropped", || edge.metric("fleet_cache_drops_total") > 0.0);
    assert_says(&edge.log(), why);
}

#[test]
#[ignore = "needs nats-server"]
fn an_edge_that_was_away_catches_up_and_keeps_the_rest() {
    let mut scene = Scene::new();
    let a = scene.warm(0, "");
    scene.change(&a, 2);
    stop_when_stored(&scene, 1, "");
    scene.change(&a, 0);
    scene.nats.start();

    let b = scene.start(1, "");

    assert_eq!(get(&b, 0), Fetched(1));
    assert_eq!(get(&current(b), 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn an_edge_that_starts_without_nats_uses_nothing_from_before_and_loses_nothing() {
    let scene = Scene::new();
    stop_when_stored(&scene, 0, "");
    scene.links[0].cut(true);

    let a = scene.start(0, "max_lag = '1h'");

    assert_eq!(get(&a, 0), Fetched(0));
    eventually("it caches what it has fetched since", || get(&a, 0) == Hit(0));
    let explained = scene.home.run(&format!("explain http://localhost/1/ --admin {}", a.admin())).1;
    assert_says(&explained, "may have missed purges");
    scene.links[0].cut(false);
    assert_eq!(get(&current(a), 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn an_edge_that_missed_more_than_the_stream_keeps_drops_its_cache() {
    let scene = Scene::new();
    let a = scene.warm(0, "keep = 2");
    stop_when_stored(&scene, 1, "");
    for page in [0, 2, 3] {
        scene.change(&a, page);
    }

    let b = current(scene.start(1, ""));

    assert_dropped(&b, "no longer has purges that this edge missed");
    assert_eq!([get(&b, 0), get(&b, 1)], [Fetched(1), Fetched(0)]);
    assert_eq!((get(&a, 1), a.metric("fleet_cache_drops_total")), (Hit(0), 0.0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_that_is_made_anew_drops_every_cache() {
    let scene = Scene::new();
    let a = scene.warm(0, "max_lag = '2s'");
    stop_when_stored(&scene, 1, "");

    scene.nats.ask("$JS.API.STREAM.DELETE.forestall_default_purges", "");

    for edge in [a, scene.start(1, "")] {
        assert_dropped(&edge, "made anew");
        assert_eq!(get(&current(edge), 1), Fetched(0));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_that_is_made_anew_while_an_edge_is_away_is_noticed_though_its_numbers_fit() {
    let scene = Scene::new();
    stop_when_stored(&scene, 1, "");
    scene.nats.ask("$JS.API.STREAM.DELETE.forestall_default_purges", "");
    let a = scene.warm(0, "");
    scene.change(&a, 2);

    let b = current(scene.start(1, ""));

    assert_dropped(&b, "made anew");
    assert_eq!(get(&b, 1), Fetched(0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_restart_an_edit_and_a_restart_of_nats_drop_no_cache() {
    let mut scene = Scene::new();
    let a = scene.warm(0, "");
    // Before any purge, so it knows the stream only by its marker.
    stop_when_stored(&scene, 1, "");
    scene.change(&a, 0);

    scene.nats.start();
    let mut info = scene.nats.ask("$JS.API.STREAM.INFO.forestall_default_purges", "");
    info["config"]["max_msgs"] = 5000.into();
    scene.nats.ask("$JS.API.STREAM.UPDATE.forestall_default_purges", &info["config"].to_string());
    scene.nats.start();

    let now = scene.nats.ask("$JS.API.STREAM.INFO.forestall_default_purges", "");
    println!("the stream was created at {}, and now at {}", info["created"], now["created"]);
    let b = current(scene.start(1, ""));
    eventually("both confirm", || scene.purge(&b, "--tag none --wait").1.contains("2 of 2"));
    for edge in [a, b] {
        assert_eq!([get(&edge, 0), get(&edge, 1)], [Fetched(1), Hit(0)]);
        assert_eq!(edge.metric("fleet_cache_drops_total"), 0.0);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_that_is_restored_from_a_backup_is_noticed_though_its_numbers_fit() {
    let mut scene = Scene::new();
    let data = scene.nats.data();
    let backup = scene.home.path("backup");
    stop(scene.warm(0, ""));
    let purge = |scene: &Scene, page: usize| {
        let message = format!(r#"{{"version": 1, "urls": ["/{page}/"]}}"#);
        scene.nats.ask("forestall.default.purges", &message);
    };
    scene.nats.kill();
    assert!(Command::new("cp").arg("-R").args([&data, &backup]).status().unwrap().success());
    scene.nats.start();
    purge(&scene, 2);
    stop_when_stored(&scene, 1, "");

    scene.nats.kill();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(backup, data).unwrap();
    scene.nats.start();
    scene.origin.change(0);
    purge(&scene, 0);
    purge(&scene, 3);

    let b = current(scene.start(1, ""));
    assert_eq!(get(&b, 0), Fetched(1));
    assert_dropped(&b, "has lost purges");
}

#[test]
#[ignore = "needs nats-server"]
fn a_purge_that_cannot_be_read_drops_the_cache() {
    let scene = Scene::new();
    let a = scene.warm(0, "");

    scene.nats.ask("forestall.default.purges", r#"{"version": 2, "patterns": ["/0/"]}"#);

    assert_dropped(&a, "version 2 is too new");
    assert_eq!(get(&a, 1), Fetched(0));
}

#[test]
#[ignore = "needs nats-server"]
fn without_nats_an_edge_serves_on_and_then_only_what_is_young() {
    let mut scene = Scene::new();
    let lenient = scene.warm(0, "max_lag = '1h'");
    let strict = scene.warm(1, "max_lag = '1s'");

    scene.nats.kill();
    scene.origin.change(0);

    eventually("it stops using the old page", || get(&strict, 0) == Hit(1));
    assert_eq!(strict.metric("fleet_current"), 0.0);
    assert_eq!(get(&lenient, 0), Hit(0));
    scene.nats.start();
    let strict = current(strict);
    eventually("it is cached", || get(&strict, 1) == Hit(0));
    assert_eq!(strict.metric("fleet_cache_drops_total"), 0.0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_purge_while_nats_is_down_says_so_and_is_sent_later() {
    let mut scene = Scene::new();
    let [a, b] = [0, 1].map(|at| scene.warm(at, "max_lag = '1h'"));
    scene.nats.kill();
    scene.origin.change(0);

    let (head, body) = send(a.address(), "PURGE /0/", "", "").unwrap();

    assert_says(&head, " 503 ");
    assert_says(&body, "in force on this edge, but has not reached the others");
    assert_eq!([get(&a, 0), get(&b, 0)], [Fetched(1), Hit(0)]);
    assert_eq!(a.metric("fleet_unsent"), 1.0);
    scene.nats.start();
    eventually("the other edge has it", || get(&b, 0) == Hit(1));
    assert_eq!(get(&b, 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_purge_and_a_write_while_nats_is_down_outlast_a_stop_and_a_kill() {
    for end in [stop, drop] {
        let mut scene = Scene::new();
        let [a, b] = [0, 1].map(|at| scene.warm(at, "max_lag = '1h'"));
        eventually("it is cached", || get(&b, 2) == Hit(0));
        scene.nats.kill();
        scene.origin.change(0);
        scene.origin.change(1);

        assert_says(&scene.purge(&a, "--tag page-0").2, "it is saved, and will be sent");
        send(a.address(), "POST /1/", "", "").unwrap();
        eventually("the write is saved", || saved_outboxes(&scene).contains("localhost/1/"));
        end(a);
        // Neither a second start without NATS nor the loss of the cache loses them.
        end(scene.start(0, ""));
        fs::remove_dir_all(scene.home.path("a")).unwrap();
        scene.nats.start();
        let _a = scene.start(0, "");

        eventually("the other edge has both", || [get(&b, 0), get(&b, 1)] == [Hit(1), Hit(1)]);
        assert_eq!(get(&b, 2), Hit(0));
        eventually("they are struck off", || !saved_outboxes(&scene).contains("page-0"));
    }
}

pub(crate) fn saved_outboxes(scene: &Scene) -> String {
    let files = fs::read_dir(scene.home.path(".local/state/forestall/outbox")).unwrap().flatten();
    files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn a_purge_that_neither_nats_nor_the_outbox_has_says_so() {
    let mut scene = Scene::new();
    let a = scene.warm(0, "outbox_dir = 'token/outbox'");
    scene.nats.kill();

    let (code, _, complaint) = scene.purge(&a, "--url /0/");

    assert_eq!(code, 1);
    assert_says(&complaint, "it could not be saved, and is lost if this edge stops first");
    assert_says(&a.log(), "set `outbox_dir` under [fleet]");
}

#[test]
#[ignore = "needs nats-server"]
fn a_child_does_not_refill_from_a_parent_that_lacks_its_purge() {
    let scene = Scene::new();
    let parent = scene.warm(0, "max_lag = '1h'\n[clients]\nchild_edges = ['127.0.0.1']");
    let above = format!("[origins.above]\nservers = 'http://{}'\nparents = true", parent.address());
    let child = current(scene.start_before("above", 1, &above));
    scene.origin.change(1);
    assert_eq!(get(&child, 1).version(), 0, "the parent's cache is used");
    scene.links[0].cut(true);

    scene.change(&child, 0);

    assert_eq!(get(&parent, 0), Hit(0));
    assert_eq!(get(&child, 0).version(), 1);
}

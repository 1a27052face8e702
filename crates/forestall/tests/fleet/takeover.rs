//! Two processes of one edge, with one name and one outbox folder, as during an upgrade.

use forestall_testing::{Signal, send_signal};

use crate::failures::saved_outboxes;
use crate::scene::Page::{Fetched, Hit};
use crate::scene::{Scene, current, get, send, stop};
use crate::support::{Server, eventually};

/// The old process, the new one, and another edge.
fn overlapping(scene: &Scene) -> [Server; 3] {
    let old = scene.warm(0, "max_lag = '1h'");
    let new = current(scene.start_sibling());
    [old, new, scene.warm(1, "max_lag = '1h'")]
}

fn assert_a_is_silent(scene: &Scene, other: &Server) {
    eventually("only the other edge confirms", || {
        let (code, said, complaint) = scene.purge(other, "--tag none --wait 1s");
        assert_eq!(code, 1, "{said}");
        said == "purged on 1 of 2 edges\n" && complaint.contains("no answer from a;")
    });
}

#[test]
#[ignore = "needs nats-server"]
fn an_edge_confirms_a_purge_only_when_both_of_its_processes_have_it() {
    let scene = Scene::new();
    let [old, new, other] = overlapping(&scene);

    for stalled in [&old, &new] {
        eventually("it is cached", || matches!(get(stalled, 0), Hit(_)));
        send_signal(&stalled.child, Signal::STOP);
        assert_a_is_silent(&scene, &other);
        send_signal(&stalled.child, Signal::CONT);

        let version = scene.origin.change(0);
        assert_eq!(scene.purge(stalled, "--url /0/ --wait 1m").1, "purged on 2 of 2 edges\n");
        assert_eq!([get(&old, 0), get(&new, 0)], [Fetched(version); 2]);
    }
    for process in [old, new] {
        assert!(!process.log().contains("another edge is also called"), "{}", process.log());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn the_edge_stays_on_the_roster_until_its_last_process_stops() {
    for end in [stop, drop] {
        let scene = Scene::new();
        let [old, new, other] = overlapping(&scene);

        // Stalled, the new process cannot undo a wrong sign-off.
        send_signal(&new.child, Signal::STOP);
        end(old);
        assert_a_is_silent(&scene, &other);
        send_signal(&new.child, Signal::CONT);

        assert_eq!(scene.purge(&other, "--all --wait 1m").1, "purged on 2 of 2 edges\n");
        stop(new);
        assert_eq!(scene.purge(&other, "--all --wait 1m").1, "purged on 1 of 1 edges\n");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn the_running_process_sends_what_the_other_leaves_unsent_and_its_own() {
    for end in [stop, drop] {
        let scene = Scene::new();
        let [old, new, other] = overlapping(&scene);
        eventually("it is cached", || get(&other, 2) == Hit(0));
        scene.links[0].cut(true);
        for (page, process) in [&old, &new].into_iter().enumerate() {
            scene.origin.change(page);
            send(process.address(), &format!("POST /{page}/"), "", "").unwrap();
            let url = format!("localhost/{page}/");
            eventually("the write is saved", || saved_outboxes(&scene).contains(&url));
        }
        assert_eq!([old.metric("fleet_unsent"), new.metric("fleet_unsent")], [1.0; 2]);

        end(old);
        scene.links[0].cut(false);

        eventually("the other edge has both", || [get(&other, 0), get(&other, 1)] == [Hit(1); 2]);
        assert_eq!(get(&other, 2), Hit(0));
        eventually("they are struck off", || !saved_outboxes(&scene).contains("localhost/"));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_takeover_keeps_the_cache_and_applies_the_purges_that_the_old_process_missed() {
    for flags in ["--cache-dir a --disk 32MiB", "--disk 0"] {
        let scene = Scene::new();
        let old = scene.warm(0, "max_lag = '1h'");
        let other = scene.warm(1, "max_lag = '1h'");
        assert_eq!(scene.purge(&other, "--tag none --wait 1m").1, "purged on 2 of 2 edges\n");
        scene.links[0].cut(true);
        scene.change(&other, 0);

        let new = scene.take_over(&old, flags);
        scene.links[0].cut(false);

        assert_eq!(scene.purge(&other, "--tag none --wait 1m").1, "purged on 2 of 2 edges\n");
        let new = current(new);
        assert_eq!([get(&new, 0), get(&new, 1)], [Fetched(1), Hit(0)], "{flags}");
    }
}

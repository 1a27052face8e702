//! What a write through one edge does to the others.

use crate::scene::Page::{Fetched, Hit};
use crate::scene::{Scene, get, send, stop};
use crate::support::eventually;

#[test]
#[ignore = "needs nats-server"]
fn writes_reach_every_edge_by_default_even_just_before_a_stop() {
    let scene = Scene::new();
    let [a, b] = [0, 1].map(|at| scene.warm(at, ""));

    for _ in 0..3 {
        let version = scene.origin.change(0);
        send(a.address(), "POST /0/", "", "").unwrap();
        eventually("the other edge has it", || get(&b, 0) == Hit(version));
    }
    let version = scene.origin.change(0);
    send(a.address(), "POST /0/", "", "").unwrap();
    stop(a);

    eventually("the other edge has the last", || get(&b, 0) == Hit(version));
    assert_eq!(get(&b, 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_flood_of_writes_is_one_message_and_a_url_like_a_pattern_is_only_a_url() {
    let scene = Scene::new();
    let [a, b] = [0, 1].map(|at| scene.warm(at, "max_lag = '1h'"));
    // With NATS out of reach, the count does not depend on how fast the writes come.
    scene.links[0].cut(true);
    eventually("it has noticed", || a.metric("fleet_connected") == 0.0);

    for write in 0..500 {
        send(a.address(), &format!("POST /2/*?{write}"), "", "").unwrap();
    }
    send(a.address(), "POST /0/", "", "").unwrap();
    scene.links[0].cut(false);

    eventually("the other edge has them", || get(&b, 0) == Fetched(0));
    eventually("all is sent", || a.metric("fleet_unsent") == 0.0);
    assert_eq!((a.metric("fleet_published_total"), get(&b, 1)), (1.0, Hit(0)));
}

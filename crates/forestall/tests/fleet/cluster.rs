//! Three NATS nodes, of which one is lost.

use crate::nats::Nats;
use crate::scene::Page::Hit;
use crate::scene::{Scene, get};
use crate::support::eventually;

/// The node that leads the stream of purges, once every replica is up to date.
fn leader(nats: &Nats) -> usize {
    let mut leader = None;
    eventually("the stream has a leader and two current replicas", || {
        let info = nats.ask("$JS.API.STREAM.INFO.forestall_default_purges", "");
        let replicas = info["cluster"]["replicas"].as_array().into_iter().flatten();
        leader = info["cluster"]["leader"].as_str().map(|name| name.parse().unwrap());
        leader.is_some() && replicas.filter(|replica| replica["current"] == true).count() == 2
    });
    leader.unwrap()
}

#[test]
#[ignore = "needs a current nats-server; `make test-fleet-cluster` runs it"]
fn current_purges_go_on_and_no_cache_is_dropped_when_a_follower_or_the_leader_is_lost() {
    let mut scene = Scene::around(Nats::of_size(3, ""));
    let edges = [0, 1, 2].map(|at| scene.warm(at, "max_lag = '1h'"));

    for (turn, steps_from_leader) in [1, 0, 0].into_iter().enumerate() {
        let lost = (leader(&scene.nats) + steps_from_leader) % 3;
        scene.nats.kill_node(lost);
        let version = scene.origin.change(0);

        // Only once, and perhaps during the election: the outbox has to deliver it.
        scene.purge(&edges[turn], "--url /0/");

        for edge in &edges {
            eventually("each edge has the purge", || get(edge, 0) == Hit(version));
        }
        eventually("all confirm", || {
            scene.purge(&edges[turn], "--tag none --wait").1 == "purged on 3 of 3 edges\n"
        });
        scene.nats.start_node(lost);
    }

    for edge in &edges {
        assert_eq!((get(edge, 1), edge.metric("fleet_cache_drops_total")), (Hit(0), 0.0));
    }
}

//! The limits that a NATS server or account sets.

use serde_json::json;

use crate::nats::Nats;
use crate::scene::{Scene, current};
use crate::support::{assert_says, eventually};

/// Stands in for so many edges.
fn add_consumers(nats: &Nats, count: usize) {
    let request = json!({
        "stream_name": "forestall_default_purges",
        "config": { "mem_storage": true, "inactive_threshold": 3_600_000_000_000_u64 },
    });
    for _ in 0..count {
        nats.ask("$JS.API.CONSUMER.CREATE.forestall_default_purges", &request.to_string());
    }
}

fn account_with(limits: &str) -> Nats {
    let user = "users: [{ user: edge, password: secret }]";
    let account = format!("accounts {{ A {{ {user}, jetstream {{ {limits} }} }} }}");
    Nats::of_size(1, &format!("{account}\nno_auth_user: edge"))
}

#[test]
#[ignore = "needs a current nats-server; `make test-fleet-cluster` runs it"]
fn current_edge_1001_gets_a_lease_also_on_a_stream_that_names_no_limit() {
    for is_made_by_edge in [true, false] {
        let scene = Scene::new();
        let _first = if is_made_by_edge {
            Some(current(scene.start(1, "")))
        } else {
            let stream = json!({
                "name": "forestall_default_purges",
                "subjects": ["forestall.default.purges"],
                "max_msgs": 12_345,
            });
            scene.nats.ask("$JS.API.STREAM.CREATE.forestall_default_purges", &stream.to_string());
            None
        };
        add_consumers(&scene.nats, 1000);

        let _edge = current(scene.start(0, ""));

        let info = scene.nats.ask("$JS.API.STREAM.INFO.forestall_default_purges", "");
        assert!(info["state"]["consumer_count"].as_u64() > Some(1000));
        assert_eq!(info["config"]["max_msgs"], if is_made_by_edge { 1_000_000 } else { 12_345 });
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_fleet_starts_within_its_accounts_limits() {
    for limits in [
        "max_bytes_required: true",
        "max_bytes_required: true, max_file: 100MB",
        "disk_max_stream_bytes: 10MB",
        "max_consumers: 50",
    ] {
        let scene = Scene::around(account_with(limits));

        let edge = current(scene.start(0, ""));

        let said = scene.purge(&edge, "--all").1;
        assert_eq!(said, "purged, and sent to the fleet\n", "{limits}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_edge_beyond_the_accounts_consumers_says_what_to_raise() {
    let scene = Scene::around(account_with("max_consumers: 1"));
    let _first = current(scene.start(0, ""));

    let second = scene.start(1, "");

    eventually("it is refused", || second.log().contains("no more consumers"));
    assert_says(&second.log(), "raise `max_consumers`");
}

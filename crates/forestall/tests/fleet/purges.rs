//! Purges in a fleet where nothing is wrong.

use serde_json::{Value, json};

use crate::nats::Nats;
use crate::scene::Page::{Fetched, Hit};
use crate::scene::{Scene, get, order, send, stop};
use crate::support::{assert_says, eventually};

#[test]
#[ignore = "needs nats-server"]
fn each_kind_of_purge_is_confirmed_by_every_edge_and_covers_no_more() {
    let scene = Scene::new();
    let edges = [0, 1, 2].map(|at| scene.warm(at, ""));

    for (turn, flags) in
        ["--url /0/", "--prefix http://localhost/0", "--tag page-0"].iter().enumerate()
    {
        let version = scene.origin.change(0);
        let (code, said, _) = scene.purge(&edges[turn], &format!("{flags} --wait 1m"));

        assert_eq!((code, said.as_str()), (0, "purged on 3 of 3 edges\n"));
        for edge in &edges {
            assert_eq!([get(edge, 0), get(edge, 1)], [Fetched(version), Hit(0)], "{flags}");
        }
    }
    let said = scene.purge(&edges[0], "--all --soft --wait 1m --json").1;
    let expected = json!({"accepted": 1, "all": true, "soft": true, "published": true, "confirmed": ["a", "b", "c"], "silent": []});
    assert_eq!(serde_json::from_str::<Value>(&said).unwrap(), expected);
    assert_says(&send(edges[2].address(), "GET /1/", "", "").unwrap().0, "fwd=stale");
}

#[test]
#[ignore = "needs nats-server"]
fn purge_ban_and_an_applications_own_message_reach_the_others() {
    let scene = Scene::new();
    let [a, b] = [0, 1].map(|at| scene.warm(at, ""));
    let purges: [&dyn Fn(); 4] = [
        &|| _ = send(a.address(), "PURGE /0/", "", ""),
        &|| _ = send(a.address(), "PURGE /0*", "", ""),
        &|| _ = send(a.address(), "BAN /", "Cache-Tags: x|page-0\r\n", ""),
        &|| _ = scene.nats.ask("forestall.default.purges", r#"{"version":1,"tags":["page-0"]}"#),
    ];

    for purge in purges {
        let version = scene.origin.change(0);
        purge();
        eventually("the other edge has it", || get(&b, 0) == Hit(version));
    }

    assert_eq!(get(&b, 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn local_purges_unshared_writes_and_other_fleets_are_kept_apart() {
    let scene = Scene::new();
    let a = scene.warm(0, "share_writes = false");
    let b = scene.warm(1, "");
    let stranger = scene.warm(2, "name = 'staging'");

    assert_eq!(scene.purge(&a, "--url /0/ --local").1, "purged\n");
    send(a.address(), "POST /0/", "", "").unwrap();
    assert_eq!(scene.purge(&a, "--tag none --wait 1m").1, "purged on 2 of 2 edges\n");
    assert_eq!([get(&a, 0), get(&b, 0)], [Fetched(0), Hit(0)]);

    scene.origin.change(1);
    send(b.address(), "POST /1/", "", "").unwrap();
    eventually("the write is shared", || get(&a, 1) == Hit(1));
    assert_eq!(get(&stranger, 1), Hit(0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_killed_edge_is_named_and_a_stopped_one_is_not_waited_for() {
    let scene = Scene::new();
    let [a, b, c] = [0, 1, 2].map(|at| scene.warm(at, ""));
    stop(b);
    drop(c);

    eventually("only the killed edge is silent", || {
        let (code, said, complaint) = scene.purge(&a, "--all --wait 1s");
        assert_eq!(code, 1);
        said == "purged on 1 of 2 edges\n" && complaint.contains("no answer from c;")
    });
    eventually("the admin port says the same", || {
        let (head, body) = order(a.admin(), r#"{"all": true, "wait": "1s"}"#).unwrap();
        head.contains(" 504 ") && body.contains(r#""silent":["c"]"#)
    });
    let report: Value =
        serde_json::from_str(&send(a.admin(), "GET /fleet", "", "").unwrap().1).unwrap();
    let names: Vec<_> =
        report["edges"].as_array().unwrap().iter().map(|edge| &edge["name"]).collect();
    assert_eq!(names, ["a", "c"]);

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| scene.purge(&a, "--all --wait 1m").1);
        let _back = scene.start(2, "");
        assert_eq!(waiting.join().unwrap(), "purged on 2 of 2 edges\n");
    });
}

#[test]
#[ignore = "needs nats-server"]
fn a_mebibyte_of_tags_is_split_and_a_purge_that_nats_cannot_take_is_widened() {
    let scene = Scene::around(Nats::with("max_payload: 100000"));
    let [a, b] = [0, 1].map(|at| scene.warm(at, ""));
    let purge = |tags: Vec<String>| {
        let (head, body) =
            order(a.admin(), &json!({"tags": tags, "wait": "1m"}).to_string()).unwrap();
        assert!(head.contains(" 200 "), "{body}");
    };

    purge((0..10_000).map(|n| format!("{n:0100}")).chain(["page-0".to_owned()]).collect());
    assert_eq!([get(&b, 0), get(&b, 1)], [Fetched(0), Hit(0)]);

    purge(vec!["t".repeat(200_000)]);
    assert_eq!(get(&b, 1), Fetched(0));
}

#[test]
#[ignore = "needs nats-server"]
fn two_edges_of_one_name_are_reported() {
    let scene = Scene::new();
    let a = scene.warm(0, "");

    // As on another machine.
    let settings = std::fs::read_to_string(scene.home.path("a.toml")).unwrap();
    scene.home.write("a.toml", settings.replace("[fleet]", "[fleet]\noutbox_dir = 'elsewhere'"));
    let _twin = scene.start_sibling();

    eventually("it is noticed", || a.log().contains("another edge is also called a"));
}

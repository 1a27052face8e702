//! What a fleet carries. Past each limit, an edge purges too much and never too little.

use std::thread;

use serde_json::json;

use crate::http::{FRESH, Origin};
use crate::nats::{Nats, NatsLink};
use crate::page::row;
use crate::support::{Home, MIB, Server, assert_says, eventually, many, route, x};

/// Two edges, each with `/kept` and `/changed` in its cache. A page's name is its tag.
struct Pair {
    edges: [Server; 2],
    links: [NatsLink; 2],
    nats: Nats,
    _home: Home,
}

impl Pair {
    fn new(keys: &str) -> Pair {
        let nats = Nats::with("");
        let home = Home::new();
        let origin =
            Origin::new(|it| it.reply(&format!("{FRESH}cache-tag: {}\r\n", &it.target()[1..]), ""));
        let links = [nats.link(), nats.link()];
        let edges = links.each_ref().map(|link| {
            let fleet = format!("[fleet]\nnats = '{}'\nmax_lag = '1h'\n{keys}\n", link.address);
            let edge = home.configured(&(fleet + &route(&format!("origin = '{}'", origin.url))));
            eventually("it has caught up", || edge.metric("fleet_current") == 1);
            for page in ["/kept", "/changed"] {
                eventually("it is stored", || edge.get(page).is_hit());
            }
            edge
        });
        Pair { edges, links, nats, _home: home }
    }

    /// Waits for the purges, and says whether the second edge still has the page that none named.
    fn has_kept_the_rest(&self) -> bool {
        let [first, second] = &self.edges;
        eventually("all are sent", || first.metric("fleet_unsent") == 0);
        let last = self.nats.ask("forestall.default.purges", r#"{"version":1,"tags":["last"]}"#);
        eventually("all have arrived", || second.metric("fleet_sequence") as u64 == last["seq"]);
        assert!(!second.get("/changed").is_hit());
        second.get("/kept").is_hit()
    }
}

#[test]
#[ignore = "needs NATS; `make test-limits` runs it"]
fn wait() {
    let most = row("Wait for a fleet").number();
    let pair = Pair::new("");
    let purge = |tag, seconds: usize| {
        pair.edges[0]
            .post("/purge", &json!({"tags": [tag], "wait": format!("{seconds}s")}).to_string())
    };
    purge("kept", 1000 * most).refused(400, "10m at most");
    assert_says(&purge("changed", most).ok(), r#""silent":[]"#);
    assert!(pair.has_kept_the_rest());
}

#[test]
#[ignore = "needs NATS; `make test-limits` runs it"]
fn names_in_a_message() {
    let most = row("Names in a message to the fleet").number();
    let pair = Pair::new("");
    let purge = |order: serde_json::Value| {
        let before = pair.edges[1].metric("fleet_sequence");
        pair.edges[0].post("/purge", &order.to_string()).ok();
        pair.edges[0].metric("fleet_sequence") - before
    };
    let words = |bytes: usize| many(bytes / 100, |n| format!("{n:099} "));

    assert_eq!(purge(json!({"tags": [words(most - 2000), "changed"]})), 1);
    assert!(purge(json!({"tags": [words(MIB - 20)]})) >= MIB / most);
    purge(json!({"urls": ["/a"], "tags": vec![""; 300_000]}));
    assert!(pair.has_kept_the_rest());
}

#[test]
#[ignore = "needs NATS; `make test-limits` runs it"]
fn purges_that_wait() {
    let most = row("Purges that wait for NATS").number();
    for (bytes, keeps) in [(8 * most, false), (most - MIB, true)] {
        let pair = Pair::new("");
        let purge = |tags: &[String]| {
            let order = json!({ "tags": tags }).to_string();
            pair.edges[0].post("/purge", &order).refused(503, "in force on this edge");
        };
        pair.links[0].cut(true);
        purge(&["changed".to_owned()]);
        for _ in 0..bytes.div_ceil(most) {
            thread::scope(|scope| {
                for _ in 0..bytes.min(most) / 1_000_000 {
                    scope.spawn(|| purge(&vec![x(10_000); 100]));
                }
            });
        }
        pair.links[0].cut(false);
        assert_eq!(pair.has_kept_the_rest(), keeps);
    }
}

#[test]
#[ignore = "needs NATS; `make test-limits` runs it"]
fn purges_that_are_kept() {
    row("Purges that NATS keeps").is("1,000,000");
    for (count, keeps) in [(1000, false), (98, true)] {
        let pair = Pair::new("keep = 100");
        pair.links[1].cut(true);
        for tag in std::iter::once("changed").chain(["other"].repeat(count)) {
            pair.edges[0].post("/purge", &json!({"tags": [tag]}).to_string()).ok();
        }
        pair.links[1].cut(false);
        assert_eq!(pair.has_kept_the_rest(), keeps);
    }
}

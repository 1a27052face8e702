//! What a publisher and its readers take. Past each limit an id passes, and is never called absent.

use std::io::{self, Read};
use std::thread;

use serde_json::{Value, json};

use crate::http::{Client, Origin, Response, request};
use crate::page::row;
use crate::support::{
    AUTHORIZATION, HUGE, Home, MEMORY, MIB, Server, assert_says, copy_large, eventually, repeated,
    route, x,
};

const PUBLISH: &str = "--source ids --key text --listen 0 --rate 1e-9 --every 1h";

/// A publisher of `things`, whose one id is `present`.
fn publisher(home: &Home, flags: &str) -> Server {
    home.write("ids", "present\n");
    let publisher = home.start(&format!("ids publish things {PUBLISH} {flags}"), 1);
    eventually("it gives claims", || publisher.metric("publisher_claiming") == 1);
    publisher
}

fn gate(home: &Home, publisher: &str, mode: &str, origin: &Origin) -> Server {
    let set = format!("[ids.things]\nurl = '{publisher}/sets/things'\nmode = '{mode}'\n");
    let keys = format!("origin = '{}'\nids = 'things'\nid_pattern = '.+'", origin.url);
    home.configured(&(set + &route(&keys).replace("/*", "/things/{id}")))
}

fn announce(publisher: &Server, ticket: &str, ids: &[String]) -> Response {
    let message = json!({"v": 1, "ticket": ticket, "ids": ids, "committed": false});
    publisher.post("/sets/things/announce", &message.to_string())
}

fn poll(client: &mut Client, query: &str) -> Value {
    let reply = client.get(&format!("/sets/things/feed?v=1&nonce=n{query}")).ok();
    serde_json::from_str(reply.lines().next().unwrap()).unwrap()
}

/// What a reader sends that holds the newest snapshot.
fn up_to_date(publisher: &Server) -> String {
    let reply = poll(&mut publisher.connect(), "");
    let epoch = reply["epoch"].as_str().unwrap();
    let offer = &reply["snapshot"];
    format!("&epoch={epoch}&snapshot={}&seq={}", offer["number"], offer["seq"])
}

#[test]
fn ids_and_names() {
    let id = row("Id").number();
    let name = row("Name of a set, ticket or reader").number();
    let origin = Origin::measuring();
    let home = Home::new();
    let publisher = publisher(&home, "--lease 500ms");

    announce(&publisher, "t", &[x(1), x(200 * id)]).refused(400, "4096 bytes");
    announce(&publisher, &x(10_000 * name), &[x(1)]).refused(400, "1 to 64");
    let reader = format!("/sets/things/feed?v=1&nonce=n&reader={}", x(500 * name));
    publisher.get(&reader).refused(400, "1 to 64");
    home.run(&format!("ids publish {} {PUBLISH}", x(1000 * name))).refused("1 to 64");
    assert_eq!(publisher.metric("publisher_ticket_ids"), 0);

    announce(&publisher, &x(name), &[x(id)]).ok();
    let edge = gate(&home, &format!("http://{}", publisher.address()), "enforce", &origin);
    eventually("it refuses", || edge.get("/things/x").is_filtered());
    edge.get(&format!("/things/{}", x(id))).ok();
}

#[test]
fn message() {
    let most = row("Message to a publisher").number();
    let home = Home::new();
    let publisher = publisher(&home, "--lease 50ms");
    let head = request(
        "POST /sets/things/announce",
        &format!("{AUTHORIZATION}Content-Length: {HUGE}\r\n"),
    );
    publisher.connect().ask(&head, repeated(" ", HUGE)).refused(413, "1 MiB");
    let nested = format!(r#"{{"v":1,"unknown":{}"#, "[".repeat(most - 100));
    publisher.post("/sets/things/announce", &nested).refused(400, "JSON");

    let ids: Vec<_> = (0..most / 1024 - 1).map(|n| format!("{n:01021}")).collect();
    announce(&publisher, "t", &ids).ok();
    assert_eq!(publisher.metric("publisher_ticket_ids"), ids.len());
}

#[test]
fn an_endless_reply_gives_no_claim() {
    let origin = Origin::measuring();
    let home = Home::new();
    let endless = Origin::new(|received| {
        received.send("HTTP/1.1 200 OK\r\n\r\n")?;
        copy_large(repeated("{", HUGE), received.stream).map(drop)
    });
    let edge = gate(&home, &endless.url, "enforce", &origin);
    eventually("the poll fails", || edge.metric("id_feed_failures_total") > 0);
    assert_says(&Client::to(edge.admin()).get("/ids").ok(), "too large");
    edge.get("/things/any").ok();
}

#[test]
#[ignore = "announces 90,000 ids; `make test-limits` runs it"]
fn reply() {
    let most = row("Reply from a publisher").number();
    let home = Home::new();
    // With room for them all, so that they come as additions.
    home.write("many", crate::support::many(400_000, |n| format!("old-{n}\n")));
    let publisher =
        home.start(&format!("ids publish things {}", PUBLISH.replace("ids", "many")), 1);
    eventually("it gives claims", || publisher.metric("publisher_claiming") == 1);
    let before = up_to_date(&publisher);
    let origin = Origin::measuring();
    let edge = gate(&home, &format!("http://{}", publisher.address()), "enforce", &origin);
    eventually("it refuses", || edge.get("/things/absent").is_filtered());

    let ids: Vec<_> = (0..90_000).map(|n| n.to_string()).collect();
    announce(&publisher, "t", &ids).ok();

    let reply = publisher.get(&format!("/sets/things/feed?v=1&nonce=n{before}")).ok();
    assert!((most / 4..=most).contains(&reply.len()), "{}", reply.len());
    ids.iter().step_by(999).for_each(|id| _ = edge.get(&format!("/things/{id}")).ok());
    eventually("it refuses", || edge.get("/things/absent").is_filtered());
}

#[test]
fn readers_and_the_longest_lease() {
    let most = row("Registered readers").number();
    let lease = row("Lease").number();
    let home = Home::new();
    let publisher = publisher(&home, &format!("--lease {lease}s"));
    home.run(&format!("ids publish other {PUBLISH} --lease {}s", 1000 * lease)).refused("and 1h");

    let held = up_to_date(&publisher);
    let mut client = publisher.connect();
    let mut has_claim = |n| poll(&mut client, &format!("{held}&reader=r{n}"))["valid_ms"] != 0;
    assert!((0..most).all(&mut has_claim));
    assert!(!(most..5 * most).any(&mut has_claim));
    assert!(has_claim(0));
}

#[test]
#[ignore = "announces a million ids; `make test-limits` runs it"]
fn ids_in_tickets() {
    let most = row("Ids in open tickets").number();
    let home = Home::new();
    let publisher = publisher(&home, "--lease 50ms");
    let open = |ticket: usize| {
        let ids: Vec<_> = (0..most / 10).map(|n| format!("{ticket}-{n}")).collect();
        announce(&publisher, &format!("t{ticket}"), &ids).ok();
    };

    (0..10).for_each(open);
    eventually("it gives claims", || publisher.metric("publisher_claiming") == 1);
    (10..100).for_each(open);
    assert_eq!(publisher.metric("publisher_claiming"), 0);

    let at = format!("--publisher {}", publisher.address());
    let tickets = home.run(&format!("ids tickets things {at}")).worked();
    home.run(&format!("ids done things {tickets} {at}")).worked();
    eventually("it gives claims again", || publisher.metric("publisher_claiming") == 1);
}

#[test]
#[ignore = "syncs 25,000 tickets; `make test-limits` runs it"]
fn listed_tickets() {
    let most = row("Tickets in one listing").number();
    let home = Home::new();
    let publisher = &publisher(&home, "--lease 50ms");
    let open = |tickets: std::ops::Range<usize>| {
        thread::scope(|scope| {
            for lane in (0..20).map(|first| tickets.clone().skip(first).step_by(20)) {
                scope.spawn(|| {
                    lane.for_each(|n| _ = announce(publisher, &format!("{n:064}"), &[x(1)]).ok())
                });
            }
        });
        let page = publisher.get_with("/sets/things/tickets", AUTHORIZATION).ok();
        assert!(page.len() < MIB && page.matches("\"0").count() == most);
        let all = home.run(&format!("ids tickets things --publisher {}", publisher.address()));
        assert_eq!(all.worked().lines().count(), tickets.end);
    };
    open(0..most);
    open(most..most * 5 / 2);
}

#[test]
#[ignore = "opens 16,500 connections; `make test-limits` runs it"]
fn connections() {
    let most = row("Connections to a publisher").number();
    let home = Home::new().with_memory(HUGE);
    let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    assert!(allowed.is_none_or(|count| count >= 20_000), "this needs `ulimit -Hn` of 20,000");
    let publisher = publisher(&home, "");
    let greet = |_| {
        let mut client = publisher.connect();
        client.get("/healthz").ok();
        client
    };
    let welcome: Vec<_> = (0..most).map(greet).collect();

    let mut crowd: Vec<_> = (0..100).map(|_| publisher.connect()).collect();
    crowd.iter_mut().for_each(|client| client.send(&request("GET /healthz", "")));
    let mut last = crowd.last().unwrap().0.get_ref();
    last.set_nonblocking(true).unwrap();
    thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(last.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    last.set_nonblocking(false).unwrap();

    drop(welcome);
    crowd.iter_mut().for_each(|client| _ = client.response().ok());
}

#[test]
#[ignore = "waits for 30 s; `make test-limits` runs it"]
fn hold_of_a_poll() {
    let most = row("Hold of a poll").time();
    let home = Home::new();
    let publisher = &publisher(&home, "");
    let held = &up_to_date(publisher);
    thread::scope(|scope| {
        for wait_ms in [most.as_millis() - 1000, (1 << 53) - 1] {
            scope.spawn(move || {
                let began = std::time::Instant::now();
                let reply = poll(&mut publisher.connect(), &format!("{held}&wait_ms={wait_ms}"));
                assert!(began.elapsed().as_millis() >= wait_ms.min(most.as_millis()));
                assert_ne!(reply["valid_ms"], 0);
            });
        }
    });
}

#[test]
fn body_before_an_announce() {
    let most = row("Body that is read before an announce").number();
    let home = Home::new();
    let publisher = publisher(&home, "--lease 50ms");
    let origin = Origin::measuring();
    let edge = gate(&home, &format!("http://{}", publisher.address()), "enforce", &origin);
    for (id, bytes) in [("a", MEMORY), ("b", most)] {
        let head = request(&format!("PUT /things/{id}"), &format!("Content-Length: {bytes}\r\n"));
        let measured = edge.connect().ask(&head, repeated("x", bytes)).ok();
        assert_eq!(measured, format!("target 9, body {bytes}"));
    }
    assert_eq!(edge.metric("id_announced_total"), 2);
}

#[test]
fn mismatches() {
    let most = row("Mismatches at `/ids`").number();
    let home = Home::new();
    let origin =
        Origin::new(|received| received.send("HTTP/1.1 410 Gone\r\ncontent-length: 0\r\n\r\n"));
    let publisher = publisher(&home, "--lease 1h");
    let edge = gate(&home, &format!("http://{}", publisher.address()), "shadow", &origin);
    eventually("it has a claim", || edge.metric("id_claiming") == 1);
    let mut client = edge.connect();

    for ids in [0..most, most..5 * most] {
        ids.clone().for_each(|n| assert_eq!(client.get(&format!("/things/gone-{n}")).status, 410));
        eventually("all are counted", || edge.metric("id_mismatched_total") == ids.end);
        assert_eq!(Client::to(edge.admin()).get("/ids").ok().matches("/gone-").count(), most);
    }
}

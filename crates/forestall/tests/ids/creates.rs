//! Rows made through one edge, and read back through another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::api::{Api, SQLITE};
use crate::support::*;

pub(crate) const ENFORCE: &str = "mode = 'enforce'\naudit_every = 1000000000";
pub(crate) const ROUTES: [&str; 2] = ["path = '/things/{id}'", "path = '/things'"];
const CLIENTS: u64 = 16;
/// No scan follows the first.
pub(crate) const ONE_SCAN: &str = "--source ids --key int --every 1h --lease 1s";

#[test]
fn every_create_can_be_read_back_at_once_while_rebuilds_run() {
    create_and_read_back(800, "scan", 0);
}

#[test]
fn in_strict_mode_that_holds_while_the_publisher_is_killed_and_restarted() {
    create_and_read_back(800, "strict", 2);
}

#[test]
#[ignore = "long; make test-ids-long runs it"]
fn a_hundred_thousand_creates_are_read_back() {
    create_and_read_back(100_000, "scan", 0);
    create_and_read_back(100_000, "strict", 10);
}

/// Half of the ids are the client's, and half the origin's. Deletes make the edges download.
fn create_and_read_back(creates: u64, mode: &str, kills: u64) {
    let home = Home::new();
    let start = Instant::now();
    let api = Api::on_sqlite(&home);
    let flags = format!("{SQLITE} --mode {mode} --every 200ms --lease 1s");
    let mut publisher = home.publish(&flags);
    let address = publisher.address().to_owned();
    let writing = home.edge(&address, ENFORCE, &api.address, &ROUTES).ready();
    let reading = home.serve("").ready();

    let [begun, gated, retried] = [(); 3].map(|()| AtomicU64::new(0));
    // On a fast machine the creates are over before a rebuild is, so they go on until one has been.
    let is_enough =
        || gated.load(Relaxed) > creates / 2 && reading.metric("id_downloads_total") > 1.0;
    let client = || {
        let mut overtime = None;
        let mut writer = Client::to(writing.address());
        let mut reader = Client::to(reading.address());
        while let n = begun.fetch_add(1, Relaxed)
            && (n < creates || !is_enough())
        {
            if n >= creates {
                let since = *overtime.get_or_insert_with(Instant::now);
                assert!(since.elapsed() < TIMEOUT, "the edge had too few claims or snapshots");
            }
            let own = format!("/things/{n}");
            let request = if n % 2 == 0 { format!("PUT {own}") } else { "POST /things".to_owned() };
            let mut created = writer.ask(&request);
            while created.status == 503 && kills > 0 {
                retried.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(50));
                created = writer.ask(&request);
            }
            assert_eq!(created.status, 201);
            let target = created.header("location").unwrap_or(&own);
            assert_eq!(reader.ask(&format!("GET {target}")).status, 200, "{target}");
            gated.fetch_add(reader.ask("GET /things/999999999").is_filtered().into(), Relaxed);
            if n % 50 == 0 {
                writer.ask(&format!("DELETE {target}"));
            }
        }
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        for kill in 1..=kills {
            while begun.load(Relaxed) < creates * kill / (kills + 1) && !clients[0].is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
            publisher.child.kill().unwrap();
            thread::sleep(Duration::from_millis(if kill % 2 == 0 { 1500 } else { 50 }));
            let again = format!("ids publish things --listen {address} --rate 1e-9 {flags}");
            eventually("it has its port again", || {
                home.start(&again, 1).map(|new| publisher = new).is_ok()
            });
        }
    });
    let creates = begun.into_inner() - CLIENTS;
    let gated = gated.into_inner();
    let downloads = reading.metric("id_downloads_total");
    println!(
        "{mode}: {creates} creates read back in {:.1?}, {gated} of them under a live claim; \
         {downloads} snapshots, {kills} kills, {retried:?} writes refused and tried again",
        start.elapsed()
    );
    eventually("no ticket is left", || publisher.metric("publisher_ticket_ids") == 0.0);
}

#[test]
fn a_location_is_followed_however_it_is_written() {
    let home = Home::new();
    let locations = [
        "/things/10",
        "things/11",
        "https://api.internal/things/12#top",
        "/v2/items/13.json",
        "/find?id=14",
        "",
    ];
    let next = Mutex::new(locations.into_iter());
    let api = Api::new(move |method, _| match method {
        "POST" => (201, next.lock().unwrap().next().unwrap().to_owned()),
        _ => (200, String::new()),
    });
    home.write("ids", "1\n");
    let publisher = home.publish(ONE_SCAN);
    let routes = [ROUTES[0], ROUTES[1], "path = '/find'\nid_query = 'id'"];
    let writing = home.edge(publisher.address(), ENFORCE, &api.address, &routes).ready();
    let reading = home.serve("").ready();
    for id in 10..15 {
        assert_eq!(writing.ask("POST /things").status, 201);
        assert_eq!(reading.ask(&format!("GET /things/{id}")).status, 200);
    }
    assert_eq!(writing.ask("POST /things").status, 201);
    assert_eq!(
        [writing.metric("id_announced_total"), writing.metric("id_unnamed_creates_total")],
        [5.0, 1.0]
    );
    eventually("others are refused", || reading.ask("GET /things/15").is_filtered());
}

#[test]
fn a_create_is_announced_even_if_its_client_has_left() {
    let home = Home::new();
    let (arrived, arrivals) = mpsc::channel();
    let (go_on, may_go_on) = mpsc::channel();
    let may_go_on = Mutex::new(may_go_on);
    let api = Api::new(move |_, _| {
        arrived.send(()).unwrap();
        let () = may_go_on.lock().unwrap().recv().unwrap();
        (201, "/things/7".to_owned())
    });
    home.write("ids", "1\n");
    let publisher = home.publish(ONE_SCAN);
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &ROUTES).ready();
    let mut client = Client::to(edge.address());
    client.send("POST /things", "");
    arrivals.recv().unwrap();
    drop(client);
    thread::sleep(Duration::from_millis(100));
    go_on.send(()).unwrap();
    eventually("it is announced", || edge.metric("id_announced_total") == 1.0);
}

#[test]
fn a_failed_announce_stops_only_a_write_that_needs_it_and_has_not_happened() {
    let home = Home::new();
    let api =
        Api::new(|method, _| (if method == "GET" { 200 } else { 201 }, "/things/8".to_owned()));
    home.write("ids", "1\n");
    home.write("wrong", "not-the-token");
    let scan = home.publish("--source ids --key int --lease 30s");
    let strict = home.publish("--source ids --key int --lease 30s --mode strict --state-dir other");
    for (publisher, keys, status) in [
        (&scan, ENFORCE, 201),
        (&strict, "", 201),
        (&strict, ENFORCE, 503),
        (&scan, "announce = 'required'", 503),
    ] {
        let keys = format!("{keys}\ntoken_file = 'wrong'");
        let edge = home.edge(publisher.address(), &keys, &api.address, &ROUTES).ready();
        let before = api.requests();
        assert_eq!(edge.ask("PUT /things/7").status, status, "{keys}");
        assert_eq!(api.requests() - before, u64::from(status == 201));

        assert_eq!(edge.ask("POST /things").status, 201);
        assert_eq!([7, 8].map(|id| edge.ask(&format!("GET /things/{id}")).status), [200, 200]);
        assert!(edge.metric("id_announce_failures_total") >= 2.0);
        assert_says(&edge.log(), "FORESTALL_TOKEN");
    }
}

#[test]
fn an_announce_to_a_second_publisher_is_tried_again_though_the_first_is_silent() {
    let home = Home::new();
    let api = Api::new(|_, _| (201, "/things/8".to_owned()));
    let first = Api::always(503);
    let tries = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&tries);
    // The second try gets a permanent refusal, which ends the retries.
    let second = Api::new(move |_, target| {
        let is_first = target.ends_with("announce") && counted.fetch_add(1, Relaxed) == 0;
        (if is_first { 503 } else { 422 }, String::new())
    });
    let keys = format!("announce_also = 'http://{}/sets/things'", second.address);
    let edge = home.edge(&first.address, &keys, &api.address, &ROUTES);
    assert_eq!(edge.ask("POST /things").status, 201);
    assert_eq!(tries.load(Relaxed), 2);
}

//! What the admin port takes. An order that is refused purges nothing.

use std::io::{self, Read};
use std::time::Duration;

use serde_json::json;

use crate::http::{Client, Origin, request};
use crate::page::row;
use crate::support::{
    AUTHORIZATION, HUGE, Home, MIB, Server, assert_says, eventually, many, repeated, x,
};

/// Tries an edge that has `/1` in its cache.
fn on_a_warm_edge(trial: impl FnOnce(&Server, &Home)) {
    let origin = Origin::sized();
    let home = Home::new();
    let edge = home.proxy(&origin, "");
    eventually("it is stored", || edge.get("/1").is_hit());
    trial(&edge, &home);
}

#[test]
fn head() {
    let most = row("Admin request head").number();
    on_a_warm_edge(|edge, _| {
        let with = |bytes| {
            let rest = repeated("x", bytes).chain(&b"\r\n\r\n"[..]);
            Client::to(edge.admin()).ask("GET /healthz HTTP/1.1\r\nx: ", rest)
        };
        assert_eq!([HUGE, 3 * most].map(|bytes| with(bytes).status), [431, 431]);
        with(most - 100).ok();
    });
}

#[test]
fn body() {
    let most = row("Admin request body").number();
    on_a_warm_edge(|edge, home| {
        let head = |framing: &str| request("POST /purge", &format!("{AUTHORIZATION}{framing}\r\n"));
        let declared = head(&format!("Content-Length: {HUGE}"));
        Client::to(edge.admin()).ask(&declared, io::empty()).refused(413, "1 MiB");
        let chunked = head("Transfer-Encoding: chunked") + &format!("{HUGE:x}\r\n{{\"all\":true");
        Client::to(edge.admin()).ask(&chunked, repeated(" ", HUGE)).refused(413, "1 MiB");

        // Most clients send all before they read.
        let mut client = Client::to(edge.admin());
        client.send(&(head(&format!("Content-Length: {}", 32 * most)) + &x(32 * most)));
        client.response().refused(413, "1 MiB");

        let tags = many(15, |_| format!(" --tag {}", x(100_000)));
        home.run(&format!("purge --admin {} --url /1 {tags}", edge.admin())).refused("1 MiB");
        edge.post("/purge", &"[".repeat(most)).refused(400, "JSON");
        assert!(edge.get("/1").is_hit());

        let urls = many(most / 16 - 2, |n| format!(r#""/other/{n:06}","#));
        let order = format!(r#"{{"urls":[{urls}"/1"]}}"#);
        assert!((most - 32..=most).contains(&order.len()));
        assert_says(&edge.post("/purge", &order).ok(), &(most / 16 - 1).to_string());
        assert!(!edge.get("/1").is_hit());
    });
}

#[test]
fn connections() {
    let most = row("Admin connections").number();
    // Without the limit, this crowd would take the descriptors that visitors need.
    let origin = Origin::sized();
    let home = Home::new().with_open_files(most + 64);
    let edge = home.proxy(&origin, "");
    let mut welcome: Vec<_> = (0..most).map(|_| Client::to(edge.admin())).collect();
    welcome.iter_mut().for_each(|client| _ = client.get("/healthz").ok());

    let mut crowd: Vec<_> = (0..100).map(|_| Client::to(edge.admin())).collect();
    crowd.iter_mut().for_each(|client| client.send(&request("GET /healthz", "")));
    assert_eq!(edge.get("/1").ok(), "x");
    let mut last = crowd.last().unwrap().0.get_ref().try_clone().unwrap();
    last.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    assert!(last.read(&mut [0]).is_err());
    last.set_read_timeout(None).unwrap();

    drop(welcome);
    crowd.iter_mut().for_each(|client| _ = client.response().ok());
}

#[test]
fn url() {
    let most = row("URL or prefix to purge").number();
    on_a_warm_edge(|edge, _| {
        let purge = |key: &str, bytes| {
            edge.post("/purge", &json!({ key: ["/1", format!("/{}", x(bytes - 1))] }).to_string())
        };
        for key in ["urls", "prefixes"] {
            eventually("it is stored", || edge.get("/1").is_hit());
            purge(key, MIB - 100).refused(400, "33 KiB");
            assert!(edge.get("/1").is_hit());
            purge(key, most).ok();
            assert!(!edge.get("/1").is_hit());
        }
    });
}

#[test]
fn headers_to_explain() {
    let most = row("Headers to explain").number();
    on_a_warm_edge(|edge, _| {
        let with = |count| {
            let headers: Vec<_> = (0..count).map(|n| format!("x{n}:")).collect();
            edge.post(
                "/explain",
                &json!({"url": "http://localhost/1", "headers": headers}).to_string(),
            )
        };
        with(300 * most).refused(400, "256 headers");
        assert_says(&with(most).ok(), "A hit");
    });
}

//! `replay --target`, against a cache of the test's own.

use std::net::TcpListener;
use std::sync::Barrier;

use serde_json::json;

use super::proxy::{Proxy, free_address};
use crate::support::{LogFolder, line, number};

/// Replies that never leave.
fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

#[test]
fn hits_are_counted_at_the_origin_and_objects_have_their_logged_sizes() {
    let proxy = Proxy::start(|_, _| {});
    let scratch = LogFolder::with_trace([(1, 300_000), (2, 0), (1, 300_000), (3, 7), (1, 300_000)]);
    let call = format!("{} --speed 100 --connections 1", proxy.call());

    let result = scratch.json(&call, 0);

    let run = &result["runs"][0];
    let figures = json!([run["requests"], run["hit_ratio"], run["origin_requests"]]);
    assert_eq!((figures, &run["origin_bytes"]), (json!([5, 0.4, 3]), &json!(300_007)));
    assert_eq!(result["planned_seconds"], 0.05);
    if cfg!(target_os = "linux") {
        let sample = &run["timeline"][0];
        assert!(number(&sample["process"]["memory_bytes"]) > 0.0, "the listener was found");
        assert!(sample["machine"]["load"].is_number() && sample["machine"]["io_wait"].is_number());
    }

    let (_, summary, _) = scratch.run(&call);
    let summary = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(summary.contains("already held 3 of the objects"), "{summary}");
}

#[test]
fn only_get_and_head_are_sent_and_only_to_the_target() {
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let other = elsewhere.local_addr().unwrap();
    let proxy = Proxy::start(move |head, reply| {
        if head.starts_with("GET /moved") {
            *reply = format!("HTTP/1.1 302 Found\r\nLocation: http://{other}/\r\n\r\n").into();
        }
    });
    let requests = ["GET /a b?c", "DELETE /a", "POST /a", "HEAD /a b?c", "GET /moved"];
    let lines = requests.map(|request| line(0, request, 200, 10));
    let absolute = LogFolder::with_log([line(0, &format!("GET http://{other}/far"), 200, 10)]);
    let call = format!("{} --speed 100 --connections 1", proxy.call());

    let result = LogFolder::with_log(lines).json(&call, 1);
    absolute.json(&call, 0);

    let heads = proxy.heads();
    let sent: Vec<_> = heads.iter().map(|head| head.split(" HTTP/").next().unwrap()).collect();
    assert_eq!(sent[..3], ["GET /a%20b?c", "HEAD /a%20b?c", "GET /moved"]);
    assert!(sent.len() == 4 && sent[3].starts_with("GET /"), "{sent:?}");
    assert!(heads.iter().all(|head| head.contains(&format!("host: {}\r\n", proxy.address))));
    assert_eq!(result["runs"][0]["wrong_statuses"], 1);
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err(), "nothing connected");
}

#[test]
fn one_path_under_two_hosts_is_two_objects() {
    let proxy = Proxy::start(|_, _| {});
    let lines = ["a.example", "b.example"].map(|h| format!("{h} {}", line(0, "GET /", 200, 9)));

    let result = LogFolder::with_log(lines).json(&format!("{} --speed 10", proxy.call()), 0);

    assert_eq!(result["runs"][0]["origin_requests"], 2);
    assert!(proxy.heads().iter().any(|head| head.starts_with("GET /@b.example/ ")));
}

#[test]
fn requests_leave_while_earlier_ones_are_unanswered() {
    let all_have_come = Barrier::new(50);
    let proxy = Proxy::start(move |_, _| _ = all_have_come.wait());

    let scratch = LogFolder::with_trace((0..50).map(|id| (id % 10, 10)));
    let result = scratch.json(&format!("{} --rate 200", proxy.call()), 0);

    assert_eq!(result["runs"][0]["overlapping_requests"], 40);
    // The first request was answered only after the last had left.
    assert!(number(&result["runs"][0]["latency_ms"]["max"]) >= 240.0);
}

#[test]
fn every_kind_of_wrong_reply_is_caught_and_fails_the_run() {
    let proxy = Proxy::start(|head, reply| match &head[..6] {
        "GET /1" => *reply.last_mut().unwrap() ^= 1,
        "GET /2" => *reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".into(),
        "GET /3" => *reply = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n".into(),
        "GET /4" => reply.truncate(50_000),
        _ => {}
    });
    let scratch = LogFolder::with_trace((0..5).map(|id| (id, 100_000)));

    let result = scratch.json(&format!("{} --rate 100 --connections 1", proxy.call()), 1);

    let run = &result["runs"][0];
    assert_eq!(
        json!([run["wrong_bodies"], run["wrong_statuses"], run["failed"]]),
        json!([2, 1, 1])
    );
    assert_eq!(run["problems"][0], json!({"url": "/1", "problem": "the body has wrong bytes"}));
}

#[test]
fn a_cache_that_never_answers_does_not_hold_the_run_up() {
    let proxy = Proxy::start(|_, _| hang());
    let scratch = LogFolder::with_trace((0..1000).map(|id| (id, 10)));
    let call = format!("{} --rate 10000 --connections 2 --timeout 3s --no-probe", proxy.call());

    let result = scratch.json(&call, 1);

    assert_eq!(
        json!([result["runs"][0]["failed"], result["runs"][0]["hit_ratio"]]),
        json!([1000, 0.0])
    );
}

#[test]
fn the_log_is_not_sent_to_a_cache_with_another_origin() {
    let proxy = Proxy::start(|_, _| {});
    let scratch = LogFolder::with_trace([(1, 10)]);
    let origin = free_address();

    let call = format!("replay log --target http://{} --origin-listen {origin}", proxy.address);
    scratch.refuses(&call, 1, &format!("make http://{origin} the cache's origin"));

    assert_eq!(proxy.heads(), [""; 0]);
}

#[test]
fn wrong_calls_are_explained() {
    let scratch = LogFolder::with_trace([(1, 10), (2, 10)]);
    let proxy = Proxy::start(|_, _| {});
    let call = proxy.call();
    let address = proxy.address;

    scratch.refuses("replay log", 2, "--compare");
    scratch.refuses(&format!("{call} --compare always"), 2, "cannot be used with");
    scratch.refuses(&format!("{call} --speed 0"), 2, "above 0");
    scratch.refuses(&format!("{call} --cache-dir missing"), 1, "cannot use the folder missing");
    scratch.refuses(&format!("replay log --target https://{address}"), 2, "plain HTTP");
    scratch.refuses(&format!("replay log --target http://{address}/shop"), 2, "only the host");
    let taken = format!("replay log --target http://{address} --origin-listen {address}");
    scratch.refuses(&taken, 1, "choose another with --origin-listen");
    scratch.refuses("replay log --compare lru", 2, "only `simulate` runs that");
    scratch.refuses("replay log --compare always --disk 1MB", 2, "at least 2 MiB");
}

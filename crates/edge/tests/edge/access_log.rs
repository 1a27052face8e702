//! Formats of one's own, a log for each site, and redaction.

use serde_json::{Value, json};

use crate::support::*;

fn logging(origin: &Origin, keys: &str) -> Edge {
    Edge::with_one_worker(&format!("{}[log]\naccess = 'main.log'\n{keys}", route_to(origin)))
}

#[tokio::test]
async fn a_line_says_where_a_request_went_and_why() {
    let origin = Origin::new(|request| match request.target.as_str() {
        "/mine" => ok(&["cache-control: private", "x-app: a", "x-app: b"], "mine"),
        "/plain" => ok(&[], "plain"),
        _ => ok(&[FRESH], "shared"),
    });
    let format = "{site} {route} {method} {path}{query} {query.q} {cookie.c} {status} {bytes} \
                  {cache_status} {miss_reason} {upstream} {upstream_status} {upstream_tries} \
                  [{response_header.x-app}] {{status}}";
    let edge = logging(&origin, &format!("format = '{format}'"));

    edge.get("/a?q=1").await;
    edge.get_with("/a?q=1", &["cookie: c=2"]).await;
    edge.get("/mine").await;
    edge.get("/plain").await;
    edge.send("POST", "/b", &[], "").await;
    edge.advance(61);
    edge.get("/a?q=1").await;
    edge.purge(r#"{"urls": ["/a?q=1"]}"#).await;
    edge.get("/a?q=1").await;

    let expected = [
        "GET /a?q=1 1 - 200 6 MISS not-cached URL 200 1 [-]",
        "GET /a?q=1 1 2 200 6 HIT - - - 0 [-]",
        "GET /mine - - 200 4 MISS private URL 200 1 [a, b]",
        "GET /plain - - 200 5 MISS no-lifetime URL 200 1 [-]",
        "POST /b - - 200 6 BYPASS method URL 200 1 [-]",
        "GET /a?q=1 1 - 200 6 EXPIRED expired URL 200 1 [-]",
        "GET /a?q=1 1 - 200 6 MISS purged URL 200 1 [-]",
    ];
    let whole =
        |line: &str| format!("default /* {} {{status}}", line.replace("URL", &origin.url()));
    assert_eq!(edge.logged("main.log", 7).await, expected.map(whole));
}

#[tokio::test]
async fn a_json_format_stays_valid_and_typed_whatever_a_client_sends() {
    let origin = Origin::counting(&[]);
    let format = r#"{
        "line": "{method} {header.x-a}{header.x-none}", "a": {header.x-a}, "none": {header.x-none},
        "status": {status}, "times": [{upstream_header_time_ms}, {upstream_time_ms}, {duration_ms}]
    }"#;
    let edge = logging(&origin, &format!("format = '''{format}'''"));

    edge.raw(b"GET / HTTP/1.0\r\nx-a: \",\"status\":1}\\\t\xff\r\n\r\n").await;

    let mut line: Value = serde_json::from_str(&edge.logged("main.log", 1).await[0]).unwrap();
    let times: Vec<f64> = serde_json::from_value(line["times"].take()).unwrap();
    assert!(times[0] > 0.0 && times.is_sorted(), "{times:?}");
    let sent = "\",\"status\":1}\\\t\u{fffd}";
    let expected = json!({"line": format!("GET {sent}"), "a": sent, "none": null, "status": 200, "times": null});
    assert_eq!(line, expected);
}

#[tokio::test]
async fn a_client_that_leaves_is_logged_with_the_upstream_that_it_waited_for() {
    let origin = Origin::waiting(|_| std::future::pending());
    let edge = logging(&origin, "format = '{status} {route} {upstream} {upstream_status}'");

    let connection = edge.ask("/slow", &[]).await;
    until(async || origin.count() == 1).await;
    drop(connection);

    assert_eq!(edge.logged("main.log", 1).await, [format!("499 /* {} -", origin.url())]);
}

#[tokio::test]
async fn redacted_names_are_hidden_in_every_field_but_reach_the_origin() {
    let origin = Origin::new(|request| {
        ok(&["location: /?api_key=SECRET", "set-cookie: sid=SECRET; Path=/"], request.target)
    });
    let format = "{target} {args} {query.api_key} {header.referer} {header.api-key} \
                  {header.cookie} {cookie.sid} {response_header.location} {response_header.set-cookie}";
    let edge = logging(&origin, &format!("format = '{format}'\nredact = ['api_key', 'sid']"));

    let headers =
        ["referer: http://a/?b=1&API_KEY=SECRET", "api-key: SECRET", "cookie: a=1; sid=SECRET"];
    let response = edge.get_with("/?api_key=SECRET&b=1", &headers).await;

    assert_eq!(response.text(), "/?api_key=SECRET&b=1");
    let expected = "/?api_key=X&b=1 api_key=X&b=1 X http://a/?b=1&API_KEY=X X a=1; sid=X X \
                    /?api_key=X sid=X; Path=/";
    assert_eq!(edge.logged("main.log", 1).await, [expected.replace('X', "REDACTED")]);
}

#[tokio::test]
async fn each_site_has_its_own_log_also_for_requests_without_a_route() {
    let edge = Edge::with_one_worker(
        "log = { access = 'main.log', format = '{site} {status} {target}', redact = ['a'] }
         site = [
           { hosts = 'one.test', log = 'one.log', route = [{ path = '/x', respond = '1' }] },
           { hosts = 'two.test', respond = '2', log = { format = '{target}', redact = 'b' } },
           { hosts = 'quiet.test', respond = '3', log = 'off' },
         ]",
    );

    for (host, target) in [
        ("one", "/x?a=1&b=1"),
        ("two", "/x?a=1&b=1"),
        ("quiet", "/x"),
        ("one", "/none"),
        ("other", "/x"),
    ] {
        edge.get_with(target, &[&format!("host: {host}.test")]).await;
    }

    let own = ["one.test 200 /x?a=REDACTED&b=1", "one.test 404 /none"];
    assert_eq!(edge.logged("one.log", 2).await, own);
    assert_eq!(edge.logged("main.log", 2).await, ["/x?a=REDACTED&b=REDACTED", "- 404 /x"]);
}

#[tokio::test]
async fn a_request_that_outlasts_a_reload_is_logged_where_it_began() {
    let (release, released) = tokio::sync::watch::channel(false);
    let origin = Origin::waiting(move |request| {
        let mut released = released.clone();
        async move {
            released
                .wait_for(|&is_released| is_released || request.target != "/slow")
                .await
                .ok()?;
            Some(ok(&[], ""))
        }
    });
    let mut edge = logging(&origin, "format = '{target}'");
    let slow = edge.spawn("/slow", &[]);
    until(async || origin.count() == 1).await;

    edge.reload(&format!("{}[log]\naccess = 'new.log'\nformat = '{{path}}!'", route_to(&origin)))
        .unwrap();
    edge.get("/quick").await;
    assert_eq!(edge.logged("new.log", 1).await, ["/quick!"]);
    release.send_replace(true);
    slow.await.unwrap();

    assert_eq!(edge.logged("main.log", 1).await, ["/slow"]);
}

#[tokio::test]
async fn wrong_settings_are_refused_with_their_line_and_advice() {
    let origin = Origin::counting(&[]);
    let mut edge = Edge::before(&origin);
    let too_many = format!("log.format = '{}'", "{status}".repeat(129));

    for (keys, advice) in [
        ("log.format = '{stauts}'", "{stauts} is not a field; write one of time,"),
        ("log.format = 'plain'", "has no field"),
        ("log.format = \"{status}\\n{target}\"", "a format is one line"),
        ("log.format = '{\"a\": {status},}'", "would not be valid"),
        (&too_many, "128 fields at most"),
        ("log.level = 'loud'", "none of debug, info"),
        ("log.request_id_header = 'X-Request-Token'", "would count as a credential"),
        ("log.request_id_header = 'Accept'", "cannot hold an id"),
        ("tracing.otlp = 'collector:4318'", "the collector's URL"),
        ("tracing.otlp = 'http://127.0.0.1:4317'", "use 4318"),
        ("tracing = { otlp = 'http://127.0.0.1:1', sample = 5 }", "from 0 to 1"),
    ] {
        let error = edge.reload(&format!("{keys}\n{}", route_to(&origin))).unwrap_err();
        assert!(error.contains(advice) && error.contains("forestall.toml:1"), "{error}");
    }
    let site = |at| format!("[[site]]\nhosts = 's{at}.test'\nrespond = ''\nlog = '{at}.log'\n");
    let error = edge.reload(&(0..1025).map(site).collect::<String>()).unwrap_err();
    assert!(error.contains("1024 access logs at most"), "{error}");
}

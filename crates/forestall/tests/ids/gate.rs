//! What the edge refuses, and what it leaves to the origin.

use serde_json::json;

use crate::api::Api;
use crate::support::*;

const ENFORCE: &str = "mode = 'enforce'";
const BY_PATH: &str = "path = '/things/{id}'";
/// No claim ends during a test, however slow the machine.
const STEADY: &str = "--source ids --lease 30s --staleness 10m";

fn publish(home: &Home, ids: &str, flags: &str) -> Server {
    home.write("ids", ids);
    home.publish(&format!("{STEADY} {flags}"))
}

#[test]
fn an_absent_id_gets_the_apis_own_404_which_nobody_may_keep() {
    let home = Home::new();
    let api = Api::always(200);
    let publisher = publish(&home, "1\n42\n", "--key int");
    let route = format!(
        "{BY_PATH}\nid_not_found = {{ body = '{{\"error\":\"none\"}}', headers = {{ X-Api = 'v2' }} }}"
    );
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &[&route]).ready();

    for request in ["GET /things/7", "HEAD /things/7", "GET /things/%37/?a=b", "GET /things/./-1"] {
        let response = edge.ask(request);
        assert!(response.is_filtered() && response.status == 404, "{request}");
        let headers = ["cache-control", "content-type", "x-api", "content-length"];
        let expected = ["no-store", "application/json", "v2", "16"];
        assert_eq!(headers.map(|name| response.header(name)), expected.map(Some));
    }
    assert_eq!(edge.ask("GET /things/7").body, r#"{"error":"none"}"#);
    assert_eq!((api.requests(), edge.metric("filter_rejections_total")), (0, 5.0));

    let doubtful = ["42", "007", "+7", "7.0", "7.json", "7;v=1", "%2537", "7%2F8", "search"];
    for request in doubtful.map(|id| format!("GET /things/{id}")).iter().map(String::as_str) {
        assert_eq!(edge.ask(request).status, 200, "{request}");
    }
    assert_eq!(edge.ask("DELETE /things/7").status, 200);
    assert_eq!(edge.ask("OPTIONS /things/7").status, 200);
    let (_, explained, _) = home.run(&format!("explain /things/7 --admin {}", edge.admin()));
    assert_says(&explained, "things: absent");
}

#[test]
fn the_id_may_be_any_segment_or_a_parameter_that_is_given_once() {
    let home = Home::new();
    let api = Api::always(200);
    let publisher = publish(&home, "1\n", "--key int");
    let routes = [
        "path = '/shops/{shop}/things/{id}/*'",
        "path = '/deep/**/{id}/edit'",
        "path = '/find'\nid_query = 'id'",
    ];
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &routes).ready();
    for target in ["/shops/1/things/7/1", "/deep/1/1/7/edit", "/find?id=7", "/find?uid=1&%69d=%37"]
    {
        assert!(edge.ask(&format!("GET {target}")).is_filtered(), "{target}");
    }
    let queries =
        ["", "id=1", "id=", "id=7&id=1", "id=7&ID=1", "id=7&id[]=1", "id=7&a=b;id=1", "id=7,1"];
    let targets = queries.map(|query| format!("/find?{query}"));
    for target in
        targets.iter().map(String::as_str).chain(["/shops/7/things/1/7", "/deep/7/1/edit"])
    {
        assert_eq!(edge.ask(&format!("GET {target}")).status, 200, "{target}");
    }
}

#[test]
fn text_is_refused_only_if_it_matches_the_routes_pattern() {
    let home = Home::new();
    let api = Api::always(200);
    let publisher = publish(&home, "sku-1\nsku-é\n", "--key text");
    let routes = [&format!("{BY_PATH}\nid_pattern = 'sku-.+'"), "path = '/bare/{id}'"];
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &routes).ready();
    assert!(edge.ask("GET /things/sku-2").is_filtered());
    assert!(edge.ask("GET /things/sku-2.json").is_filtered());
    for target in [
        "/things/sku-1",
        "/things/sku-1.json",
        "/things/sku-1.tar.gz",
        "/things/sku-%C3%A9",
        "/things/sku-%E9",
        "/things/search",
        "/things/a-sku-2",
        "/bare/sku-2",
    ] {
        assert_eq!(edge.ask(&format!("GET {target}")).status, 200, "{target}");
    }
    eventually("the log names the route", || {
        edge.log().contains("/bare/{id} on any host refuses nothing")
    });
}

#[test]
fn in_the_shadow_nothing_is_refused_and_disagreements_are_listed() {
    let home = Home::new();
    let api = Api::new(|_, target| (target[8..11].parse().unwrap(), String::new()));
    let publisher = publish(&home, "201\n", "--key int");
    let edge = home.edge(publisher.address(), "", &api.address, &[BY_PATH]).ready();
    for status in [404, 404, 410, 200, 200, 201] {
        assert_eq!(edge.ask(&format!("GET /things/{status}?secret=x")).status, status);
    }
    let report = edge.report();
    assert_eq!([&report["absent"], &report["mismatched"], &report["wrong_absent"]], [5, 3, 2]);
    let listed = json!([
        { "path": "/things/200", "status": 200, "count": 2 },
        { "path": "/things/410", "status": 410, "count": 1 },
    ]);
    assert_eq!(report["mismatches"], listed);

    let mut client = Client::to(edge.address());
    (0..150).for_each(|n| drop(client.ask(&format!("GET /things/401{n}"))));
    client.ask("GET /things/2009");
    let listed = edge.report()["mismatches"].as_array().unwrap().clone();
    assert_eq!((listed.len(), &listed[1]["path"]), (100, &json!("/things/2009")));
}

#[test]
fn one_refusal_in_ten_thousand_goes_to_the_origin() {
    let home = Home::new();
    let api = Api::always(404);
    let publisher = publish(&home, "1\n", "--key int");
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &[BY_PATH]).ready();
    let mut client = Client::to(edge.address());
    let forwarded: Vec<_> =
        (1..=10_001).filter(|_| !client.ask("GET /things/7").is_filtered()).collect();
    assert_eq!((forwarded, api.requests()), (vec![10_000], 1));
}

#[test]
fn an_audit_that_finds_a_row_opens_the_gate_until_the_next_snapshot() {
    let home = Home::new();
    let api = Api::always(200);
    home.write("ids", "1\n");
    let publisher = home.publish("--source ids --key int --every 100ms --lease 3s --staleness 10m");
    let keys = format!("{ENFORCE}\naudit_every = 3");
    let edge = home.edge(publisher.address(), &keys, &api.address, &[BY_PATH]).ready();
    // Scans fail, so there is no next snapshot. The announce shows that the edge has the last.
    home.write("ids", "no id\n");
    eventually("a scan has failed", || publisher.metric("publisher_source_failures_total") > 0.0);
    let announce = format!("ids announce things 1 --committed --publisher {}", publisher.address());
    assert_eq!(home.run(&announce).0, 0);

    assert_eq!(
        [7, 7, 7, 7, 8].map(|id| edge.ask(&format!("GET /things/{id}")).status),
        [404, 404, 200, 200, 200]
    );
    assert_eq!(
        [edge.metric("id_wrong_absent_total"), edge.metric("filters_unavailable")],
        [1.0, 1.0]
    );
    home.write("ids", "1\n7\n");
    eventually("the gate closes again", || edge.metric("id_claiming") == 1.0);
    assert_eq!([7, 8].map(|id| edge.ask(&format!("GET /things/{id}")).status), [200, 404]);
}

#[test]
fn without_a_claim_or_with_filters_off_the_statuses_are_the_origins() {
    let home = Home::new();
    let api = Api::new(|_, target| (if target == "/things/1" { 200 } else { 404 }, String::new()));
    home.write("ids", "1\n");
    let publisher = home.publish("--source ids --key int --lease 500ms");
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &[BY_PATH]).ready();
    let off = home.serve("--filters off");
    eventually("the edge refuses", || edge.ask("GET /things/2").is_filtered());
    eventually("the other has the filter too", || off.metric("id_filter_bytes") > 0.0);
    let is_open = |edge: &Server| {
        let [present, absent] = ["GET /things/1", "GET /things/2"].map(|request| edge.ask(request));
        assert_eq!((present.status, absent.status), (200, 404));
        !absent.is_filtered() && edge.metric("filters_unavailable") == 1.0
    };
    assert!(is_open(&off));

    drop(publisher);
    eventually("the claim ends", || is_open(&edge));
    assert_says(edge.report()["trouble"].as_str().unwrap(), "does not answer");
    assert!(is_open(&home.serve("")));
}

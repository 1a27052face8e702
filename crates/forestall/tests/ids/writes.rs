//! Writes that name no id, read back through another edge.

use std::process::Command;
use std::sync::Mutex;

use rusqlite::Connection;
use serde_json::Value;

use crate::api::{Api, SQLITE};
use crate::creates::ENFORCE;
use crate::support::*;

/// Any method but `GET` on `/…/STATUS/ID` commits the id, and answers with that status alone.
fn api(home: &Home) -> Api {
    let database = Connection::open(home.path("api.db")).unwrap();
    database.execute_batch("CREATE TABLE things (id INTEGER PRIMARY KEY)").unwrap();
    let database = Mutex::new(database);
    Api::new(move |method, target| {
        let mut numbers = target.rsplit('/').map(|part| part.parse::<u16>().unwrap());
        if method == "GET" {
            return (200, String::new());
        }
        database
            .lock()
            .unwrap()
            .execute("INSERT INTO things VALUES (?1)", [numbers.next()])
            .unwrap();
        (numbers.next().unwrap(), String::new())
    })
}

/// Only its reads name the set.
fn configure(home: &Home, publisher: &Server, keys: &str, api: &Api) {
    let publisher = publisher.address();
    let origin = &api.address;
    let text = format!(
        "[ids.things]\nurl = 'http://{publisher}/sets/things'\n{ENFORCE}\n{keys}\n\
         [[site]]\n\
         [[site.route]]\npath = '/things/{{id}}'\norigin = 'http://{origin}'\nids = 'things'\n\
         [[site.route]]\npath = '/*'\norigin = 'http://{origin}'\n\
         [[site]]\nhosts = '127.0.0.9'\n\
         [[site.route]]\npath = '/*'\norigin = 'http://{origin}'\n"
    );
    home.write("edge.toml", text);
}

#[test]
fn any_write_on_any_route_of_the_site_is_read_back_whatever_its_answer() {
    let home = Home::new();
    let api = api(&home);
    let mut id = 0;
    let publisher = home.publish(&format!("{SQLITE} --every 1h"));
    configure(&home, &publisher, "", &api);
    let writing = home.serve("").ready();
    let reading = home.serve("").ready();
    for method in ["POST", "PUT", "PATCH", "DELETE", "COPY"] {
        for status in [200, 201, 303, 409, 500] {
            id += 1;
            let read = format!("GET /things/{id}");
            eventually("it is refused", || reading.ask(&read).is_filtered());
            assert_eq!(writing.ask(&format!("{method} /graphql/{status}/{id}")).status, status);
            assert_eq!(reading.ask(&read).status, 200, "after {method} with {status}");
        }
    }
    assert_eq!(writing.metric("id_sync_failures_total"), 0.0);

    let syncs = publisher.metric("publisher_syncs_total");
    assert_eq!(writing.ask("GET /graphql").status, 200);
    assert_eq!(writing.ask("POST http://127.0.0.9/200/99").status, 200);
    assert_eq!(publisher.metric("publisher_syncs_total"), syncs);
}

#[test]
fn an_edge_that_cannot_wait_for_the_publisher_forwards_everything_for_a_while() {
    let home = Home::new();
    let api = api(&home);
    let publisher = home.publish(&format!("{SQLITE} --lease 10m"));
    home.write("wrong", "not-the-token");
    configure(&home, &publisher, "token_file = 'wrong'", &api);
    let edge = home.serve("").ready();
    assert!(edge.ask("GET /things/1").is_filtered());
    assert_eq!(edge.ask("POST /graphql/200/1").status, 200);
    assert_eq!(edge.ask("GET /things/1").status, 200);
    assert_says(edge.report()["trouble"].as_str().unwrap(), "could not wait");
    assert_says(&edge.log(), "FORESTALL_TOKEN");
}

#[test]
fn a_failed_export_is_refused_with_its_cause() {
    let home = Home::new();
    home.write("ids", "sku-1\n{\"id\":\"sku-2\"}\n");
    let (status, _, message) = home.run("ids publish things --listen 0 --source ids --key text");
    assert_eq!(status, 1);
    assert_says(&message, "this is JSON");
}

#[test]
fn the_operator_confirms_that_most_ids_have_gone() {
    let home = Home::new();
    let api = Api::always(200);
    home.write("ids", (1..=100).map(|id| format!("{id}\n")).collect::<String>());
    let publisher = home.publish("--source ids --key int");
    let edge = home.edge(publisher.address(), ENFORCE, &api.address, &["path = '/{id}'"]).ready();
    home.write("ids", "1\n");
    eventually("the log tells", || publisher.log().contains("it has 1 ids where it had 100"));
    assert_eq!(edge.ask("GET /7").status, 200);
    assert_eq!(home.run(&format!("ids confirm things --publisher {}", publisher.address())).0, 0);
    eventually("the id is refused", || edge.ask("GET /7").is_filtered());
}

#[test]
fn writes_go_on_while_the_publisher_hangs_and_wait_for_it_again_afterwards() {
    let home = Home::new();
    let api = api(&home);
    let publisher = home.publish(&format!("{SQLITE} --lease 300ms"));
    // No write may wait for this timeout.
    configure(&home, &publisher, "announce_timeout = '1h'", &api);
    let edge = home.serve("").ready();
    let signal = |name: &str| {
        let id = publisher.child.id().to_string();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {id}")])
                .status()
                .unwrap()
                .success()
        );
    };
    signal("STOP");
    for id in 1..=3 {
        assert_eq!(edge.ask(&format!("POST /graphql/200/{id}")).status, 200);
        assert_eq!(edge.ask(&format!("GET /things/{id}")).status, 200);
    }
    signal("CONT");
    let edge = edge.ready();
    let mut ids = 4..;
    eventually("a write waits for the publisher", || {
        let failures = edge.metric("id_sync_failures_total");
        assert_eq!(edge.ask(&format!("POST /graphql/200/{}", ids.next().unwrap())).status, 200);
        edge.metric("id_sync_failures_total") == failures
    });
}

#[test]
fn the_gate_that_analyze_suggests_sees_every_create() {
    let home = Home::new();
    let line = |id| {
        format!(
            "::1 - - [02/Jan/2027:10:00:00 +0000] \"GET /things/{id} HTTP/1.1\" {} 9\n",
            if id % 4 == 0 { 200 } else { 404 }
        )
    };
    home.write("log", (0..3000).map(line).collect::<String>());
    let report: Value = serde_json::from_str(&home.run("analyze log --json").1).unwrap();
    let (site, gate) = report["suggested_config"].as_str().unwrap().split_once("# [ids.").unwrap();

    let api = api(&home);
    let publisher = home.publish(&format!("{SQLITE} --every 1h"));
    let gate = gate.replace("\n# ", "\n").replacen('\n', "\nmode = 'enforce'\n", 1);
    let text = format!("{site}[ids.{gate}").replace("127.0.0.1:7070", publisher.address());
    home.write("edge.toml", text.replace("127.0.0.1:3000", &api.address));
    let edge = home.serve("").ready();
    eventually("it is refused", || edge.ask("GET /things/7").is_filtered());
    assert_eq!(edge.ask("POST /new/201/7").status, 201);
    assert_eq!(edge.ask("GET /things/7").status, 200);
}

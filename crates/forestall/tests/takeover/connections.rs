//! What becomes of the connections that a process has when it is replaced or stopped.

use forestall_testing::{Signal, eventually};

use crate::client::{Connection, TOKEN};
use crate::origin::file;
use crate::scene::Scene;

/// Far more than the sockets hold.
const LENGTH: usize = 30_000_000;

#[test]
fn downloads_and_web_sockets_end_in_their_own_time_and_then_the_old_process_leaves() {
    let scene = Scene::new("drain_timeout = '1ms'\ncache = { max_object = '1MiB' }");
    let mut old = scene.start();
    let stored = format!("/file/{LENGTH}/stored");
    eventually("it is on disk", || scene.get(&stored).outcome() == "hit; detail=disk");
    let requests = [
        (stored, ""),
        (format!("/file/{LENGTH}/cold"), ""),
        (format!("/file/{LENGTH}/pieces"), "Range: bytes=1-\r\n"),
    ];
    let mut downloads = requests.map(|(target, fields)| {
        let mut client = scene.connect();
        client.begin("GET", &target, fields).unwrap();
        client.head().unwrap();
        client
    });
    let mut socket = Connection::open_web_socket(scene.address).unwrap();

    let _new = scene.take_over();

    for (download, first) in downloads.iter_mut().zip([0, 0, 1]) {
        assert!(download.bytes(LENGTH - first).unwrap() == file(LENGTH)[first..]);
    }
    socket.echo("still here").unwrap();
    assert!(!old.has_exited());
    drop(socket);
    old.exits(0);
    assert!(!old.log().contains("WARN"), "{}", old.log());
}

#[test]
fn a_busy_connection_is_told_to_close_and_an_idle_one_is_closed() {
    let scene = Scene::new("");
    let mut old = scene.start();
    let mut idle = scene.connect();
    idle.get("/page/a").unwrap();
    let mut busy = scene.connect();

    let _new = scene.begin_takeover();

    eventually("the last response comes", || busy.get("/page/a").unwrap().is_last());
    assert!(idle.head().is_err());
    old.exits(0);
}

#[test]
fn a_replaced_process_gives_up_on_its_connections_at_its_timeout_or_at_a_signal() {
    for keys in ["takeover_drain_timeout = '1ms'", ""] {
        let scene = Scene::new(&format!("drain_timeout = '1ms'\n{keys}"));
        let mut old = scene.start();
        let mut socket = Connection::open_web_socket(scene.address).unwrap();

        let _new = scene.take_over();
        if keys.is_empty() {
            old.signal(Signal::TERM);
        }

        old.exits(0);
        assert!(socket.echo("anybody?").is_err());
        assert_eq!(scene.get("/page/a").status(), 200);
    }
}

#[test]
fn a_draining_edge_fails_its_health_checks_and_serves_until_the_delay_ends() {
    let scene = Scene::new("drain_delay = '1h'\nhealth_path = '/up'");
    let mut edge = scene.start();
    let health = || {
        let answers =
            [scene.get("/up"), Connection::open(scene.admin).unwrap().get("/healthz").unwrap()];
        answers.map(|answer| format!("{} {}", answer.status(), answer.text()))
    };
    assert_eq!(health(), ["200 ok\n"; 2]);

    edge.signal(Signal::TERM);
    edge.says("the ports close in 1h");

    assert_eq!(health(), ["503 draining\n"; 2]);
    let answer = scene.get("/page/a");
    assert!(answer.status() == 200 && answer.is_last(), "{}", answer.head);
    edge.signal(Signal::TERM);
    edge.exits(0);
}

#[test]
fn a_purge_that_the_old_process_has_accepted_is_finished_there_and_holds_in_the_new() {
    let scene = Scene::new("");
    let mut old = scene.start();
    scene.get("/page/a");
    let order = r#"{"urls": ["/page/a"]}"#;
    let mut admin = Connection::open(scene.admin).unwrap();
    admin.get("/healthz").unwrap();
    let fields = format!(
        "Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n",
        order.len()
    );
    admin.begin("POST", "/purge", &fields).unwrap();

    let _new = scene.take_over();
    scene.origin.edit("/page/a");
    admin.send(order).unwrap();

    let answer = admin.answer().unwrap();
    assert!(answer.status() == 200 && answer.is_last(), "{}", answer.head);
    assert_eq!(scene.get("/page/a").version(), 1);
    old.exits(0);
}

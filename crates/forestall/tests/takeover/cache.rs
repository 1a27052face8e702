//! What the new process has cached, and that no purge is lost on the way.

use forestall_testing::{Signal, eventually};

use crate::client::{Connection, header};
use crate::origin::file;
use crate::scene::{Scene, program};

#[test]
fn the_new_process_starts_with_the_memory_and_the_disk_of_the_old() {
    let scene = Scene::new("cache = { max_object = '1MiB' }");
    let mut old = scene.start();
    for target in ["/file/3000000/disk", "/file/600000/memory", "/page/hot"].repeat(3) {
        scene.get(target);
    }
    scene.get("/page/once");
    scene.has_written(3);
    let reads = scene.origin.reads();

    let new = scene.take_over();

    old.exits(0);
    new.says("with 3 objects in memory");
    for target in ["/page/once", "/page/hot"] {
        let answer = scene.get(target);
        assert_eq!((answer.outcome(), answer.version()), ("hit; detail=memory", 0));
    }
    let answer = scene.get("/file/600000/memory");
    assert!(answer.outcome() == "hit; detail=memory" && answer.body == file(600_000));
    let answer = scene.get("/file/3000000/disk");
    assert!(answer.outcome() == "hit; detail=disk" && answer.body == file(3_000_000));
    assert_eq!(scene.origin.reads(), reads);
    // Only the page that has just had its second hit is new to the disk.
    scene.has_written(1);
    assert_eq!(scene.metric("disk_writes_total"), 1);
}

#[test]
fn without_a_disk_the_pieces_of_a_file_are_passed_on_too() {
    let scene = Scene::new("cache = { disk = 0 }");
    let _old = scene.start();
    let seek = || {
        let mut client = scene.connect();
        client.begin("GET", "/file/9000000/film", "Range: bytes=5000000-5000099\r\n").unwrap();
        client.answer().unwrap()
    };
    eventually("it is a hit", || seek().outcome().starts_with("hit"));
    // The whole piece has arrived once its last byte can be read.
    let mut client = scene.connect();
    client.begin("GET", "/file/9000000/film", "Range: bytes=5242879-5242879\r\n").unwrap();
    client.answer().unwrap();
    drop(client);

    let _new = scene.take_over();

    let answer = seek();
    assert!(answer.outcome().starts_with("hit"), "{}", answer.head);
    assert_eq!(answer.body, file(5_000_100)[5_000_000..]);
}

#[test]
fn what_was_purged_before_stays_purged_and_a_later_purge_covers_what_was_passed_on() {
    let scene = Scene::new("cache = { admit = 'always' }");
    let _old = scene.start();
    for target in ["/page/before", "/page/after", "/page/kept"] {
        scene.get(target);
    }
    scene.has_written(3);
    scene.publish("/page/before");

    let mut new = scene.take_over();
    scene.publish("/page/after");
    new.kill();
    let _restarted = scene.start();

    assert_eq!(scene.get("/page/before").version(), 1);
    assert_eq!(scene.get("/page/after").version(), 1);
    assert_eq!(scene.get("/page/kept").outcome(), "hit; detail=disk");
}

#[test]
fn a_connection_that_the_old_process_still_has_sees_the_new_one_s_purges() {
    let scene = Scene::new("");
    let _old = scene.start();
    // A request that has begun keeps its connection, however long the takeover takes.
    let mut clients = [(); 3].map(|()| scene.connect());
    for client in &mut clients {
        client.get("/page/a").unwrap();
        client.send("GET /page/a HTTP/1.1\r\n").unwrap();
    }
    let mut versions = clients.iter_mut().map(|client| {
        let published = scene.publish("/page/a");
        client.send("Host: localhost\r\n\r\n").unwrap();
        (client.answer().unwrap().version(), published)
    });

    let new = scene.begin_takeover();
    new.says("admin on");
    assert_eq!(versions.next(), Some((1, 1)));
    new.says("took over from");
    assert_eq!(versions.next(), Some((2, 2)));
    assert_eq!(versions.next(), Some((3, 3)));
}

#[test]
fn a_write_that_ends_two_takeovers_later_purges_in_the_process_that_serves_then() {
    let scene = Scene::new("");
    let mut first = scene.start();
    let writer = begin_slow_write(&scene, "/page/a");
    let mut second = scene.take_over();
    let _third = scene.take_over();
    second.exits(0);

    assert_its_end_purges(&scene, writer, "/page/a");
    first.exits(0);
}

#[test]
fn a_folder_s_files_are_read_anew_since_another_folder_may_have_its_place() {
    let scene = Scene::new("");
    let address = scene.address.to_string();
    let serve = |folder: &str| {
        scene.home.write(&format!("{folder}/a.txt"), folder);
        let arguments = ["serve", folder, "--listen", &address, "--admin", "off", "--takeover"];
        scene.spawn(&mut scene.command_of(program(), &arguments))
    };
    let old = serve("blue");
    old.says("no edge of this user has these ports");
    old.says("serving blue");
    eventually("it is a hit", || scene.get("/a.txt").outcome().starts_with("hit"));

    let new = serve("green");
    new.says("took over from");

    assert_eq!(scene.get("/a.txt").text(), "green");
}

#[test]
fn a_takeover_can_move_the_disk_tier_and_the_folder_that_is_left_undoes_no_purge() {
    let scene = Scene::new("cache = { admit = 'always', dir = 'one' }");
    let _old = scene.start();
    scene.get("/page/a");
    scene.has_written(1);

    scene.configure("cache = { admit = 'always', dir = 'two' }");
    let mut new = scene.take_over();
    assert_eq!(scene.get("/page/a").outcome(), "hit; detail=memory");
    scene.has_written(1);
    scene.publish("/page/a");
    new.signal(Signal::TERM);
    new.exits(0);

    scene.configure("cache = { admit = 'always', dir = 'one' }");
    let _again = scene.start();
    assert_eq!(scene.get("/page/a").version(), 1);
}

#[test]
fn responses_that_new_settings_would_have_made_different_are_not_reused() {
    let scene = Scene::new("");
    let _old = scene.start();
    scene.get("/page/a");

    scene.configure("headers.set_request.X-Theme = 'dark'");
    let _new = scene.take_over();

    let answer = scene.get("/page/a");
    assert!(header(&answer.head, "cache-status").contains("fwd=uri-miss"), "{}", answer.head);
}

/// A write whose body has begun, and that the origin is waiting for.
fn begin_slow_write(scene: &Scene, target: &str) -> Connection {
    let mut writer = scene.connect();
    writer.begin("POST", target, "Content-Length: 2\r\n").unwrap();
    writer.send("x").unwrap();
    eventually("the origin has the head", || scene.origin.writes_begun() == 1);
    writer
}

fn assert_its_end_purges(scene: &Scene, mut writer: Connection, target: &str) {
    scene.get(target);
    assert_eq!(scene.get(target).outcome(), "hit; detail=memory");
    writer.send("x").unwrap();
    assert_eq!(writer.answer().unwrap().text(), "1");
    assert!(!scene.get(target).outcome().starts_with("hit"));
}

#[test]
fn a_slow_write_purges_in_an_edge_that_was_restarted_after_the_takeover() {
    let scene = Scene::new("");
    let _first = scene.start();
    let writer = begin_slow_write(&scene, "/page/a");

    scene.take_over().kill();
    let _restarted = scene.start();

    assert_its_end_purges(&scene, writer, "/page/a");
}

#[test]
fn a_slow_write_purges_its_url_as_the_new_routes_key_it() {
    let scene = Scene::new("");
    let _old = scene.start();
    let writer = begin_slow_write(&scene, "/page/a?z=1&b=2");

    let text = String::from_utf8(scene.home.read("edge.toml")).unwrap();
    scene.home.write("edge.toml", text + "sort_query = true");
    let _new = scene.take_over();

    assert_its_end_purges(&scene, writer, "/page/a?z=1&b=2");
}

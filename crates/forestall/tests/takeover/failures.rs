//! A process that fails at any step of a takeover leaves the other one serving.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;

use forestall_testing::{Signal, eventually};
use serde_json::{Value, json};

use crate::scene::{Process, Scene, program};

/// A new process that is written from `spec/takeover.md`, and that does only what the test says.
struct Impostor(UnixStream);

impl Impostor {
    fn connect(edge: &Process) -> Impostor {
        let table = std::fs::read_to_string("/proc/net/unix").unwrap();
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", edge.child.id())).unwrap();
        let open: Vec<_> = descriptors.flatten().flat_map(|fd| fd.path().read_link()).collect();
        let name = table.lines().find_map(|line| {
            let (fields, name) = line.split_once(" @")?;
            let socket = format!("socket:[{}]", fields.rsplit(' ').next()?);
            open.contains(&socket.into()).then_some(name)
        });
        let address = SocketAddr::from_abstract_name(name.unwrap()).unwrap();
        let mut impostor = Impostor(UnixStream::connect_addr(&address).unwrap());
        assert_eq!(impostor.receive("hello")["pid"], edge.child.id());
        impostor
    }

    fn send(&mut self, message: &Value) {
        let text = message.to_string();
        self.0.write_all(&(text.len() as u32).to_le_bytes()).unwrap();
        self.0.write_all(text.as_bytes()).unwrap();
    }

    /// Skips messages of other types.
    fn receive(&mut self, wanted: &str) -> Value {
        loop {
            let length = u32::from_le_bytes(self.bytes(4).try_into().unwrap());
            let message: Value = serde_json::from_slice(&self.bytes(length.into())).unwrap();
            match message["type"].as_str().unwrap() {
                "sockets" => self.bytes(message["ports"].as_array().unwrap().len() as u64 + 1),
                "objects" => self.bytes(message["bytes"].as_u64().unwrap()),
                _ => Vec::new(),
            };
            if message["type"] == wanted {
                return message;
            }
        }
    }

    fn bytes(&mut self, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

fn has_survived(edge: &Process, attempts: usize) {
    eventually("it says so", || edge.log().matches("not taken over").count() == attempts);
}

#[test]
fn the_old_process_goes_on_with_its_cache_after_whichever_step_the_new_one_dies() {
    let steps = [
        (json!({"type": "takeover", "version": 1, "pid": 0}), Some("sockets")),
        (json!({"type": "send_cache", "format": 1, "bytes_max": 1 << 30}), Some("cache_sent")),
        (json!({"type": "release_disk"}), Some("disk_released")),
        (json!({"type": "serving"}), None),
    ];
    let scene = Scene::new("cache = { admit = 'always' }");
    let mut edge = scene.start();
    scene.get("/page/kept");

    for count in 1..=steps.len() {
        let page = format!("/page/{count}");
        scene.get(&page);
        scene.has_written(1 + count as u64);
        let mut impostor = Impostor::connect(&edge);
        for (message, answer) in &steps[..count] {
            impostor.send(message);
            answer.map(|answer| impostor.receive(answer));
        }
        std::thread::scope(|scope| {
            // From the second step on, this purge waits for the impostor.
            scope.spawn(|| scene.publish(&page));
            if matches!(count, 2 | 3) {
                impostor.receive("purge");
            }
            drop(impostor);
        });
        has_survived(&edge, count);
        assert_eq!(scene.get("/page/kept").outcome(), "hit; detail=memory");
    }

    edge.kill();
    let _restarted = scene.start();
    assert_eq!(scene.get("/page/kept").outcome(), "hit; detail=disk");
    for count in 1..=steps.len() {
        assert_eq!(scene.get(&format!("/page/{count}")).version(), 1);
    }
}

#[test]
fn the_old_process_reads_the_disk_that_it_has_released() {
    let scene = Scene::new("cache = { admit = 'always', max_object = '64KiB' }");
    let edge = scene.start();
    scene.get("/file/1000000/a");
    scene.has_written(1);
    let mut impostor = Impostor::connect(&edge);

    impostor.send(&json!({"type": "takeover", "version": 1, "pid": 0}));
    // A format that it does not know costs only the objects in memory.
    impostor.send(&json!({"type": "send_cache", "format": 99, "bytes_max": 1}));
    impostor.send(&json!({"type": "from_a_later_release"}));
    impostor.send(&json!({"type": "release_disk"}));
    impostor.receive("disk_released");

    assert_eq!(scene.get("/file/1000000/a").outcome(), "hit; detail=disk");
}

#[test]
fn a_later_version_of_the_messages_is_refused_with_the_reason() {
    let scene = Scene::new("");
    let edge = scene.start();
    let mut impostor = Impostor::connect(&edge);

    impostor.send(&json!({"type": "takeover", "version": 2, "pid": 0}));

    assert!(impostor.receive("abort")["why"].as_str().unwrap().contains("earlier release"));
}

#[test]
fn the_new_process_goes_on_if_the_old_one_is_killed() {
    let scene = Scene::new("cache = { admit = 'always' }");
    let mut old = scene.start();
    scene.get("/page/a");
    let new = scene.begin_takeover();
    new.says("admin on");

    old.kill();

    new.says("took over from");
    assert!(scene.get("/page/a").outcome().starts_with("hit"));
    assert_eq!(scene.publish("/page/a"), scene.get("/page/a").version());
}

#[test]
fn a_new_process_that_cannot_start_says_why_and_changes_nothing() {
    let scene = Scene::new("");
    let old = scene.start();
    scene.get("/page/a");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port_in_use = format!("purge.listen = '{}'", taken.local_addr().unwrap());

    for (keys, why) in [("colour = 1", "edge.toml:4"), (&port_in_use, "cannot listen on")] {
        scene.configure(keys);
        let mut new = scene.begin_takeover();
        new.exits(1);
        new.says(why);
        assert_eq!(scene.get("/page/a").outcome(), "hit; detail=memory");
    }
    old.says("the running process goes on: cannot listen on");
}

#[test]
fn two_takeovers_at_once_happen_one_after_the_other() {
    let scene = Scene::new("");
    let mut first = scene.start();
    scene.get("/page/a");

    let mut both = [(); 2].map(|()| scene.begin_takeover());

    both.iter().for_each(|process| process.says("took over from"));
    first.exits(0);
    eventually("one of them leaves", || both.iter_mut().any(Process::has_exited));
    assert_eq!(scene.get("/page/a").outcome(), "hit; detail=memory");
}

#[test]
fn a_signal_to_a_process_that_is_taking_over_calls_that_off() {
    let scene = Scene::new("");
    let old = scene.start();
    // It waits for its turn behind the impostor.
    let mut impostor = Impostor::connect(&old);
    impostor.send(&json!({"type": "takeover", "version": 1, "pid": 0}));
    impostor.receive("sockets");
    let mut new = scene.begin_takeover();
    let status = format!("/proc/{}/status", new.child.id());
    eventually("it catches SIGTERM", || {
        let text = std::fs::read_to_string(&status).unwrap();
        let caught = text.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(caught, 16).unwrap() & 1 << (Signal::TERM.as_raw() - 1) != 0
    });

    new.signal(Signal::TERM);

    new.exits(1);
    new.says("called off");
    drop(impostor);
    assert_eq!(scene.reload(&[]).1, "reloaded\n");
}

#[test]
#[ignore = "it needs root; `make test-takeovers` runs it"]
fn root_does_not_take_over_from_another_user() {
    let scene = Scene::new("cache.disk = 0");
    std::fs::set_permissions(scene.home.root(), PermissionsExt::from_mode(0o777)).unwrap();
    std::fs::copy(program(), scene.home.path("forestall")).unwrap();
    let mut command =
        scene.command_of(scene.home.path("forestall"), &["serve", "--config", "edge.toml"]);
    let theirs = scene.spawn(command.uid(65534));
    theirs.says("admin on");

    let mut ours = scene.begin_takeover();

    ours.exits(1);
    ours.says("no edge of this user");
    assert_eq!(scene.reload(&[]).1, "reloaded\n");
}

#[test]
#[ignore = "it waits for two timeouts; `make test-takeovers` runs it"]
fn an_old_process_that_wakes_from_a_stall_leaves_and_undoes_no_purge() {
    let scene = Scene::new("");
    let mut old = scene.start();
    scene.get("/page/a");
    let mut client = scene.connect();
    client.send("GET").unwrap();
    let new = scene.begin_takeover();
    new.says("admin on");

    old.signal(Signal::STOP);
    new.says("took over");
    scene.publish("/page/a");
    drop(client);
    old.signal(Signal::CONT);

    old.exits(0);
    assert_eq!(scene.get("/page/a").version(), 1);
}

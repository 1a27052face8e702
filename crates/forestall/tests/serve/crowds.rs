//! More connections than are welcome, and names that come to stand for other addresses.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::running::{Kept, Running, SITE, forestall, until};

#[test]
#[ignore = "opens 11,000 connections; `make test-production` runs it"]
fn production_ten_thousand_idle_and_a_thousand_trickling_leave_others_served() {
    let most = getrlimit(Resource::Nofile).maximum;
    assert!(most.is_none_or(|most| most >= 16_000), "this needs `ulimit -Hn` of 16,000 or more");
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let home = tempfile::tempdir().unwrap();
    let config =
        format!("client_timeout = '1h'\n[[site]]\n[[site.route]]\npath = '/*'\ndir = '{SITE}'");
    fs::write(home.path().join("edge.toml"), config).unwrap();
    let edge = Running::start(&mut forestall(
        home.path(),
        &["serve", "--config", "edge.toml", "--workers", "2"],
    ));

    // An idle connection that has had a response holds more than one that has not.
    let mut idle: Vec<_> = (0..10_000).map(|_| Kept::open(&edge.address)).collect();
    idle.iter_mut().for_each(|client| _ = client.get("/"));
    let mut trickling: Vec<_> =
        (0..1000).map(|_| TcpStream::connect(&edge.address).unwrap()).collect();
    for byte in b"GET / HTTP/1.1\r\nHost: a\r\nX-Slow: ".iter().chain(&[b'x'; 64]) {
        trickling.iter_mut().for_each(|stream| stream.write_all(&[*byte]).unwrap());
        assert!(edge.get("/").starts_with("HTTP/1.0 200"));
    }

    until(|| edge.metric("connections") == 11_000);
    assert!(idle[0].get("/").0.starts_with("HTTP/1.1 200"));
    let megabytes = edge.peak_bytes() / 1_000_000;
    println!("11,000 connections: the edge peaked at {megabytes} MB");
    assert!(megabytes < 300);
}

#[test]
fn running_out_of_file_descriptors_is_survived() {
    for io_uring in ["on", "off"] {
        let home = tempfile::tempdir().unwrap();
        let config = format!(
            "io_uring = '{io_uring}'\n[limits]\nconnections = 1000\n\
             [[site]]\n[[site.route]]\npath = '/*'\ndir = '{SITE}'"
        );
        fs::write(home.path().join("edge.toml"), config).unwrap();
        let needed = {
            let edge = start_with_open_files(home.path(), 256);
            edge.get("/");
            forestall_testing::open_files(&edge.child).len()
        };
        let edge = start_with_open_files(home.path(), needed + 22);
        let mut early = Kept::open(&edge.address);
        let mut admin = Kept::open(&edge.admin);
        early.get("/");
        admin.get("/healthz");

        let crowd: Vec<_> = (0..40).map(|_| TcpStream::connect(&edge.address).unwrap()).collect();
        let is_spared =
            |metrics: Vec<u8>| String::from_utf8(metrics).unwrap().contains("descriptors\"} 0");
        until(|| !is_spared(admin.get("/metrics").1));

        // The crowd is still there, so it is the edge that has made room.
        assert!(edge.get("/").starts_with("HTTP/1.0 200"));
        drop(crowd);
    }
}

/// The limit is set before the start, since io_uring reads it only when it begins to accept.
fn start_with_open_files(home: &Path, count: usize) -> Running {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("ulimit -n {count} && exec \"$@\""), "sh"]);
    command.arg(env!("CARGO_BIN_EXE_forestall"));
    command.args(["serve", "--config", "edge.toml", "--workers", "2"]);
    Running::start(command.current_dir(home).env_clear().env("HOME", home))
}

#[test]
#[ignore = "needs Linux's user namespaces; `make test-production` runs it"]
fn production_a_kept_connection_follows_its_origins_name_to_another_address() {
    let home = tempfile::tempdir().unwrap();
    let old = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = old.local_addr().unwrap().port();
    for listener in [old, TcpListener::bind(("127.0.0.2", port)).unwrap()] {
        thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                thread::spawn(|| answer_with_own_address(Kept(std::io::BufReader::new(stream))));
            }
        });
    }
    let config = format!(
        "[origins.app]\nservers = 'http://app.test:{port}'\nresolve_every = '50ms'\n\
         [[site]]\n[[site.route]]\npath = '/*'\norigin = 'app'"
    );
    fs::write(home.path().join("edge.toml"), config).unwrap();
    fs::write(home.path().join("hosts"), "127.0.0.1 app.test\n").unwrap();
    // The edge alone sees these two files, and so it asks no name server.
    fs::write(home.path().join("nsswitch.conf"), "hosts: files\n").unwrap();
    let script = r#"mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        env!("CARGO_BIN_EXE_forestall"),
    ]);
    command.args(["serve", "--config", "edge.toml", "--workers", "1", "--disk", "0"]);
    let edge = Running::start(
        command.current_dir(home.path()).env("FORESTALL_TOKEN", crate::pages::TOKEN),
    );
    assert!(edge.get("/").ends_with("127.0.0.1"));

    fs::write(home.path().join("hosts"), "127.0.0.2 app.test\n").unwrap();

    until(|| edge.get("/").ends_with("127.0.0.2"));
}

fn answer_with_own_address(mut edge: Kept) {
    let own = edge.0.get_ref().local_addr().unwrap().ip();
    while !edge.head().is_empty() {
        write!(edge.0.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{own}").unwrap();
    }
}

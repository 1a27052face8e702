//! `forestall reload`, by itself and as a service manager uses it.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;

use forestall_testing::{Certificate, Signal, assert_says, eventually, free_address, run};
use rustix::process::{Pid, kill_process};

use crate::client::header;
use crate::scene::{Scene, program};

/// A process that an edge has started. Dropping it kills it.
struct Detached(Pid);

impl Detached {
    fn named_in(status: &str) -> Detached {
        let pid =
            status.strip_prefix("process ").and_then(|it| it.strip_suffix(" has taken over\n"));
        Detached(Pid::from_raw(pid.expect(status).parse().unwrap()).unwrap())
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn reload_reports_what_came_of_it() {
    let scene = Scene::new("");
    let (status, _, said) = scene.reload(&[]);
    assert!(status == 1 && said.contains("no such edge is running"), "{said}");
    let edge = scene.start();
    let listed = format!("{} edge.toml on {}\n", edge.child.id(), scene.address);
    assert_eq!(scene.reload(&["--list"]).1, listed);

    scene.configure("headers.set_response.Round = 1");
    assert_eq!(scene.reload(&[]), (0, "reloaded\n".into(), String::new()));
    scene.configure("colour = 1");
    let (status, _, said) = scene.reload(&[]);
    assert!(status == 1 && said.contains("not reloaded") && said.contains("edge.toml:4"), "{said}");
    assert_eq!(header(&scene.get("/page/a").head, "round"), "1");

    scene.configure("cache.memory = '10MiB'");
    assert_says(&scene.reload(&[]).1, "a change to the cache's memory needs a restart");
}

#[test]
fn of_several_edges_with_one_file_none_is_reloaded_until_one_is_named() {
    let scene = Scene::new("cache.disk = 0");
    let first = scene.start();
    let arguments = ["serve", "--config", "edge.toml", "--listen", "0", "--admin", "0"];
    let second = scene.spawn(&mut scene.command_of(program(), &arguments));
    second.says("admin on");

    let (status, _, said) = scene.reload(&[]);
    assert!(status == 1 && said.contains("several edges are running"), "{said}");
    assert_eq!(scene.reload(&["--pid", &second.child.id().to_string()]).0, 0);

    assert!(second.log().contains("reloaded") && !first.log().contains("reloaded"));
}

#[test]
fn a_reload_starts_a_new_process_when_the_program_or_a_fixed_setting_has_changed() {
    let scene = Scene::new("");
    let manager = UnixDatagram::bind(scene.home.path("notify")).unwrap();
    let installed = scene.home.path("forestall");
    symlink(program(), &installed).unwrap();
    let mut command = scene.command_of(installed.clone(), &["serve", "--config", "edge.toml"]);
    let mut first = scene.spawn(command.env("NOTIFY_SOCKET", scene.home.path("notify")));
    first.says("admin on");
    scene.get("/page/a");
    let reload = || {
        let result = scene.reload(&["--takeover=if-needed"]);
        manager.set_nonblocking(true).unwrap();
        let mut message = [0; 4096];
        let mut told = String::new();
        while let Ok(length) = manager.recv(&mut message) {
            told += str::from_utf8(&message[..length]).unwrap();
        }
        (result, told)
    };
    assert_eq!(reload().0.1, "reloaded\n");

    scene.configure("cache.memory = '10MiB'");
    let ((_, status, _), told) = reload();
    let second = Detached::named_in(&status);
    assert_says(&told, &format!("MAINPID={}\nREADY=1", second.0));
    assert!(!told.contains("STOPPING"), "{told}");
    first.exits(0);

    fs::copy(program(), scene.home.path("next")).unwrap();
    fs::rename(scene.home.path("next"), &installed).unwrap();
    scene.configure("colour = 1");
    let ((status, _, said), _) = reload();
    assert!(status == 1 && said.contains("goes on") && said.contains("edge.toml:4"), "{said}");

    scene.configure("cache.memory = '10MiB'");
    let _third = Detached::named_in(&reload().0.1);
    assert_eq!(scene.get("/page/a").outcome(), "hit; detail=memory");
    assert_eq!(reload().0.1, "reloaded\n");
}

#[test]
fn a_program_that_is_installed_broken_leaves_the_running_one_alone() {
    let scene = Scene::new("");
    let installed = scene.home.path("forestall");
    symlink(program(), &installed).unwrap();
    let edge =
        scene.spawn(&mut scene.command_of(installed.clone(), &["serve", "--config", "edge.toml"]));
    edge.says("admin on");

    fs::remove_file(&installed).unwrap();
    assert_says(&scene.reload(&["--takeover"]).2, "the program's file is gone");
    symlink("/bin/false", &installed).unwrap();
    assert_says(&scene.reload(&["--takeover"]).2, "the new process ended at once");

    assert_eq!(scene.get("/page/a").status(), 200);
}

#[test]
#[ignore = "needs systemd's tools and curl; `make test-production` runs it"]
fn production_an_https_port_that_only_systemd_names_survives_reloads_and_takeovers() {
    let scene = Scene::new("");
    let certificate = Certificate::self_signed("localhost");
    scene.home.write("site.pem", certificate.pem_with_key);
    let text = "admin = 'off'\n[[tls.certificate]]\nchain = 'site.pem'\n\
                [[site]]\n[[site.route]]\npath = '/*'\nrespond = 'hello'";
    scene.home.write("edge.toml", text);
    let address = free_address();
    let arguments = ["--listen", &address.to_string(), "--fdname=https"];
    let mut command = scene.command_of("systemd-socket-activate".into(), &arguments);
    let mut first = scene.spawn(command.arg(program()).args(["serve", "--config", "edge.toml"]));
    let url = format!("https://localhost:{}/", address.port());
    let curl = ["--silent", "--ipv4", "--noproxy", "*", "--cacert", "site.pem", &url];
    let get = || run(&mut scene.command_of("curl".into(), &curl)).1;
    eventually("it serves", || get() == "hello");

    assert_eq!(scene.reload(&["--takeover=if-needed"]).1, "reloaded\n");
    let _second = Detached::named_in(&scene.reload(&["--takeover"]).1);
    first.exits(0);
    let _third = scene.take_over();

    assert_eq!(scene.reload(&[]).1, "reloaded\n");
    assert_eq!(get(), "hello");
}

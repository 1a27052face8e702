//! Reloads, log rotation and stops, as an operator or a service manager asks for them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use rustix::process::Signal;

use crate::running::{Kept, Running, SITE, forestall, run, until};

fn serve(home: &Path, text: &str) -> Running {
    fs::write(home.join("edge.toml"), text).unwrap();
    let arguments = ["serve", "--config", "edge.toml", "--workers", "2", "--disk", "0"];
    Running::start(&mut forestall(home, &arguments))
}

/// Returns what the edge said of it.
fn reload(edge: &mut Running, home: &Path, text: &str) -> String {
    fs::write(home.join("edge.toml"), text).unwrap();
    edge.signal(Signal::HUP);
    std::iter::repeat_with(|| edge.next_message()).find(|line| line.contains("reloaded")).unwrap()
}

fn saying(word: &str) -> String {
    format!("[[site]]\n[[site.route]]\npath = '/*'\nrespond = '{word}'\n")
}

#[test]
fn a_hundred_reloads_and_the_death_of_one_of_two_origins_fail_no_request() {
    let home = tempfile::tempdir().unwrap();
    let mut origins = [(); 2]
        .map(|()| Running::start(&mut forestall(home.path(), &["serve", SITE, "--workers", "1"])));
    let urls = origins.each_ref().map(|origin| format!("http://{}", origin.address));
    // Each file differs from the last in what it keeps of the origin, and in its answers.
    let config = |round: u64| {
        format!(
            "[origins.app]\nservers = {urls:?}\nresolve_every = '{}s'\n[[site]]\n\
             headers.set_response.Round = {round}\n\
             [[site.route]]\npath = '/*'\norigin = 'app'\ncache = false\n\
             [[site.route]]\npath = '/cached/*'\norigin = 'app'\nstrip_prefix = '/cached'\n\
             override_ttl = '1h'\n",
            1 + round / 2
        )
    };
    let page = fs::read(Path::new(SITE).join("index.html")).unwrap();
    let mut edge = serve(home.path(), &config(0));
    let (address, answered, is_over) =
        (edge.address.clone(), AtomicU64::new(0), AtomicBool::new(false));
    Kept::open(&address).get("/cached/");

    thread::scope(|scope| {
        let clients = ["/", "/", "/", "/", "/cached/", "/new-connections/../"].map(|target| {
            let (address, page, answered, is_over) = (&address, &page, &answered, &is_over);
            scope.spawn(move || {
                let (mut client, mut opened) = (Kept::open(address), 0..5000);
                while !is_over.load(SeqCst) {
                    // Few enough that a slow run cannot use up the ports.
                    if target.starts_with("/new") && opened.next().is_some() {
                        client = Kept::open(address);
                    }
                    let (head, body) = client.get(target);
                    assert!(head.starts_with("HTTP/1.1 200") && body == *page, "{head}");
                    let ours = head.rsplit("forestall; ").next().unwrap();
                    assert_eq!(ours.starts_with("hit"), target == "/cached/", "{head}");
                    answered.fetch_add(1, SeqCst);
                }
            })
        });
        let ending = Raise(&is_over);
        for round in 1..=100 {
            let before = answered.load(SeqCst);
            until(|| {
                answered.load(SeqCst) >= before + 20 || clients.iter().any(|c| c.is_finished())
            });
            if round == 50 {
                origins[0].child.kill().unwrap();
            }
            assert_eq!(reload(&mut edge, home.path(), &config(round)), "forestall: reloaded");
            assert!(edge.get("/").contains(&format!("Round: {round}\r\n")));
        }
        drop(ending);
    });

    println!("{} requests, none failed", answered.into_inner());
    assert!(edge.metric("origin_retries_total") > 0);
    assert_eq!(edge.metric("reloads_total"), 100);
}

/// Ends the load, also when the test fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_bad_file_is_named_and_leaves_the_old_settings_running() {
    let home = tempfile::tempdir().unwrap();
    let mut edge = serve(home.path(), &saying("old"));

    let said = reload(&mut edge, home.path(), &(saying("new") + "colour = 1"));

    assert!(said.contains("not reloaded") && said.contains("edge.toml:5"), "{said}");
    assert!(edge.get("/").ends_with("old"));
}

#[test]
fn the_log_is_opened_again_on_either_signal_and_no_line_is_lost() {
    let home = tempfile::tempdir().unwrap();
    let edge = serve(home.path(), &(saying("x") + "[log]\naccess = 'access.log'"));
    let text = |name: &str| fs::read_to_string(home.path().join(name)).unwrap_or_default();

    for (signal, name) in [(Signal::USR1, "first"), (Signal::HUP, "second")] {
        edge.get(&format!("/{name}"));
        until(|| text("access.log").contains(name));
        fs::rename(home.path().join("access.log"), home.path().join(name)).unwrap();
        edge.signal(signal);
        until(|| home.path().join("access.log").exists());
    }
    edge.get("/last");
    edge.stop(Signal::TERM);

    for (file, target) in [("first", "/first"), ("second", "/second"), ("access.log", "/last")] {
        assert!(text(file).lines().count() == 1 && text(file).contains(target), "{}", text(file));
    }
}

#[test]
fn a_stop_closes_the_port_and_the_idle_and_waits_for_the_rest() {
    let (home, origin) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let route = format!(
        "[[site.route]]\npath = '/slow'\norigin = 'http://{}'",
        origin.local_addr().unwrap()
    );
    let mut edge = serve(home.path(), &format!("drain_timeout = '5m'\n{}{route}", saying("x")));
    let (mut idle, mut busy) = (Kept::open(&edge.address), Kept::open(&edge.address));
    idle.get("/");
    let under_way = thread::spawn(move || busy.get("/slow"));
    let (mut far, _) = origin.accept().unwrap();
    BufReader::new(&far).lines().find(|line| line.as_ref().unwrap().is_empty());

    edge.signal(Signal::TERM);
    until(|| TcpStream::connect(&edge.address).is_err());
    assert_eq!(idle.0.read(&mut [0]).unwrap(), 0);
    far.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nlate").unwrap();

    assert_eq!(under_way.join().unwrap().1, b"late");
    assert_eq!(edge.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_service_manager_is_told_of_the_start_each_reload_and_the_stop() {
    let home = tempfile::tempdir().unwrap();
    let manager = UnixDatagram::bind(home.path().join("notify")).unwrap();
    let told = || {
        let mut message = [0; 4096];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = forestall(home.path(), &["serve", SITE]);
    let edge = Running::start(command.env("NOTIFY_SOCKET", home.path().join("notify")));

    assert!(told().starts_with("READY=1"));
    edge.signal(Signal::HUP);
    assert!(told().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(told(), "READY=1\nSTATUS=reloaded\n");
    edge.signal(Signal::TERM);
    assert!(told().starts_with("STOPPING=1"));
}

#[test]
#[ignore = "needs systemd's tools; `make test-production` runs it"]
fn production_sockets_from_systemd_are_served_by_their_names_and_the_units_are_valid() {
    let home = tempfile::tempdir().unwrap();
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [public, admin] = free.map(|port| port.local_addr().unwrap().to_string());
    let mut command = Command::new("systemd-socket-activate");
    command.args(["--listen", &public, "--listen", &admin, "--fdname=http:admin"]);
    command.args(["--setenv=FORESTALL_TOKEN=a-token-for-tests", env!("CARGO_BIN_EXE_forestall")]);
    let wake = thread::spawn(move || {
        until(|| TcpStream::connect(&admin).is_ok());
        (Kept::open(&public).get("/").0, public, admin)
    });
    let mut edge = Running::on_its_own_ports(command.args(["serve", SITE]));

    let (head, public, admin) = wake.join().unwrap();
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    assert_eq!((&edge.address, &edge.admin), (&public, &admin));
    edge.signal(Signal::HUP);
    assert_eq!(edge.next_message(), "forestall: reloaded");
    assert!(edge.get("/").contains(" 200 "));

    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    let units = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/systemd");
    // The units name the installed program, and systemd checks that it exists.
    let built = concat!("=", env!("CARGO_BIN_EXE_forestall"), " ");
    for unit in fs::read_dir(units).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(unit.path()).unwrap();
        let copy = home.path().join(unit.file_name());
        fs::write(&copy, text.replace("=forestall ", built)).unwrap();
        verify.arg(copy);
    }
    let (code, _, said) = crate::running::run(&mut verify);
    assert!(code == 0 && !said.contains("forestall"), "{said}");
}

#[test]
fn check_and_a_reload_say_what_a_change_drops_from_the_cache() {
    let home = tempfile::tempdir().unwrap();
    let route = "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'unix:app.sock'\n";
    let mut edge = serve(home.path(), route);

    for (keys, loss) in [
        ("stale_if_error = '1d'", None),
        ("bypass_cookies = ['id']", Some("fetched with credentials, as bypass_cookies changed")),
        (
            "bypass_headers = ['preview']",
            Some("loses all of its cached responses, as bypass_headers"),
        ),
    ] {
        fs::write(home.path().join("edge.toml"), format!("{route}{keys}")).unwrap();
        let check = ["check", "--config", "edge.toml", "--admin", &edge.admin];
        let (code, _, checked) = run(&mut forestall(home.path(), &check));
        edge.signal(Signal::HUP);
        let messages = std::iter::repeat_with(|| edge.next_message());
        let reloaded: String = messages.take_while(|line| !line.contains("reloaded")).collect();

        assert_eq!(code, 0);
        for said in [checked, reloaded] {
            assert_eq!(said.contains("the route /* on any host loses"), loss.is_some(), "{said}");
            assert!(said.contains(loss.unwrap_or_default()), "{said}");
        }
    }
}

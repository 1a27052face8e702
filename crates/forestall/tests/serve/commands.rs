//! What an operator types, and what they are told.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tempfile::tempdir;

use crate::running::{Running, SITE, forestall, run};

#[test]
fn either_signal_stops_it_cleanly_with_every_line_logged() {
    for signal in [Signal::INT, Signal::TERM] {
        let home = tempdir().unwrap();
        let edge =
            Running::start(&mut forestall(home.path(), &["serve", SITE, "--access-log", "-"]));
        assert!(edge.get("/").contains("Forestall is running"));

        let (status, log) = edge.stop(signal);

        assert_eq!(status, Some(0));
        assert!(log.contains("\"GET / HTTP/1.0\" 200 "), "{log}");
    }
}

#[test]
fn each_mistake_gets_its_exit_status_and_says_what_to_do() {
    let home = tempdir().unwrap();
    std::fs::write(home.path().join("typo.toml"), "\nlisen = 1").unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();

    for (arguments, status, advice) in [
        (&["serve", SITE, "--listen", &taken][..], 1, "choose another with --listen"),
        (&["serve", SITE, "--listen", "0", "--admin", &taken], 1, "choose another with --admin"),
        (
            &["serve", SITE, "--listen", "0", "--admin", "off", "--access-log", "a/b"],
            1,
            "its folder",
        ),
        (&["serve", "dist"], 1, "build the site first"),
        (
            &["serve", "--config", "typo.toml"],
            1,
            "typo.toml:2:1: unknown key `lisen`; did you mean",
        ),
        (&["check", "--config", "typo.toml"], 1, "`listen`"),
        (&["check", "--config", "none.toml"], 1, "check the path"),
        (&["serve"], 2, "--origin"),
        (&["serve", "typo.toml"], 2, "put --config before it"),
        (&["serve", "http://127.0.0.1:3000"], 2, "put --origin before it"),
        (&["serve", "--origin", "localhost:3000"], 2, "http://127.0.0.1:3000"),
        (&["serve", SITE, "--disk", "1KB"], 2, "at least 2MiB"),
        (&["serve", SITE, "--strip", "*"], 2, "x-internal-*"),
        (&["serve", SITE, "--port", "80"], 2, "a similar argument exists: '--listen'"),
        (&["serve", SITE, "--admit", "never"], 2, "probation, second-hit, always"),
        (&["man", "typo.toml"], 1, "cannot make the folder typo.toml"),
        (&["purge"], 2, "--all"),
    ] {
        let (seen, output, message) = run(&mut forestall(home.path(), arguments));
        assert_eq!((seen, output.as_str()), (status, ""), "{arguments:?}: {message}");
        assert!(message.contains(advice), "{arguments:?}: {message}");
    }
}

#[test]
fn a_flag_overrides_the_file_and_paths_in_the_file_are_relative_to_it() {
    let home = tempdir().unwrap();
    std::fs::create_dir_all(home.path().join("conf/dist")).unwrap();
    std::fs::write(home.path().join("conf/dist/index.html"), "from dist").unwrap();
    let text = "listen = '127.0.0.1:1'\n[[site]]\n[[site.route]]\npath = '/*'\ndir = 'dist'";
    std::fs::write(home.path().join("conf/edge.toml"), text).unwrap();

    let checked = run(&mut forestall(home.path(), &["check", "--config", "conf/edge.toml"]));
    let edge =
        Running::start(&mut forestall(home.path(), &["serve", "--config", "conf/edge.toml"]));

    assert_eq!(checked, (0, "conf/edge.toml is valid: 1 route\n".into(), String::new()));
    assert_ne!(edge.address, "127.0.0.1:1");
    assert!(edge.get("/").ends_with("from dist"));
}

#[test]
fn check_knows_a_publishers_file_by_its_sets() {
    let home = tempdir().unwrap();
    let check = |text: &str| {
        std::fs::write(home.path().join("a.toml"), text).unwrap();
        run(&mut forestall(home.path(), &["check", "--config", "a.toml"]))
    };

    let sound = check("allow_origin = '*'\n[sets.skus]\nsource = 'skus.txt'\nkey = 'text'");
    let (status, _, complaint) = check("[sets.skus]\nsorce = 'skus.txt'");

    assert_eq!(sound, (0, "a.toml is valid: 1 set\n".into(), String::new()));
    assert!(status == 1 && complaint.contains("did you mean `source`"), "{complaint}");
}

#[test]
fn every_switch_in_the_file_is_spelt_alike() {
    let home = tempdir().unwrap();
    for switch in ["true", "false", "'on'", "'off'"] {
        let text = format!(
            "fleet = {{ nats = 'nats://127.0.0.1:1', share_writes = {switch} }}\n\
             ids.a = {{ url = 'http://127.0.0.1:1/sets/a', announce = {switch} }}\n\
             site = [{{ route = [{{ path = '/*', respond = '', compress = {switch} }}] }}]"
        );
        std::fs::write(home.path().join("a.toml"), text).unwrap();

        assert_eq!(run(&mut forestall(home.path(), &["check", "--config", "a.toml"])).2, "");
    }
}

#[test]
fn the_same_users_commands_find_the_private_token_and_others_do_not() {
    let (home, stranger) = (tempdir().unwrap(), tempdir().unwrap());
    let edge = Running::start(&mut forestall(home.path(), &["serve", SITE]));
    let purge = ["purge", "--all", "--admin", &edge.admin];

    assert_eq!(run(&mut forestall(home.path(), &purge)), (0, "purged\n".into(), String::new()));
    assert!(run(&mut forestall(stranger.path(), &purge)).2.contains("set FORESTALL_TOKEN"));
    assert!(run(forestall(home.path(), &purge).env("FORESTALL_TOKEN", "wrong")).2.contains("401"));
    if cfg!(target_os = "linux") {
        let token = home.path().join(".local/state/forestall/token");
        assert_eq!(token.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn explain_prints_words_or_json_and_notices_the_wrong_port() {
    let home = tempdir().unwrap();
    let edge = Running::start(&mut forestall(home.path(), &["serve", SITE]));
    let explain = |admin: &str, more: &[&str]| {
        run(forestall(home.path(), &["explain", "/guide", "--admin", admin]).args(more))
    };

    assert!(explain(&edge.admin, &[]).1.ends_with("\nA 301 to /guide/.\n"));
    let json: serde_json::Value =
        serde_json::from_str(&explain(&edge.admin, &["--json"]).1).unwrap();
    assert_eq!(json["steps"][0]["name"], "route");
    assert!(explain(&edge.admin, &["-H", "no colon"]).2.contains("Name: value"));
    assert!(explain(&edge.address, &[]).2.contains("not an edge's admin port"));
}

//! Mistakes in `[fleet]`, and in `purge`'s flags.

use crate::support::{Home, assert_says};

#[test]
fn each_mistake_is_named_with_its_remedy() {
    let home = Home::new();
    home.write("two-lines", "a\nb\n");
    let check = |keys: &str| {
        let site = "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'http://127.0.0.1:9'";
        home.write("edge.toml", format!("[fleet]\n{keys}\n{site}"));
        home.run("check --config edge.toml")
    };

    assert_eq!(check("nats = ['nats://a:4222, b', 'tls://[::1]:4443']").0, 0);
    for (keys, words) in [
        ("nats = []", "names no server"),
        ("nats = 'http://a:4222'", "is not a NATS server"),
        ("nats = 'nats://me:secret@a'", "does not belong in the URL"),
        ("nats = 'a'\nname = 'a.b'", "letters, digits and `-`"),
        ("nats = 'a'\nmax_lag = '10ms'", "between 1s and 1d"),
        ("nats = 'a'\nmax_lag = '5m'\nforget_after = '1m'", "between 5m and 1d"),
        ("nats = 'a'\nreplicas = 7", "5 replicas at most"),
        ("nats = 'a'\nuser = 'me'", "go together"),
        ("nats = 'a'\ncertificate = 'c'", "go together"),
        ("nats = 'a'\ntoken_file = 't'\ncredentials_file = 'c'", "only one of"),
        ("nats = 'a'\ntoken_file = 'missing'", "check the path"),
        ("nats = 'a'\ntoken_file = 'two-lines'", "on one line"),
        ("nats = 'a'\ncredentials_file = 'two-lines'", "neither a NATS .creds file"),
        ("nats = 'a'\nca = 'two-lines'", "holds no whole certificate"),
    ] {
        let (code, _, said) = check(keys);
        assert_eq!(code, 1, "{keys}");
        assert_says(&said, words);
    }
}

#[test]
fn an_edge_with_no_fleet_does_not_pretend_to_have_waited() {
    let home = Home::new();
    let edge = home.start("serve --origin http://127.0.0.1:9 --listen 0 --admin 0 --disk 0", 2);
    let edge = edge.unwrap();
    let purge = |flags| home.run(&format!("purge --all --admin {} {flags}", edge.admin()));

    assert_says(&purge("--wait").2, "has no [fleet]");
    assert_says(&purge("--wait 1h").2, "10m at most");
    assert_eq!(purge("--wait --local").0, 2);
    assert_eq!(purge("--local").1, "purged\n");
}

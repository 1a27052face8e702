//! Secrets and TLS.

use std::process::Command;

use crate::nats::Nats;
use crate::scene::{Scene, current};
use crate::support::{Home, eventually};

/// A pair of NKeys that was made for this test.
const SEED: &str = "SUAPCIJ4MYSXOS5Y233TWIEX3WHQVFKJAKZOI4UFCWL55P6EYH55L63XGI";
const PUBLIC_KEY: &str = "UDJNB5NCOHEZLVLCETBRAPBHHHOWURUYDGMFWR3GQDYBZFI4HNSPNNUQ";

#[test]
#[ignore = "needs nats-server"]
fn a_wrong_secret_is_reported_and_a_mended_one_needs_no_restart() {
    let by_key = format!("users: [{{nkey: {PUBLIC_KEY}}}]");
    let wrong_seed = "SUAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEQ";
    let creds = format!("\u{feff}{SEED} \r\n");
    for (server, keys, wrong, right) in [
        ("token: sesame", "token_file = 'secret'", "barley", "\u{feff}sesame\r\n"),
        ("user: u, password: \"o p\"", "user = 'u'\npassword_file = 'secret'", "barley", "o p\n"),
        (&by_key, "credentials_file = 'secret'", wrong_seed, &creds),
    ] {
        let scene = Scene::around(Nats::with(&format!("authorization {{ {server} }}")));
        scene.home.write("secret", wrong);

        let edge = scene.start(0, keys);

        eventually("it is refused", || edge.log().contains("authorization violation"));
        scene.home.write("secret", right);
        assert!(!current(edge).log().contains(wrong));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn both_sides_show_certificates_and_an_edge_with_a_ca_never_talks_in_the_clear() {
    let [ours, theirs] = [(); 2].map(|()| {
        let home = Home::new();
        let script = "/../../scripts/make-certificate";
        let script = env!("CARGO_MANIFEST_DIR").to_owned() + script;
        assert!(Command::new(script).arg(home.path("")).status().unwrap().success());
        home
    });
    let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|name| ours.path(name));
    let tls = format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}"
    );
    let scene = Scene::around(Nats::with(&tls));
    let plain = Scene::new();
    let identity = format!("certificate = {certificate:?}\nkey = {key:?}");

    let refused = [
        scene.start(1, &format!("ca = {ca:?}")),
        scene.start(2, &format!("ca = {:?}\n{identity}", theirs.path("ca.pem"))),
        plain.start(0, &format!("ca = {ca:?}")),
    ];
    let edge = current(scene.start(0, &format!("ca = {ca:?}\n{identity}")));

    assert_eq!(scene.purge(&edge, "--all --wait 1m").1, "purged on 1 of 1 edges\n");
    for edge in refused {
        eventually("it is refused", || edge.log().contains("NATS: cannot connect"));
        assert_eq!(edge.metric("fleet_connected"), 0.0);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn the_permissions_in_the_manual_are_enough() {
    let manual = include_str!("../../../../docs/fleet.md");
    let settings = manual.split("```text\n").find(|block| block.starts_with("authorization"));
    let scene = Scene::around(Nats::with(settings.unwrap().split("```").next().unwrap()));
    scene.home.write("secret", "change-me");

    let edge = current(scene.start(0, "user = 'edge'\npassword_file = 'secret'"));

    assert_eq!(scene.purge(&edge, "--all --wait 1m").1, "purged on 1 of 1 edges\n");
    assert!(!edge.log().to_lowercase().contains("permissions"), "{}", edge.log());
}

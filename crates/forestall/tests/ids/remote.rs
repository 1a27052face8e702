//! A publisher for other machines: its TLS, and the tokens that go to it.

use crate::api::Api;
use crate::creates::{ENFORCE, ROUTES};
use crate::support::*;

fn write_certificate(home: &Home, ca: &str) {
    let certificate = forestall_testing::Certificate::self_signed("127.0.0.1");
    home.write("publisher.pem", certificate.pem_with_key);
    home.write(ca, certificate.pem);
}

#[test]
fn the_publisher_speaks_tls_and_takes_up_a_renewed_certificate() {
    let home = Home::new();
    let api = Api::always(200);
    write_certificate(&home, "first.pem");
    home.write("ids", "1\n");
    let publisher = home.publish("--source ids --key int --tls-cert publisher.pem");
    let url = format!("https://{}/sets/things", publisher.address());
    let route = format!("origin = 'http://{}'\nids = 'things'\n{}", api.address, ROUTES[0]);
    let set = format!("[ids.things]\nurl = '{url}'\nca = 'first.pem'\n{ENFORCE}");
    home.write("edge.toml", format!("{set}\n[[site]]\n[[site.route]]\n{route}"));
    let edge = home.serve("").ready();
    eventually("an absent id is refused", || edge.ask("GET /things/2").is_filtered());

    write_certificate(&home, "second.pem");
    let list = format!("ids tickets things --publisher {url} --ca second.pem");
    eventually("the new certificate is shown", || home.run(&list).0 == 0);
}

#[test]
fn no_token_goes_to_another_machine_as_plain_text_and_the_admin_token_never() {
    let home = Home::new();
    home.write("own", "for-the-publisher");
    // With `settle_after`, `check` asks no publisher anything.
    let check = |keys: &str| {
        let site = "[[site]]\n[[site.route]]\npath = '/*'\nrespond = 'ok'";
        home.write("edge.toml", format!("[ids.things]\nsettle_after = '1h'\n{keys}\n{site}"));
        home.run("check --config edge.toml").2
    };
    let plain = "url = 'http://ids.invalid/sets/a'";
    let secure = "url = 'https://ids.invalid/sets/a'";
    assert_says(&check(&format!("{plain}\ntoken_file = 'own'")), "as plain text");
    assert_says(&check(secure), "this edge's admin token");
    assert_eq!(check(&format!("{secure}\ntoken_file = 'own'")), "");
    assert_eq!(check(&format!("{plain}\nplain_http = true\nannounce = 'off'")), "");

    assert_says(&home.run("ids tickets a --publisher ids.invalid").2, "--plain-http");
    let publish = "ids publish a --source none --key int --read-token-file own --listen 0.0.0.0:0";
    assert_says(&home.run(publish).2, "set `tls_cert`");
}

#[test]
fn check_asks_for_settle_after_where_tickets_do_not_end_by_themselves() {
    let home = Home::new();
    let api = Api::always(200);
    home.write("ids", "1\n");
    for (flags, is_asked_for) in [("", false), ("--staleness 1h", true)] {
        let publisher = home.publish(&format!("--source ids --key int {flags}"));
        drop(home.edge(publisher.address(), "", &api.address, &ROUTES));
        let (status, _, message) = home.run("check --config edge.toml --admin off");
        assert_eq!((status, message.contains("set `settle_after`")), (0, is_asked_for));
    }
}

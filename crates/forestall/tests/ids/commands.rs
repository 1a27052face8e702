//! `forestall ids publish`, `announce`, `done` and `tickets`.

use std::time::Duration;

use forestall_ids::{Options, Reader};
use forestall_testing::{Signal, send_signal};

use crate::support::*;

fn reader(publisher: &Server, set: &str) -> Reader {
    let url = format!("http://{}/sets/{set}", publisher.address());
    let reader = Reader::start(&url, &Options::new().register("test")).unwrap();
    assert!(reader.wait_for_claim(Duration::from_secs(60)), "{}", publisher.log());
    reader
}

#[test]
fn a_script_announces_lists_and_closes_with_the_token_that_was_made_for_it() {
    let home = Home::new();
    home.write("ids", "1\n");
    let mut publisher =
        home.publish("--source ids --key int --mode strict --every 50ms --lease 1s");
    let reader = reader(&publisher, "things");
    let at = format!("--publisher http://{}", publisher.address());

    let (status, ticket, _) = home.run(&format!("ids announce things 7 -8 {at}"));
    assert!(status == 0 && reader.may_contain("7") && reader.may_contain("-8"));
    assert_eq!(
        home.run(&format!("ids announce things 9 --committed {at}")),
        (0, String::new(), String::new())
    );
    let (status, _, message) = home.run(&format!("ids announce things seven {at}"));
    assert_eq!(status, 1);
    assert_says(&message, "\"seven\" is not of the key type int");
    assert_eq!(home.run(&format!("ids tickets things {at}/sets/things")).1, ticket);
    assert_eq!(home.run(&format!("ids done things {ticket} {at}")).0, 0);
    eventually("the ids go with their ticket", || {
        !reader.may_contain("7") && !reader.may_contain("9")
    });

    send_signal(&publisher.child, Signal::TERM);
    assert_eq!(publisher.child.wait().unwrap().code(), Some(0));
    let (status, _, message) = home.run(&format!("ids announce things 7 {at}"));
    assert_eq!(status, 1);
    assert_says(&message, "does not answer");
}

#[test]
fn a_file_describes_several_sets_whose_files_are_read_as_people_save_them() {
    let home = Home::new();
    let utf16 = "\u{feff}name;sku\r\nlime;Café\r\n\r\nfig;\"a;b\"\r\n".encode_utf16();
    home.write("skus.csv", utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    home.write("numbers", "\u{feff} 1 \r\n007\r\n");
    std::fs::create_dir(home.path("etc")).unwrap();
    home.write(
        "etc/ids.toml",
        "listen = 1\n[sets.skus]\nsource = '../skus.csv'\ncolumn = 'sku'\nkey = 'text'\n\
         [sets.numbers]\nsource = '../numbers'\nkey = 'int'\nevery = '1h'\nguava = 'long'",
    );
    let publisher =
        home.start("ids publish --config etc/ids.toml --listen 0 --lease 30s", 2).unwrap();
    let skus = reader(&publisher, "skus");
    let numbers = reader(&publisher, "numbers");
    assert_eq!(
        ["Café", "a;b", "sku", "lime"].map(|id| skus.may_contain(id)),
        [true, true, false, false]
    );
    assert_eq!(["1", "7", "2"].map(|id| numbers.may_contain(id)), [true, true, false]);
    assert_eq!(numbers.status().lease, Some(Duration::from_secs(30)));
}

#[test]
fn a_wrong_call_or_source_says_what_to_do_and_never_shows_a_password() {
    let home = Home::new();
    home.write("ids", "1\nid\n");
    home.write("token", "same");
    let secret = "postgres://app:hunter2@127.0.0.1/shop";
    home.write("typo.toml", format!("[sets.a]\nsorce = '{secret}'"));
    home.write(
        "inline.toml",
        format!("sets.a = {{ source = '{secret}', table = 't', column = 'c', key = 'int' }}"),
    );
    home.write("empty.toml", "");
    home.write("secret.toml", "[sets.a]\npassword = 'hunter2'");
    for (flags, status, words) in [
        ("a --source ids --key int", 1, "ids, line 2: \"id\" is not of the key type int"),
        ("a --source nothing --key int", 1, "check the path"),
        ("a --source . --key int", 1, "must be a plain file"),
        ("a --source ids", 2, "--key"),
        ("a/b --source ids --key int", 2, "`name` must be"),
        ("a --source - --key int", 2, "standard input"),
        ("a --source ids --key int --rate 1", 2, "rate"),
        ("a --source ids --key int --rate nan", 2, "rate"),
        ("a --source ids --key int --mode follow", 2, "only PostgreSQL"),
        ("a --source ids --key int --staleness 30s", 2, "must exceed two scans"),
        ("a --source ids --key text --guava long", 2, "need `key` to be int"),
        ("a --source ids --key int --allow-origin shop.example", 2, "not an origin"),
        ("a --source ids --key int --token-file token --read-token-file token", 1, "another"),
        ("a --source sqlite://db --key int", 2, "needs a `table` and a `column`"),
        ("a --source oracle://db --table t --column c --key int", 2, "starts with sqlite://"),
        (
            &format!("a --source {secret} --table t --column c --key int"),
            2,
            "FORESTALL_SOURCE_PASSWORD",
        ),
        ("--config typo.toml", 1, "did you mean `source`?"),
        ("--config inline.toml", 1, "FORESTALL_SOURCE_PASSWORD"),
        ("--config secret.toml", 1, "unknown key `password`"),
        ("--config empty.toml", 1, "nothing to publish"),
    ] {
        let (found, output, message) = home.run(&format!("ids publish --listen 0 {flags}"));
        assert_eq!((found, output.as_str()), (status, ""), "{flags}: {message}");
        assert_says(&message, words);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn beyond_loopback_a_publisher_does_not_start_without_a_token_for_readers() {
    // It is refused before anything is bound or read.
    let (status, _, message) =
        Home::new().run("ids publish a --source nothing --key int --listen 0.0.0.0:0");
    assert_eq!(status, 2);
    assert_says(&message, "FORESTALL_READ_TOKEN");
}

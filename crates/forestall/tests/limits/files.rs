//! Filter files and the store. A command that is refused leaves what was there.

use std::fs;
use std::io::Read;

use forestall_store::{Batch, Options};

use crate::page::row;
use crate::support::{CommandOutput, HUGE, Home, MIB, repeated, x};

/// A folder with `keys.filter`, which holds the key `a`.
fn with_a_filter() -> Home {
    let home = Home::new();
    home.write("keys", "a\n");
    home.run("filter build keys -o keys.filter").worked();
    home
}

#[track_caller]
fn still_answers(home: &Home) {
    assert_eq!(home.run("filter query keys.filter a b").worked(), "maybe\nabsent\n");
}

#[test]
fn line_of_keys() {
    let most = row("Line of keys").number();
    let home = with_a_filter();
    home.run_on("filter build - -o keys.filter", repeated("x", HUGE)).refused("1 MiB");
    let open_quote = b"key\n\"".chain(repeated(&format!("{}\n", x(1000)), HUGE));
    home.run_on("filter build - -o keys.filter --column key", open_quote).refused("quote");
    still_answers(&home);

    home.run_on("filter build - -o long.filter", repeated("x", most)).worked();
    let keys = format!("{}\n{}\n", x(most), x(most - 1));
    assert_eq!(
        home.run_on("filter query long.filter", keys.as_bytes()).worked(),
        "maybe\nabsent\n"
    );
}

#[test]
fn header_of_a_filter() {
    let most = row("Header of a filter").number();
    let home = with_a_filter();
    let endless = b"{".chain(repeated(" ", HUGE));
    home.run_on("filter inspect -", endless).refused("no second line");
    home.run_on("filter inspect -", repeated("{\"a\": \"log\"}\n", HUGE)).refused("standard input");

    let sound = fs::read_to_string(home.path("keys.filter")).unwrap();
    let spaces = " ".repeat(most - 1 - sound.find('\n').unwrap());
    home.write("keys.filter", sound.replacen('{', &format!("{{{spaces}"), 1));
    still_answers(&home);
}

#[test]
fn the_settings_of_a_filter() {
    let home = with_a_filter();
    let build = |flags: &str| -> CommandOutput {
        home.run(&format!("filter build keys -o keys.filter {flags}"))
    };

    row("Bits in a filter").is("2^36");
    // At a rate of one half, a key takes 1.44 bits.
    build(&format!("--rate 0.5 --expect {}", 1_u64 << 50)).refused("68719476736 bits");
    build(&format!("--rate 0.5 --expect {}", (1_u64 << 36) * 100 / 145)).refused("memory");
    row("Seed").is("Below 2^53");
    build(&format!("--seed {}", u64::MAX)).refused("9007199254740991");
    row("Lowest rate").is("1e-30");
    build("--rate 1e-300").refused("1e-30");
    still_answers(&home);

    build(&format!("--rate 1e-30 --seed {}", (1_u64 << 53) - 1)).worked();
    still_answers(&home);
}

#[test]
fn key() {
    let most = row("Key in a store").number();
    let home = Home::new();
    home.run(&format!("store put {} kept --dir db", x(most))).worked();
    home.run(&format!("store put {} lost --dir db", x(most + 1))).refused("65536");
    let line = repeated("x", 100 * most).chain(&b"\tlost"[..]);
    home.run_on("store load - --dir db", line).refused("key");
    assert!(home.run("store scan --dir db").worked() == format!("{}\tkept\n", x(most)));
}

#[test]
#[ignore = "loads 256 MiB; `make test-limits` runs it"]
fn value() {
    let most = row("Value in a store").number();
    let home = Home::new().with_memory(HUGE);
    let load = |bytes| home.run_on("store load - --dir db", b"key\t".chain(repeated("x", bytes)));
    load(most).worked();
    load(2 * most).refused("value");
    load(4 * HUGE).refused("longer than");
    home.run("store verify --dir db").worked();
    assert!(home.run("store get key --no-newline --dir db").worked() == x(most));
}

/// No command writes so large a batch, so this test runs itself under the caps.
#[test]
#[ignore = "writes 1 GiB; `make test-limits` runs it"]
fn batch() {
    let most = row("Batch").number();
    if std::env::var_os("IS_CAPPED").is_none() {
        let home = Home::new().with_memory(2 * HUGE);
        let mut command = home.capped(std::env::current_exe().unwrap());
        let output = command.args(["--ignored", "--exact", "files::batch"]).env("IS_CAPPED", "1");
        CommandOutput(output.output().unwrap()).worked();
        return assert_eq!(home.run("store get 0 --no-newline --dir db").worked().len(), MIB - 100);
    }
    let store = Options::new().open("db").unwrap();
    let value = x(MIB - 100);
    let of = |count: usize| {
        let mut batch = Batch::new();
        (0..count).for_each(|n| _ = batch.put(n.to_string(), &value));
        batch
    };
    assert!(store.write(&of(100 * most / MIB)).unwrap_err().to_string().contains("batch"));
    assert!(store.get("0").unwrap().is_none());
    store.write(&of(most / MIB)).unwrap();
    store.close().unwrap();
}

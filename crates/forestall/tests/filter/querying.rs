//! How `query` answers.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::shell::{Finished, Shell, gzip};

#[test]
fn each_key_gets_one_answer_in_order() {
    let shell = Shell::with_filter("/a\n/日本語\n-7\n", "");
    shell
        .run("query filter /a /b /日本語 -7")
        .prints("maybe\nabsent\nmaybe\nmaybe\n")
        .says_nothing();
    let from_input = shell.run_with_input("query filter --show-keys", "\u{feff}/a\r\n\r\n/b");
    from_input.prints("maybe\t/a\nabsent\t/b\n");
}

#[test]
fn other_spellings_of_an_id_are_never_absent() {
    let ints = Shell::with_filter("42\n9007199254740993\n", "--key int");
    ints.run("query filter 42 042 +42 4.2e1 9007199254740993").prints(&"maybe\n".repeat(5));
    ints.run("query filter 43 9007199254740992").prints("absent\nabsent\n");

    let id = "123e4567-e89b-12d3-a456-426614174000";
    let uuids = Shell::with_filter(&id.to_uppercase(), "--key uuid");
    let line = format!("query filter {id} {} {}", id.replace('-', ""), id.replace('1', "f"));
    uuids.run(&line).prints("maybe\nmaybe\nabsent\n");
}

#[test]
fn a_number_refused_by_a_guava_filter_draws_a_hint_about_funnels() {
    let shell = Shell::with_filter("42\n", "--format guava --funnel long --expect 1000");
    shell.run("query filter 42").succeeds().says("--funnel long");
    shell.run("query filter --funnel long 42 43").prints("maybe\nabsent\n").says_nothing();
}

#[test]
fn another_version_tag_is_read_with_a_warning() {
    let shell = Shell::new();
    let header = r#"{"version":"bulk-redirects","bloom":{"n":3,"p":1e-7,"m":102,"k":23,"s":0}}"#;
    shell.write("vercel", format!("{header}\n\"Mec7FxGVcJ0fHdj8HA==\"\n"));
    shell.run("query vercel /old-path /nope").prints("maybe\nabsent\n").says("hashing is assumed");
    assert_eq!(shell.inspect("vercel")["checksum_verified"], false);
}

#[test]
fn a_filter_may_be_piped_compressed_or_saved_again_on_windows() {
    let shell = Shell::with_filter("a\n", "");
    let file = String::from_utf8(shell.read("filter")).unwrap();
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    for bytes in [gzip(&file), windows.into_bytes(), file.into_bytes()] {
        shell.run_with_input("query - a b", bytes).prints("maybe\nabsent\n");
    }
    shell.run("query -").fails(2).says("give keys as arguments");
}

#[test]
fn a_program_can_ask_one_key_at_a_time() {
    let shell = Shell::with_filter("a\n", "");
    let mut command = shell.command("query filter");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (key, answer) in [("a", "maybe"), ("b", "absent")] {
        writeln!(child.stdin.as_mut().unwrap(), "{key}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), answer);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let shell = Shell::with_filter("a\n", "");
    for line in ["query filter a", "query filter", "inspect filter", "build keys.txt -o -"] {
        let (_, closed) = std::io::pipe().unwrap();
        let keys = std::fs::File::open(shell.path("keys.txt")).unwrap();
        let output = shell.command(line).stdin(keys).stdout(closed).output().unwrap();
        Finished::from(output).succeeds().says_nothing();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn answers_that_cannot_be_written_are_a_failure() {
    let shell = Shell::with_filter("a\n", "");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = shell.command("query filter a").stdout(full).output().unwrap();
    Finished::from(output).fails(1).says("cannot write the answers");
}

//! Environment variables in a publisher's file.

use std::process::Command;

use forestall_testing::{Scratch, assert_says, run};

fn check(text: &str) -> (i32, String, String) {
    let folder = Scratch::default();
    folder.write("ids.csv", "id\n1\n");
    folder.write("publisher.toml", text);
    run(Command::new(env!("CARGO_BIN_EXE_forestall"))
        .current_dir(folder.root())
        .args(["check", "--config", "publisher.toml", "--print"])
        .env_clear()
        .envs([("DATABASE", "postgres://app:swordfish@127.0.0.1:1/shop"), ("RATE", "0.01")]))
}

#[test]
fn they_stand_for_text_numbers_and_switches() {
    let (status, printed, said) = check(
        "[sets.a]\nsource = '${FILE:-ids.csv}'\ncolumn = '${COLUMN:-1}'\nkey = '${TYPE:-int}'\n\
         rate = '${RATE}'\nheader = '${HEADER:-on}'\nmode = '${MODE:-scan}'",
    );

    assert_eq!(status, 0, "{said}");
    assert_says(&printed, "rate = \"0.01\"");
    assert_says(&said, "publisher.toml is valid: 1 set");
}

#[test]
fn a_password_in_a_url_is_never_shown() {
    for keys in ["", "table = 'a'\ncolumn = 'id'"] {
        let (_, printed, said) =
            check(&format!("[sets.a]\nsource = '${{DATABASE}}'\nkey = 'int'\n{keys}"));

        assert_says(&said, "publisher.toml");
        assert!(!printed.contains("swordfish") && !said.contains("swordfish"), "{printed}{said}");
    }
}

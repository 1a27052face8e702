//! Files of one key to a line, as people save them.

use crate::shell::{FilterChecks, Shell, build, gzip, numbered_keys};

const KEYS: [&str; 4] = ["/index.html", "/café au lait", "/日本語", "/🦀,\"x\""];

#[test]
fn line_ends_marks_and_blank_lines_change_nothing() {
    for separator in ["\n", "\r\n", "\r", "\r\r\n", "\n\n \t\n", "\n\u{feff}"] {
        let text = KEYS.join(separator);
        build(&text, "").holds(&KEYS).says_nothing();
        build(format!("\u{feff}{separator}{text}{separator}"), "").holds(&KEYS).says_nothing();
    }
}

#[test]
fn utf16_is_known_by_its_mark_or_else_must_be_named() {
    let text = KEYS.join("\r\n");
    let marked = format!("\u{feff}{text}");
    for (name, order) in [("le", u16::to_le_bytes as fn(u16) -> _), ("be", u16::to_be_bytes)] {
        let encode = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        build(encode(&marked), "").holds(&KEYS);
        build(gzip(encode(&marked)), "").holds(&KEYS);
        build(encode(&text), &format!("--encoding utf-16{name}")).holds(&KEYS);
        build(encode(&text), "").fails(1).says("keys, line 1").says("--encoding utf-16le");
        build(encode(&marked).split_last().unwrap().1, "").fails(1).says("keys, line 4");
    }
}

#[test]
fn another_encoding_is_never_guessed() {
    let file = b"tea\ncaf\xe9\n";
    build(file, "").fails(1).says("keys, line 2").says("--encoding windows-1252");
    build(file, "--encoding windows-1252").holds(&["tea", "café"]);
}

#[test]
fn gzip_is_read_to_its_last_member_from_a_file_or_standard_input() {
    let joined = [gzip("a\nb\n"), gzip("c\n")].concat();
    build(&joined, "").holds(&["a", "b", "c"]);
    Shell::new().run_with_input("build - -o -", &joined).holds(&["a", "b", "c"]);
}

#[test]
fn gzip_that_is_cut_short_makes_no_filter() {
    let whole = gzip(numbered_keys(0..5_000));
    for len in [5, whole.len() / 2, whole.len() - 1] {
        build(&whole[..len], "").fails(1).says("keys").says("cut short or damaged");
    }
}

#[test]
fn a_spreadsheet_or_a_file_with_no_lines_is_refused_with_advice() {
    build(b"PK\x03\x04\x14\0\0\0", "").fails(1).says("a spreadsheet; unpack or export it");
    build("x".repeat((1 << 20) + 1), "").fails(1).says("keys, line 1: the line is longer");
}

#[test]
fn white_space_is_kept_with_a_warning_unless_trimmed() {
    build("a\n b\nc\t\n", "").holds(&["a", " b", "c\t"]).says("line 2 and 1 more").says("--trim");
    build("a\n b\nc\t\n", "--trim").holds(&["a", "b", "c"]).says_nothing();
}

#[test]
fn a_decomposed_key_is_kept_with_a_warning() {
    build("cafe\u{301}\n", "").holds(&["cafe\u{301}"]).says("line 1").says("NFC");
}

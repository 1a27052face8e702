//! A damaged filter is an error that names the file, never "absent".

use crate::shell::{Shell, gzip, numbered_keys};

#[test]
fn a_filter_cut_short_is_an_error_in_both_formats() {
    for format in ["jsonl", "guava"] {
        let shell = Shell::with_filter(&numbered_keys(0..100), &format!("--format {format}"));
        let file = shell.read("filter");
        for len in [0, 1, 5, 40, file.len() / 2, file.len() - 2] {
            assert_refused(&shell, &file[..len], "damaged");
        }
        let packed = gzip(&file);
        assert_refused(&shell, &packed[..packed.len() - 4], "gzip");
    }
}

#[test]
fn a_changed_bit_or_parameter_is_an_error() {
    let shell = Shell::with_filter("a\n", "");
    let file = String::from_utf8(shell.read("filter")).unwrap();
    for (old, new, cause) in [
        ("AAAA", "AABA", "checksum"),
        ("AAAA", "AA!A", "not Base64"),
        ("\"s\":0", "\"s\":1", "checksum"),
        ("\"k\":10", "\"k\":11", "checksum"),
        ("\"k\":10", "\"k\":0", "header"),
        ("\"m\":32771", "\"m\":99932771", "bits need"),
        ("\"forestall\":", "\"forestal\":", "lost its checksum"),
    ] {
        assert_refused(&shell, file.replacen(old, new, 1).as_bytes(), cause);
    }
}

#[test]
fn a_file_of_another_kind_is_an_error() {
    let shell = Shell::new();
    assert_refused(&shell, b"/index.html\n/about.html\n", "`forestall filter build` makes one");
    assert_refused(&shell, b"<html>404 Not Found</html>", "is not a filter");
    assert_refused(&shell, b"{\"error\":\"denied\"}\n", "damaged");
    assert_refused(&shell, &[0; 4096], "is not a filter");
    shell.run("query missing a").fails(1).says("cannot open missing");
}

#[track_caller]
fn assert_refused(shell: &Shell, file: &[u8], cause: &str) {
    shell.write("broken.bin", file);
    for line in ["query broken.bin some-key", "inspect broken.bin"] {
        shell.run(line).fails(1).says("broken.bin").says(cause);
    }
}

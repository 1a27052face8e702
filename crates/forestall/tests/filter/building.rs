//! What `build` writes, and the calls that it refuses.

use serde_json::{Value, json};

use crate::shell::{FilterChecks, Shell, build, numbered_keys};

#[test]
fn a_built_filter_passes_every_member_and_errs_as_inspect_reports() {
    let members = numbered_keys(0..5_000);
    let others = numbered_keys(5_000..25_000);
    for format in ["jsonl", "guava"] {
        let shell = Shell::with_filter(&members, &format!("--rate 0.05 --format {format}"));
        shell.run_with_input("query filter", &members).prints(&"maybe\n".repeat(5_000));

        let answers = shell.run_with_input("query filter", &others);
        let measured = answers.succeeds().stdout().matches("maybe").count() as f64 / 20_000.0;
        let reported = shell.inspect("filter")["false_positive_rate"].as_f64().unwrap();
        assert!((0.04..0.06).contains(&reported), "{format}: {reported}");
        assert!((measured - reported).abs() < 0.006, "{format}: {measured} against {reported}");
    }
}

#[test]
fn portable_files_equal_the_shared_vectors() {
    for case in cases(include_str!("../../../../spec/vectors/portable.json"), "built") {
        let options =
            format!("--rate {} --seed {} --key {}", case["p"], case["s"], text(&case["key"]));
        build(members(&case), &options).prints(text(&case["file"]));
    }
}

#[test]
fn guava_files_equal_the_shared_vectors_for_every_funnel_and_strategy() {
    for case in cases(include_str!("../../../../spec/vectors/guava.json"), "filters") {
        let funnel = text(&case["funnel"]);
        let strategy = text(&case["strategy"]).replace("MURMUR128_MITZ_", "mitz");
        let options =
            format!("--format guava --rate {} --funnel {funnel} --strategy {strategy}", case["p"]);
        let shell = Shell::with_filter(&members(&case), &options);

        let hex: Vec<_> = shell.read("filter").iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex.concat(), text(&case["file"]), "{options}");
        let asked =
            shell.run_with_input(&format!("query filter --funnel {funnel}"), members(&case));
        asked.prints(&"maybe\n".repeat(members(&case).lines().count()));
    }
}

#[test]
fn neither_order_nor_repeats_change_the_file() {
    build("b\na\nb\nc\na\n", "").holds(&["a", "b", "c"]);
}

#[test]
fn no_keys_make_a_valid_filter_and_a_warning() {
    for format in ["jsonl", "guava"] {
        let shell = Shell::new();
        shell.run(&format!("build - -o filter --format {format}")).succeeds().says("no keys");
        shell.run("query filter anything").prints("absent\n");
    }
}

#[test]
fn inspect_reports_the_plan_beside_what_the_bits_say() {
    let shell = Shell::with_filter("1\n2\n3\n", "--rate 0.01 --seed 9 --key int");
    let report = shell.inspect("filter");
    let expected = json!({
        "format": "jsonl", "version": "forestall-1", "strategy": null, "key_type": "int", "seed": 9,
        "checksum_verified": true, "bytes": shell.read("filter").len(), "bits": 32_771, "probes": 7,
        "planned_keys": 3, "planned_rate": 0.01, "estimated_keys": 3, "overfilled": false,
        "fill": report["fill"], "false_positive_rate": report["false_positive_rate"],
    });
    assert_eq!(report, expected);
    assert!((report["fill"].as_f64().unwrap() * 32_771.0 - 21.0).abs() < 1e-6);
    assert!(shell.run("inspect filter").succeeds().stdout().contains("planned rate    1.00%\n"));
}

#[test]
fn ten_times_the_planned_keys_lose_none_and_the_true_rate_is_told() {
    let keys = numbered_keys(0..35_000);
    for format in ["jsonl", "guava"] {
        let shell = Shell::new();
        let line = format!("build - -o filter --expect 3500 --rate 0.01 --format {format}");
        shell.run_with_input(&line, &keys).succeeds().says("more keys than --expect 3500");
        shell.run_with_input("query filter", &keys).prints(&"maybe\n".repeat(35_000));

        let report = shell.inspect("filter");
        assert_eq!(report["overfilled"], true);
        assert!(report["false_positive_rate"].as_f64().unwrap() > 0.9, "{report}");
        shell.run("inspect filter").says("filter holds more keys than it was sized for");
    }
}

#[test]
fn a_guava_filter_too_small_to_keep_its_rate_draws_a_warning() {
    build("a\nb\nc\n", "--format guava --rate 1e-6").succeeds().says("a larger --expect");
    build("a\nb\nc\n", "--format guava --rate 1e-6 --expect 1000").succeeds().says_nothing();
}

#[test]
fn settings_that_make_no_sense_are_a_wrong_call() {
    for (options, hint) in [
        ("--rate 0", "0.01 is 1%"),
        ("--rate 1", "0.01 is 1%"),
        ("--rate 1%", "0.01 is 1%"),
        ("--rate nan", "0.01 is 1%"),
        ("--rate -0.1 --format guava", "0.01 is 1%"),
        ("--seed 9007199254740992", "JavaScript"),
        ("--expect 18446744073709551615", "split the keys"),
        ("--format guava --seed 1", "drop --seed"),
        ("--funnel long", "--format guava"),
        ("--column 0", "from 1 up"),
        ("--encoding klingon", "windows-1252"),
    ] {
        build("a\n", options).fails(2).says(hint);
    }
}

#[test]
fn a_key_of_the_wrong_type_is_refused_with_its_line() {
    build("1\n\n007\n", "--key int").fails(1).says("keys, line 3: \"007\"");
    build("id\n", "--key uuid").fails(1).says("keys, line 1: \"id\"");
    build("1\n2147483648\n", "--format guava --funnel int").fails(1).says("keys, line 2");
}

#[test]
fn a_failed_build_leaves_the_old_filter_and_no_litter() {
    let shell = Shell::with_filter("a\n", "");
    let before = shell.read("filter");
    shell.run_with_input("build - -o filter", b"b\n\xff\n").fails(1).says("standard input, line 2");
    assert_eq!(shell.read("filter"), before);
    assert_eq!(shell.file_count(), 2);
}

#[test]
fn paths_that_cannot_be_used_are_named() {
    let shell = Shell::with_filter("a\n", "");
    shell.run("build missing.txt -o out").fails(1).says("cannot open missing.txt");
    shell.run("build keys.txt -o nowhere/out").fails(1).says("the folder nowhere");
    shell.run("build keys.txt -o .").fails(1).says(". is a folder");
    shell.run("build keys.txt -o ./keys.txt").fails(2).says("would replace its keys");
    assert_eq!(shell.read("keys.txt"), b"a\n");
}

#[cfg(unix)]
#[test]
fn a_rebuilt_filter_keeps_its_link_and_its_permissions() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    let shell = Shell::with_filter("old\n", "");
    fs::set_permissions(shell.path("filter"), Permissions::from_mode(0o640)).unwrap();
    symlink("filter", shell.path("current")).unwrap();

    shell.run_with_input("build - -o current", "new\n").succeeds();
    shell.run("query filter old new").prints("absent\nmaybe\n");
    assert!(shell.path("current").is_symlink());
    assert_eq!(fs::metadata(shell.path("filter")).unwrap().permissions().mode() & 0o777, 0o640);
}

fn cases(vectors: &str, list: &str) -> Vec<Value> {
    let lists: Value = serde_json::from_str(vectors).expect("the vectors are JSON");
    lists[list].as_array().filter(|cases| !cases.is_empty()).expect("some cases").clone()
}

fn members(case: &Value) -> String {
    case["members"].as_array().expect("a list").iter().flat_map(|key| [text(key), "\n"]).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

//! How a configuration is read, and what a wrong one is told.

mod includes;
mod mounts;
mod secrets;
mod variables;

use forestall_edge::config::{Flags, Settings, Source, read_options};
use forestall_setup::config::Options;
use forestall_testing::Scratch;

use crate::support::folder_with;

const ROUTE: &str = "[[site]]\n[[site.route]]\npath = \"/*\"\norigin = \"http://127.0.0.1:3000\"\n";

pub(crate) fn read(bytes: impl AsRef<[u8]>) -> Result<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edge.toml");
    std::fs::write(&path, bytes).unwrap();
    let settings = Settings::new(&Source::File(path), &Flags::default());
    let place = format!("{}/", folder.path().display());
    settings.map(|s| s.route_count()).map_err(|error| error.to_string().replace(&place, ""))
}

/// What `check --print` shows of a valid configuration.
#[derive(Debug)]
struct Checked {
    printed: String,
    merged: toml::Table,
    warnings: String,
    routes: usize,
}

fn folder_of(files: &[(&str, &str)]) -> Scratch {
    let folder = Scratch::default();
    files.iter().for_each(|(name, text)| folder.write(name, text));
    folder
}

/// Checks the folder's `edge.toml`, with only these environment variables.
fn check(folder: &Scratch, variables: &[(&str, &str)]) -> Result<Checked, String> {
    let environment = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
    let options = Options { environment: &environment, ..read_options() };
    let shorten = |text: String| text.replace(&format!("{}/", folder.root().display()), "");
    let mut printed = String::new();
    let path = folder.path("edge.toml");
    let settings =
        Settings::from_file(&path, &Flags::default(), options, |it| printed = it.to_toml());
    let settings = settings.map_err(|error| shorten(error.to_string()))?;
    Ok(Checked {
        merged: printed.parse().unwrap(),
        printed,
        warnings: shorten(settings.warnings().join("\n")),
        routes: settings.route_count(),
    })
}

fn check_text(text: &str, variables: &[(&str, &str)]) -> Result<Checked, String> {
    check(&folder_of(&[("edge.toml", text)]), variables)
}

#[test]
fn a_misspelt_key_is_shown_on_its_line_with_the_likely_one() {
    assert_eq!(
        read(format!("[cache]\nmemroy = \"1GiB\"\n{ROUTE}")).unwrap_err(),
        "edge.toml:2:1: unknown key `memroy`; did you mean `memory`?\n    \
         2 | memroy = \"1GiB\"\n      | ^^^^^^"
    );
}

#[test]
fn each_mistake_is_placed_and_says_what_to_do() {
    let route = |keys: &str| format!("{ROUTE}{keys}");
    for (text, place, advice) in [
        (String::new(), "edge.toml: ", "add a [[site]]"),
        (route("ttl = 60"), ":5:7:", "\"60s\""),
        (route("ttl = \"1m\"\noverride_ttl = \"1m\""), ":6:", "remove one"),
        (route("status_ttl = { 99 = \"1m\" }"), ":5:", "404, 5xx or any"),
        (route("response_timeout = \"0s\""), ":5:", "cannot be 0"),
        (route("respond = \"\""), ":5:", "remove the other"),
        (route("origin_ca = \"ca.pem\""), ":5:", "https origin"),
        (route("strip = [\"a\", \"x-*-y\"]"), ":5:", "before its end"),
        (route("strip = [\"content-*\"]"), ":5:", "which HTTP needs"),
        (route("bypass_cookies = \"a, b\""), ":5:", "each on its own"),
        (route("key_headers = \"X-Forwarded-For\""), ":5:", "is stripped"),
        (route("listen = \"80\""), ":5:", "unknown key `listen`"),
        (route("[cache]\ndisk = \"50\""), ":6:", "at least 2MiB, or 0"),
        (route("[cache]\nmemory = \"lots\""), ":6:", "512MiB"),
        (route("[purge]\nallow = [\"localhost\"]"), ":6:", "10.0.0.0/8"),
        (route(&ROUTE[9..]), ":6:", "same paths"),
        (route(ROUTE), ":5:", "only one site"),
        (route("[[site]]\nhosts = [\"a\"]"), ":5:", "no route"),
        (route("[[site]]\nhosts = [\"https://a\"]"), ":6:", "without a scheme"),
        (ROUTE.replace("/*", "api"), ":3:", "\"/api\""),
        (ROUTE.replace("/*", "/a{id}"), ":3:", "whole segment"),
        (ROUTE.replace("http://", ""), ":4:", "no scheme"),
        (ROUTE.replace("3000", "3000/app"), ":4:", "remove \"/app\""),
        (ROUTE.replace("3000", "99999"), ":4:", "port is not valid"),
        (ROUTE.replace("3000", "8080"), ":4:", "own address"),
        (
            ROUTE.replace("origin = \"http://127.0.0.1:3000\"", "dir = \"dist\""),
            ":4:",
            "build the site",
        ),
        (
            ROUTE.replace("origin = \"http://127.0.0.1:3000\"", "dir = \".\"\nttl = \"1m\""),
            ":5:",
            "`origin`",
        ),
        (ROUTE.replace("[[site]]", "[site]"), ":1:", "double brackets"),
        (ROUTE.replace("\"/*\"", "“/*”"), ":3:", "curly quotes"),
        (format!("listen = \":80\"\n{ROUTE}"), ":1:", "0.0.0.0:8080"),
        (format!("workers = 0\n{ROUTE}"), ":1:", "nonzero"),
        (format!("a = {}", "[".repeat(100_000)), ":1:", "recurs"),
    ] {
        let message = read(&text).unwrap_err();
        assert!(message.contains(place) && message.contains(advice), "{text:.200}\n{message}");
    }
}

#[test]
fn check_warns_of_a_route_that_never_matches_and_of_an_empty_list() {
    let folder = folder_with(&[]);
    folder.write("blocked", "# The download failed.\n");
    folder.write(
        "edge.toml",
        "[[site]]\nrespond = ''\ndeny_file = 'blocked'\n[[site.route]]\npath_regex = '^/img/'\n\
         [[site.route]]\npath = '/img/*.png'\n[[site.route]]\npath = '/img/a.png'",
    );

    let settings = Settings::new(&Source::File(folder.path("edge.toml")), &Flags::default());

    let [route, list] = &settings.unwrap().warnings()[..] else { panic!("not two warnings") };
    assert!(route.contains("/img/*.png on any host (line 7) can never match"), "{route}");
    assert!(list.ends_with("blocked lists no address or network"), "{list}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = format!("# café\n{ROUTE}");
    let little_endian = forestall_testing::utf16le(&format!("\u{feff}{text}"));
    let big_endian: Vec<_> = little_endian.chunks(2).flat_map(|unit| [unit[1], unit[0]]).collect();

    assert_eq!(read(format!("\u{feff}{text}")), Ok(1));
    assert_eq!(read(text.replace('\n', "\r\n")), Ok(1));
    assert_eq!(read(little_endian), Ok(1));
    assert_eq!(read(big_endian), Ok(1));
    assert!(read(b"\n# caf\xE9\n").unwrap_err().contains("line 2 is not UTF-8"));
}

//! `include`.

use std::os::unix::fs::symlink;

use forestall_testing::assert_says;

use super::{check, folder_of};
use crate::support::Edge;

fn site(host: &str) -> String {
    format!("[[site]]\nhosts = '{host}'\nrespond = '{host}'\n")
}

#[test]
fn tables_merge_and_sites_add_up_in_the_order_of_their_files() {
    let main = format!("include = ['sites/*.toml', 'more.toml']\ncache.disk = 0\n{}", site("main"));
    let folder = folder_of(&[
        ("edge.toml", &main),
        ("sites/b.toml", &site("b")),
        ("sites/a.toml", &format!("include = 'inner/*'\n{}", site("a"))),
        ("sites/inner/z", &site("inner")),
        ("more.toml", "[cache]\nmemory = '1GiB'"),
    ]);

    let merged = check(&folder, &[]).unwrap().merged;

    let hosts = merged["site"].as_array().unwrap().iter().map(|it| it["hosts"].as_str().unwrap());
    assert_eq!(Vec::from_iter(hosts), ["main", "a", "inner", "b"]);
    assert_eq!(merged["cache"], toml::toml! { disk = 0 memory = "1GiB" }.into());
    assert!(!merged.contains_key("include"));
}

#[test]
fn an_error_shows_the_included_file_and_its_line() {
    for (wrong, place, advice) in [
        ("\n\nworkers = = 1", "sites/b.toml:3:11:", "3 | workers = = 1"),
        ("\nworkers = ", "sites/b.toml:2:", "2 | workers = "),
        ("[cache]\nmemroy = 1", "sites/b.toml:2:1:", "did you mean `memory`?\n    2 | memroy"),
        ("[[site]]\nhosts = 'b'\nrespond = ''\nrate = 'é'", "sites/b.toml:4:8:", "not a rate"),
        (&site("a"), "sites/b.toml:2:9:", "another site has a"),
        (
            "\nlisten = 81",
            "sites/b.toml:2:1:",
            "`listen` is also set at edge.toml:2; set it in one",
        ),
        ("[[site.route]]\npath = '/'", "sites/b.toml:1:3:", "its own [[site]]"),
        ("[cache]\ninclude = 'c'", "sites/b.toml:2:1:", "above its first table"),
        ("\ninclude = 'gone.toml'", "sites/b.toml:2:11:", "sites/gone.toml: No such file"),
        ("include = '.'", "sites/b.toml:1:11:", "add /*.toml"),
        ("include = [1]", "sites/b.toml:1:12:", "name a file"),
        ("include = '[a'", "sites/b.toml:1:11:", "is not a pattern"),
        ("include = '../edge.toml'", "sites/b.toml:1:11:", "would include itself"),
    ] {
        let folder = folder_of(&[
            ("edge.toml", "include = 'sites/*.toml'\nlisten = 80"),
            ("sites/a.toml", &site("a")),
            ("sites/b.toml", wrong),
            ("sites/c.toml", &site("c")),
        ]);

        let message = check(&folder, &[]).unwrap_err();

        assert!(message.starts_with(place), "{message}");
        assert_says(&message, advice);
    }
}

#[test]
fn warnings_show_the_file_and_the_line() {
    let routes = "[[site]]\nrespond = ''\n[[site.route]]\npath_regex = '^/img/'\n\
                  [[site.route]]\npath = '/img/*.png'";
    let folder =
        folder_of(&[("edge.toml", "\ninclude = ['none/*', 'a.toml']"), ("a.toml", routes)]);

    let warnings = check(&folder, &[]).unwrap().warnings;

    assert_says(&warnings, "/img/*.png on any host (a.toml:6) can never match");
    assert_says(&warnings, "edge.toml:2: no file matches \"none/*\"");
}

#[test]
fn a_pattern_skips_hidden_files_backups_and_what_was_read_already() {
    let folder = folder_of(&[("edge.toml", "include = ['**', 'a', '*.toml']"), ("a", &site("a"))]);
    for name in [".a.swp", "a~", "#a#", "a.bak", "a.dpkg-old", "..2027_01_04/a", "deep/er/b.orig"] {
        folder.write(name, "not TOML");
    }
    folder.write("deep/er/b", site("b"));
    symlink("gone", folder.path(".#a")).unwrap();
    symlink("..2027_01_04", folder.path("..data")).unwrap();
    symlink("a", folder.path("alias")).unwrap();
    symlink("..", folder.path("deep/loop")).unwrap();

    assert_eq!(check(&folder, &[]).unwrap().routes, 2);

    symlink("gone", folder.path("dangling")).unwrap();
    assert_says(&check(&folder, &[]).unwrap_err(), "dangling: No such file");
}

#[test]
fn includes_nest_eight_deep() {
    let folder = folder_of(&[("edge.toml", "include = '1'"), ("9", "")]);
    for depth in 1..8 {
        folder.write(&depth.to_string(), format!("include = '{}'", depth + 1));
    }

    folder.write("8", site("a"));
    assert_eq!(check(&folder, &[]).unwrap().routes, 1);

    folder.write("8", "include = '9'");
    assert_says(&check(&folder, &[]).unwrap_err(), "8:1:11: includes may nest 8 deep");
}

#[test]
fn a_configuration_has_ten_thousand_files_at_most() {
    let folder = folder_of(&[("edge.toml", &format!("include = 'many/*'\n{}", site("a")))]);
    (1..10_000).for_each(|number| folder.write(&format!("many/{number}"), ""));
    assert_eq!(check(&folder, &[]).unwrap().routes, 1);

    folder.write("many/0", "");
    assert_says(&check(&folder, &[]).unwrap_err(), "may have 10000 files");
}

#[test]
fn paths_are_relative_to_the_file_that_has_them() {
    let shop = "
        log.access = 'access.log'
        origins.dir.servers = ['unix:a.sock', 'unix:/run/b.sock', 'http://127.0.0.1:3000']
        [[site]]
        origin = 'dir'
        deny_file = ['blocked']
        error_pages.404 = 'sorry.html'
        headers.set_request.file = 'as it is'
        route = [{ path = '/a', deployment.store = 'store', when.query.dir = '*' }]";
    let folder = folder_of(&[
        ("edge.toml", "include = 'sites/all.toml'\ncache.dir = 'cache'"),
        ("sites/all.toml", "include = 'shop/site.toml'"),
        ("sites/shop/site.toml", shop),
        ("sites/shop/blocked", "192.0.2.1"),
        ("sites/shop/sorry.html", ""),
        ("sites/shop/store/.keep", ""),
    ]);

    let printed = check(&folder, &[]).unwrap().printed;

    for line in [
        r#"dir = "cache""#,
        r#"access = "sites/shop/access.log""#,
        r#"["unix:sites/shop/a.sock", "unix:/run/b.sock", "http://127.0.0.1:3000"]"#,
        r#"deny_file = ["sites/shop/blocked"]"#,
        r#"404 = "sites/shop/sorry.html""#,
        r#"store = "sites/shop/store""#,
        r#"file = "as it is""#,
        r#"dir = "*""#,
    ] {
        assert_says(&printed, line);
    }
    folder.write("edge.toml", &printed);
    assert_eq!(check(&folder, &[]).unwrap().printed, printed);
}

#[tokio::test]
async fn an_included_site_serves_the_folder_beside_its_file() {
    let folder =
        folder_of(&[("site.toml", "[[site]]\ndir = 'public'"), ("public/a.txt", "beside")]);

    let edge = Edge::configured(&format!("include = '{}'", folder.path("*.toml").display()));

    assert_eq!(edge.send("GET", "/a.txt", &[], "").await.text(), "beside");
}

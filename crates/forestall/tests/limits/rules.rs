//! What `_redirects` and `_headers` may hold.

use crate::page::row;
use crate::support::{HUGE, Home, MEMORY, Server, eventually, many, route, x};

struct Site(Home);

impl Site {
    fn new() -> Site {
        Site::within(Home::new())
    }

    fn within(home: Home) -> Site {
        home.write("site/index.html", "served");
        home.write("edge.toml", route("dir = 'site'"));
        Site(home)
    }

    #[track_caller]
    fn refuses(&self, file: &str, rules: &str, words: &str) {
        self.0.write(&format!("site/{file}"), rules);
        self.0.run("check --config edge.toml").refused(words);
    }

    fn serves(&self, file: &str, rules: &str) -> Server {
        self.0.write(&format!("site/{file}"), rules);
        self.0.serve("site")
    }
}

#[test]
fn a_file_far_too_large_is_refused_and_a_running_edge_keeps_its_rules() {
    let site = Site::within(Home::new().with_memory(2 * MEMORY));
    let edge = site.serves("_redirects", "/old /new");
    site.0.stretch("site/_redirects", HUGE);

    site.0.run("deploy site --store store --site shop").refused("64 MiB");
    eventually("it says why", || edge.log().contains("64 MiB"));
    assert_eq!(edge.get("/old").field("location"), "/new");
}

#[test]
#[ignore = "parses 64 MiB; `make test-limits` runs it"]
fn file() {
    let count = row("`_redirects` or `_headers`").number() / 32;
    let site = Site::within(Home::new().with_memory(HUGE));
    let edge = site.serves("_redirects", &many(count, |n| format!("/old/{n:010} /new/{n:010}\n")));
    let last = count - 1;
    assert_eq!(edge.get(&format!("/old/{last:010}")).field("location"), format!("/new/{last:010}"));
}

#[test]
fn line() {
    let most = row("Line of rules").number();
    let site = Site::new();
    site.refuses(
        "_redirects",
        &format!("/a /{}", x(100 * most)),
        "line 1: the line is longer than 32 KiB",
    );
    let edge = site.serves("_redirects", &format!("/a /{}", x(most - 4)));
    assert_eq!(edge.get("/a").field("location"), format!("/{}", x(most - 4)));
}

#[test]
fn placeholders() {
    let most = row("Placeholders in a path, a target or a value").number();
    let site = Site::new();
    let splats = |count| "/:splat".repeat(count);
    let path = format!("/{}", x(4000));
    for (file, start, field) in [("_headers", "/*\n x: ", "x"), ("_redirects", "/* ", "location")] {
        site.refuses(file, &format!("{start}{}", splats(100 * most)), "at most 32 placeholders");
        let edge = site.serves(file, &format!("{start}{}", splats(most)));
        assert!(edge.get(&path).field(field) == path.repeat(most));
    }
    let rule = |count| format!("{} /to/:a{}", many(count, |n| format!("/:a{n}")), count - 1);
    site.refuses("_redirects", &rule(100 * most), "at most 32 placeholders");
    let edge = site.serves("_redirects", &rule(most));
    assert_eq!(edge.get(&("/a".repeat(most - 1) + "/last")).field("location"), "/to/last");
}

#[test]
fn rules_that_begin_alike() {
    let most = row("Rules that begin alike").number();
    let site = Site::new();
    let rules = |count| many(count, |n| format!("/:lang/{n} /to/{n}\n"));
    site.refuses("_redirects", &rules(3 * most), "line 10001: more than 10000 rules");
    let edge = site.serves("_redirects", &rules(most));
    assert_eq!(
        edge.get(&format!("/de/{}", most - 1)).field("location"),
        format!("/to/{}", most - 1)
    );
}

#[test]
fn the_longest_url_is_not_copied_for_each_rule_that_matches_it() {
    let count = row("Rules that begin alike").number();
    let bytes = row("URL").number();
    let rules = ["/* q=:q /to\n", "/a/* q=:q /to\n"].map(|rule| rule.repeat(count)).concat();
    let site = Site::new();
    let edge = site.serves("_redirects", &rules);
    for target in [format!("/a/{}/?q=1", x(bytes - 10)), format!("/a/?q=+{}", x(bytes - 10))] {
        assert_eq!(edge.get(&target).field("location"), "/to");
    }
}

#[test]
fn headers_in_a_block() {
    let most = row("Headers in a block").number();
    let site = Site::new();
    let block = |count| format!("/*\n{}", many(count, |n| format!(" x{n}: y\n")));
    site.refuses("_headers", &block(100 * most), "at most 100 headers");
    assert_eq!(
        site.serves("_headers", &block(most)).get("/").head.matches(": y\r\n").count(),
        most
    );
}

#[test]
fn headers_from_all_blocks() {
    let most = row("Headers from all blocks that match").number();
    let site = Site::new();
    let blocks =
        |path, count| many(count, |n| format!("{path}\n a{n}: y\n b{n}: y\n c{n}: y\n d{n}: y\n"));
    let edge =
        site.serves("_headers", &(blocks("/over", 40 * most - 300) + &blocks("/", most / 4)));

    edge.get("/over").refused(500, "256 headers");
    assert_eq!(edge.get("/").head.matches(": y\r\n").count(), most);
}

#[test]
fn bytes_from_all_blocks() {
    let most = row("Bytes from all blocks that match").number();
    let site = Site::new();
    let edge = site.serves("_headers", &"/*\n link: :splat:splat:splat:splat\n".repeat(200));

    edge.get(&format!("/{}", x(16_000))).refused(500, "256 KiB");
    let each = most / 800 - 2;
    assert_eq!(edge.get(&format!("/{}", x(each))).field("link").matches('x').count(), 800 * each);
}

#[test]
fn query_parameters() {
    let most = row("Query parameters that rules see").number();
    let site = Site::new();
    let edge = site.serves("_redirects", "/store id=:id /items/:id");
    let after = |others| edge.get(&format!("/store?{}id=7", many(others, |n| format!("{n}&"))));
    assert_eq!(after(50 * most).status, 404);
    assert_eq!(after(most - 1).field("location"), "/items/7");
}

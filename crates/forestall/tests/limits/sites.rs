//! How large a folder and a deployment may be.

use std::fs;
use std::os::unix::fs::symlink;

use crate::page::row;
use crate::support::{HUGE, Home, MEMORY, MIB, Server, assert_says, eventually, route, x};

const STORE: &str = "--store store --site shop";

fn with_a_page() -> Home {
    let home = Home::new();
    home.write("site/index.html", "served");
    home
}

#[track_caller]
fn has_a_filter(edge: &Server) {
    eventually("it has a filter", || edge.get("/missing").is_filtered());
    assert_eq!(edge.get("/").ok(), "served");
}

#[track_caller]
fn has_no_filter(edge: &Server, why: &str) {
    eventually("it says why", || edge.log().contains(why));
    let missing = edge.get("/missing");
    assert!(missing.status == 404 && !missing.is_filtered());
    assert_eq!(edge.get("/").ok(), "served");
}

#[test]
#[ignore = "walks 40 million paths; `make test-limits` runs it"]
fn paths() {
    let most = row("Paths in a folder").number();
    let home = with_a_page().with_memory(HUGE).with_cpu_seconds(170);
    // Each link to the folder of files is as many paths again, and one more.
    (0..9_999).for_each(|n| home.write(&format!("site/files/{n}"), "file"));
    let link = |n| symlink("files", home.path(&format!("site/{n}"))).unwrap();

    (2..most / 10_000).for_each(link);
    let edge = home.serve("site");
    has_a_filter(&edge);
    assert_eq!(edge.get("/1999/9998").ok(), "file");
    drop(edge);

    (most / 10_000..most / 500).for_each(link);
    has_no_filter(&home.serve("site"), "more than 20000000 paths");
}

#[test]
fn depth() {
    let most = row("Folders within folders").number();
    let home = with_a_page();
    let deepest = "/d".repeat(most) + "/file";
    home.write(&format!("site{deepest}"), "deep");
    let edge = home.serve("site");
    has_a_filter(&edge);
    assert_eq!(edge.get(&deepest).ok(), "deep");
    drop(edge);
    home.run(&format!("deploy site {STORE}")).worked();

    // No path is long here, so the system's own limit does not help.
    for n in 0..20 * most {
        fs::create_dir_all(home.path(&format!("chain/{n}"))).unwrap();
        symlink(format!("../{}", n + 1), home.path(&format!("chain/{n}/n"))).unwrap();
    }
    symlink("../chain/0", home.path("site/n")).unwrap();
    let edge = home.serve("site --allow-link chain");
    has_a_filter(&edge);
    assert_says(&edge.log(), "more than 256 folders deep");
    let unfiltered = home.serve("site --allow-link chain --filters off");
    assert_eq!(unfiltered.get(&"/n".repeat(20 * most)).status, 404);
    home.run(&format!("deploy site {STORE} --allow-link chain")).worked();
    assert_eq!(home.serve(STORE).get(&deepest).ok(), "deep");
}

#[test]
#[ignore = "makes 40,000 links; `make test-limits` runs it"]
fn unwatched_links() {
    let most = row("Links that no watch follows").number();
    let home = with_a_page();
    home.write("outside/file", "linked");
    let link = |n| symlink("../outside/file", home.path(&format!("site/{n}"))).unwrap();

    (0..most).for_each(link);
    has_a_filter(&home.serve("site --allow-link outside"));
    (most..10 * most).for_each(link);
    let edge = home.serve("site --allow-link outside");
    has_no_filter(&edge, "more than 4096 links");
    assert_eq!(edge.get(&format!("/{}", 10 * most - 1)).ok(), "linked");
}

#[test]
fn files_in_memory() {
    let file = row("File in memory").number();
    let text = row("Text file in memory").number();
    let home = with_a_page();
    for (name, most) in [("a.bin", file), ("a.txt", text)] {
        home.write(&format!("site/{name}"), x(most));
        home.write(&format!("site/huge-{name}"), "start");
        home.stretch(&format!("site/huge-{name}"), HUGE);
    }
    let edge = home.serve("site --memory 512MiB");

    for (name, most) in [("a.bin", file), ("a.txt", text)] {
        let fields = format!("Range: bytes=0-4,{}-\r\n", HUGE - 1);
        let ends = edge.get_with(&format!("/huge-{name}"), &fields);
        assert!(ends.status == 206 && ends.body.contains("\r\nstart\r\n") && !ends.is_hit());
        assert_eq!(edge.connect().download(&format!("/{name}")), most);
        eventually("it is in memory", || edge.get(&format!("/{name}")).is_hit());
    }
}

#[test]
fn file_with_siblings() {
    let most = row("File with compressed siblings").number();
    let home = with_a_page();
    for (name, bytes) in [("site/most.bin", most), ("site/more.bin", most + 1)] {
        home.write(name, "");
        home.stretch(name, bytes);
        let sibling = zstd::encode_all(fs::File::open(home.path(name)).unwrap(), 1).unwrap();
        home.write(&format!("{name}.zst"), sibling);
    }
    let edge = home.serve("site");
    let coding = |target| {
        let start = edge.get_with(target, "Accept-Encoding: zstd\r\nRange: bytes=0-0\r\n");
        assert_eq!(start.status, 206);
        start.field("content-encoding").to_owned()
    };

    assert_eq!([coding("/more.bin"), coding("/most.bin")], ["", "zstd"]);
}

#[test]
fn site_name() {
    let most = row("Name of a site").number();
    let home = with_a_page();
    let store = |bytes| format!("--store store --site {}", x(bytes));
    home.run(&format!("deploy site {}", store(4 * most))).refused("253");
    home.run(&format!("deploy site {}", store(most))).worked();
    has_a_filter(&home.serve(&store(most)));
}

#[test]
#[ignore = "deploys 100 times; `make test-limits` runs it"]
fn rollbacks() {
    let most = row("Rollbacks in a row").number();
    let home = Home::new();
    let deploy = |n: usize| {
        home.write("site/index.html", n.to_string());
        let result = home.run(&format!("deploy site {STORE} --json")).worked();
        serde_json::from_str::<serde_json::Value>(&result).unwrap()["id"].clone()
    };
    let ids: Vec<_> = (0..=2 * most).map(deploy).collect();

    (0..most).for_each(|_| _ = home.run(&format!("rollback {STORE}")).worked());
    home.run(&format!("rollback {STORE}")).refused("--to");
    assert_eq!(home.serve(STORE).get("/").ok(), most.to_string());
    home.run(&format!("rollback {STORE} --to {}", ids[0].as_str().unwrap())).worked();
    assert_eq!(home.serve(STORE).get("/").ok(), "0");
}

/// Deploys, and returns the name of the deployment's file that has this `ending`.
fn deployed(home: &Home, ending: &str) -> String {
    home.run(&format!("deploy site {STORE}")).worked();
    let files = fs::read_dir(home.path("store/shop/deployments")).unwrap();
    let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    format!("store/shop/deployments/{}", names.find(|name| name.ends_with(ending)).unwrap())
}

/// Lengthens a file to `bytes`, with spaces at its end.
fn pad(home: &Home, name: &str, bytes: usize) {
    let content = fs::read(home.path(name)).unwrap();
    home.write(name, [&content[..], &b" ".repeat(bytes - content.len())].concat());
}

#[track_caller]
fn is_unavailable(home: &Home, name: &str) {
    home.stretch(name, HUGE);
    let edge = home.serve(STORE);
    assert_eq!(edge.get("/").status, 503);
    eventually("it says why", || edge.log().contains("larger than"));
    assert_says(&edge.log(), name);
}

#[test]
fn live_record() {
    let most = row("`live.json`").number();
    let home = with_a_page();
    home.run(&format!("deploy site {STORE}")).worked();
    pad(&home, "store/shop/live.json", most);
    has_a_filter(&home.serve(STORE));
    is_unavailable(&home, "store/shop/live.json");
}

#[test]
#[ignore = "parses 32 MiB; `make test-limits` runs it"]
fn manifest() {
    let most = row("Manifest").number();
    let home = with_a_page().with_memory(2 * MEMORY);
    let name = deployed(&home, ".manifest");
    let sound = fs::read(home.path(&name)).unwrap();
    let padded = [&b" ".repeat(most - sound.len()), &sound[..sound.len() - 32]].concat();
    home.write(&name, [&padded[..], blake3::hash(&padded).as_bytes()].concat());
    has_a_filter(&home.serve(STORE));
    is_unavailable(&home, &name);
}

#[test]
fn filter() {
    row("Filter of a deployment").is("Half of the memory for deployments");
    let home = with_a_page();
    let name = deployed(&home, ".filter");
    let shop = route("deployment = { store = 'store', site = 'shop' }");
    let settings = format!("deployments.memory = '2MiB'\n{shop}");

    pad(&home, &name, MIB - 20_000);
    has_a_filter(&home.configured(&settings));
    home.stretch(&name, HUGE);
    let edge = home.configured(&settings);
    assert_eq!(edge.get("/").ok(), "served");
    has_no_filter(&edge, "larger than");
}

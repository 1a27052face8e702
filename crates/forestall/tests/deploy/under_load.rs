//! Deploys, previews, promotions and rollbacks while two edges are busy.

use std::collections::HashSet;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use crate::running::Running;
use crate::support::*;

const SWITCHES: usize = 50;
const CLIENTS: usize = 4;

/// A page that names its script, and a rule that names the page.
fn build(project: &Project, version: usize) {
    let script = format!("assets/app.{:08x}.js", 0xabc0_0000 + version);
    project.build(
        "dist",
        [
            ("index.html".to_owned(), format!("{version} /{script}")),
            ("_headers".to_owned(), format!("/\n  X-Version: {version}")),
            ("about.html".to_owned(), "about".to_owned()),
            (script, format!("script {version}")),
        ],
    );
}

/// Loads the page from one edge and its script from the other, as a browser behind a balancer may.
fn visit(first: &Running, second: &Running) -> String {
    let answer = first.get("/");
    let (head, page) = answer.split_once("\r\n\r\n").unwrap();
    let (version, script) = page.split_once(' ').unwrap();
    assert!(
        head.starts_with("HTTP/1.0 200") && head.contains(&format!("x-version: {version}\r")),
        "{answer}"
    );

    let mut stream = TcpStream::connect(&second.address).unwrap();
    write!(stream, "GET {script} HTTP/1.0\r\nReferer: http://shop.test/\r\n\r\n").unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    assert!(
        answer.starts_with("HTTP/1.0 200") && answer.ends_with(&format!("\nscript {version}")),
        "{answer}"
    );
    assert_eq!(body(second, "/about"), "about");
    version.to_owned()
}

/// Each edge serves the preview at once, and no visitor gets it before it is promoted.
fn preview_and_promote(
    project: &Project,
    edges: &[Running],
    version: usize,
    visited: &Mutex<HashSet<String>>,
) {
    let preview = project.json("deploy dist --preview");
    let id = preview["id"].as_str().unwrap();
    for edge in edges {
        let mut stream = TcpStream::connect(&edge.address).unwrap();
        write!(stream, "GET / HTTP/1.0\r\nHost: {id}.preview.test\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(answer.contains(&format!("\r\n\r\n{version} /assets/")), "{answer}");
    }
    assert!(!visited.lock().unwrap().contains(&version.to_string()));
    project.succeeds(&format!("promote {id}"));
}

/// Stops the clients however the test ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn fifty_deploys_promotions_and_rollbacks_under_load_on_two_edges_fail_no_request() {
    let project = Project::new();
    let mut random = random();
    build(&project, 0);
    project.succeeds("deploy dist");
    let edges = [project.edge_with_previews(), project.edge_with_previews()];
    let is_over = AtomicBool::new(false);
    let visits = AtomicUsize::new(0);
    let versions = Mutex::new(HashSet::new());

    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for client in 0..CLIENTS {
            let first = &edges[client % 2];
            let second = &edges[1 - client % 2];
            let is_over = &is_over;
            let visits = &visits;
            let versions = &versions;
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    let version = visit(first, second);
                    versions.lock().unwrap().insert(version);
                    visits.fetch_add(1, SeqCst);
                    // A connection for each request would soon use up the ports.
                    sleep(Duration::from_millis(5));
                }
            });
        }
        let mut trail = vec![0];
        for version in 1..=SWITCHES {
            if trail.len() > 1 && random.usize(..3) == 0 {
                project.succeeds("rollback");
                trail.pop();
            } else {
                build(&project, version);
                if random.bool() {
                    project.succeeds("deploy dist");
                } else {
                    preview_and_promote(&project, &edges, version, &versions);
                }
                trail.push(version);
            }
            sleep(Duration::from_millis(random.u64(..250)));
        }
        let last = trail.last().unwrap().to_string();
        let has_caught_up = (0..600).any(|_| {
            sleep(Duration::from_millis(50));
            visit(&edges[0], &edges[1]) == last && visit(&edges[1], &edges[0]) == last
        });
        assert!(has_caught_up);
    });

    let versions = versions.into_inner().unwrap().len();
    println!("{} requests saw {versions} versions, and none failed", 3 * visits.into_inner());
    assert!(versions >= 3);
}

//! The page of metrics, from what a running edge and publisher serve.

use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;

use forestall_edge::config::{Flags, Settings, Source};
use forestall_edge::{Clock, Server};
use forestall_publisher::Publisher;

use super::table;

const OPENING: &str = "\
# Metrics

An edge's [admin port](../operations.md#the-admin-port) and a publisher's port each serve `/metrics` in
Prometheus's text format, with no token. [Monitoring](../status.md#what-to-watch) says which to watch.
Those of origins, certificates, id sets and the fleet are there only if the edge has such a thing.
";

const PUBLISHER: &str = r#"
    listen = 0
    token_file = "token"
    state_dir = "state"
    sets.products = { source = "ids", key = "int" }
"#;

/// It has every part that has metrics of its own. `SILENT` is a port that never answers.
const EDGE: &str = r#"
    listen = 0
    admin = 0
    workers = 1
    token_file = "token"
    cache = { memory = "16MiB", disk = 0 }
    tls = { listen = 0, certificate = [{ chain = "site.pem" }] }
    fleet.nats = "nats://SILENT"
    ids.products.url = "http://SILENT/sets/products"
    site = [{ route = [{ path = "/*", origin = "http://SILENT" }] }]
"#;

pub(super) fn page() -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), "secret").unwrap();
    format!(
        "{OPENING}\n## The edge\n\nEach name begins with `forestall_`.\n{}\n\
         ## The publisher\n\nEach name begins with `forestall_publisher_`.\n{}",
        describe(&scrape_edge(folder.path()), "forestall_"),
        describe(&scrape_publisher(folder.path()), "forestall_publisher_"),
    )
}

fn scrape_edge(folder: &Path) -> String {
    let certificate = forestall_testing::Certificate::self_signed("localhost");
    fs::write(folder.join("site.pem"), certificate.pem_with_key).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = folder.join("edge.toml");
    fs::write(&path, EDGE.replace("SILENT", &silent.local_addr().unwrap().to_string())).unwrap();
    let settings = Settings::new(&Source::File(path), &Flags::default()).unwrap();
    let edge = Server::start(settings, Clock::default()).unwrap();
    scrape(edge.admin().unwrap())
}

fn scrape_publisher(folder: &Path) -> String {
    let path = folder.join("publisher.toml");
    fs::write(folder.join("ids"), "1\n").unwrap();
    fs::write(&path, PUBLISHER).unwrap();
    let publisher = Publisher::start(crate::ids::load_settings(&path).unwrap()).unwrap();
    // Some figures have no value, and so show no label, until a scan has ended.
    for _ in 0..6000 {
        let text = scrape(publisher.address());
        if text.contains("_scans_total{set=\"products\"} 1") {
            return scrape(publisher.address());
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("the publisher never scanned");
}

fn scrape(address: SocketAddr) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    io::read_to_string(stream).unwrap()
}

fn describe(metrics: &str, prefix: &str) -> String {
    let row = |family: &str| {
        let mut lines = family.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
        let labels = lines.next().and_then(|line| line.split_once('{')).map_or("", |(_, it)| it);
        let labels = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0));
        let labels: Vec<_> =
            labels.filter(|&label| label != "le").map(|label| format!("`{label}`")).collect();
        [
            format!("`{name}`"),
            kind.to_owned(),
            labels.join(", "),
            help.trim_end_matches('.').to_owned(),
        ]
    };
    let mut rows: Vec<_> = metrics.split(&format!("# HELP {prefix}")).skip(1).map(row).collect();
    rows.sort_by_key(|[name, ..]| name.replace('`', ""));
    table(["Metric", "Type", "Labels", "Meaning"], rows)
}

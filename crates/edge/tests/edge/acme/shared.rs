//! Edges that share certificates through a store. `make test-fleet-acme` runs these with a current
//! Pebble, and with MinIO.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use forestall_site::{Storage, TimeoutProfile};
use forestall_testing::Scratch;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{DAY, Pebble, edge_with_ports};
use crate::support::*;

const EAB_KEY: &str = "b25seS1mb3ItdGVzdHMtb25seS1mb3ItdGVzdHMtb25seS1mb3ItdGVzdHM";

/// Three edges behind a load balancer, and an authority that reaches them through it.
struct Fleet {
    edges: Vec<Edge>,
    pebble: Pebble,
    /// Where the balancer leads, in turn. With none, connections wait.
    backends: watch::Sender<Vec<[SocketAddr; 2]>>,
    /// An edge's file, without `[tls.acme]`.
    base: String,
    folder: Scratch,
    origin: Origin,
    _authority: Authority,
}

impl Fleet {
    async fn new(pebble_settings: Value) -> Fleet {
        let origin = Origin::counting(&[]);
        let authority = Authority::new();
        let (first, base) = edge_with_ports(&origin, &authority);
        let edges = vec![first, Edge::with_real_time(&base), Edge::with_real_time(&base)];
        let backends = watch::Sender::default();
        let http = balance(0, backends.subscribe()).await;
        let tls = balance(1, backends.subscribe()).await;
        let pebble = Pebble::with(pebble_settings, http, tls).await;
        let folder = Scratch::default();
        fs::create_dir(folder.path("store")).unwrap();
        let fleet = Fleet { edges, pebble, backends, base, folder, origin, _authority: authority };
        fleet.lead_to(&[0, 1, 2]);
        fleet
    }

    fn lead_to(&self, edges: &[usize]) {
        let ports = edges.iter().map(|&at| [self.edges[at].0, self.edges[at].tls()]);
        self.backends.send_replace(ports.collect());
    }

    /// The key that names the store in the test's folder.
    fn store(&self) -> String {
        format!("store = {:?}\n", self.folder.path("store"))
    }

    /// An object in that store, or nothing.
    fn stored(&self, name: &str) -> String {
        let path = self.folder.path(&format!("store/.acme/{}/{name}", self.pebble.prefix()));
        fs::read_to_string(path).unwrap_or_default()
    }

    fn configure(&mut self, edges: &[usize], challenge: &str, keys: &str) {
        let text = format!("{}{}{keys}", self.base, self.pebble.table(challenge));
        for &at in edges {
            self.edges[at].reload(&text).unwrap();
        }
    }

    fn advance(&self, seconds: u64) {
        self.edges.iter().for_each(|edge| edge.advance(seconds));
    }

    /// Waits until these edges show one certificate, which is not `old`.
    async fn certificate(
        &self,
        edges: &[usize],
        old: Option<&CertificateDer<'static>>,
    ) -> CertificateDer<'static> {
        let mut shown = Vec::new();
        until(async || {
            shown.clear();
            for &at in edges {
                shown.push(self.pebble.issued_to(&self.edges[at]).await);
            }
            shown.dedup();
            matches!(&shown[..], [Some(new)] if Some(new) != old)
        })
        .await;
        shown.remove(0).unwrap()
    }

    async fn failures(&self) -> u64 {
        let mut sum = 0;
        for edge in &self.edges {
            sum += edge.metric("certificate_failures_total").await;
        }
        sum
    }

    /// Pebble makes three requests for each challenge, so every edge has to answer.
    async fn get_and_renew(&mut self, challenge: &str, keys: &str) {
        self.configure(&[0, 1, 2], challenge, keys);
        let first = self.certificate(&[0, 1, 2], None).await;
        assert_eq!(self.pebble.accounts_and_orders(), [1, 1], "{challenge}");

        // Past the authority's window for a certificate of 90 days.
        self.advance(62 * DAY);
        self.certificate(&[0, 1, 2], Some(&first)).await;

        assert_eq!(self.pebble.accounts_and_orders(), [1, 2], "{challenge}");
        assert_eq!(self.pebble.times_logged("ARI: order"), 1, "it names the one that it replaces");
        assert_eq!((self.failures().await, self.origin.count()), (0, 0));
    }
}

/// A port that leads to each backend's port number `index` in turn.
async fn balance(index: usize, backends: watch::Receiver<Vec<[SocketAddr; 2]>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut turn = 0;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut backends = backends.clone();
            turn += 1;
            tokio::spawn(async move {
                let all = backends.wait_for(|all| !all.is_empty()).await.ok()?.clone();
                let mut edge = TcpStream::connect(all[turn % all.len()][index]).await.ok()?;
                tokio::io::copy_bidirectional(&mut client, &mut edge).await.ok()
            });
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn three_edges_get_one_certificate_and_renew_it_once_through_a_folder() {
    for challenge in ["tls-alpn-01", "http-01"] {
        let mut fleet = Fleet::new(json!({})).await;

        fleet.get_and_renew(challenge, &fleet.store()).await;

        let store = fleet.folder.path("store");
        let mode = fs::metadata(store.join(".acme")).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
        let url = store.to_str().unwrap().parse().unwrap();
        let sites = Storage::open(&url, TimeoutProfile::Serving).unwrap().site_names().await;
        assert_eq!(sites.unwrap(), []);
        let key = format!("/.acme/{}/localhost.pem", fleet.pebble.prefix());
        assert!(fleet.stored("localhost.pem").contains("PRIVATE KEY"));
        assert_eq!(Edge::serving(&store, Default::default()).get(&key).await.status, 404);
    }
}

#[tokio::test]
#[ignore = "needs a current Pebble and MinIO; `make test-fleet-acme` runs it"]
async fn three_edges_do_the_same_through_s3_with_an_external_account() {
    let endpoint = std::env::var("FORESTALL_TEST_S3").expect("run it with scripts/with-minio");
    for challenge in ["tls-alpn-01", "http-01"] {
        let mut fleet = Fleet::new(needs_binding()).await;
        fleet.folder.write("key", format!("\u{feff}{EAB_KEY}=\r\n"));
        let keys = format!(
            "store = 's3://sites/{challenge}?endpoint={endpoint}'\n\
             eab_key_id = 'ours'\neab_key_file = {:?}",
            fleet.folder.path("key")
        );

        fleet.get_and_renew(challenge, &keys).await;
    }
}

fn needs_binding() -> Value {
    json!({ "externalAccountBindingRequired": true, "externalAccountMACKeys": { "ours": EAB_KEY } })
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn a_fleet_tries_once_after_each_pause_and_is_told_what_its_binding_lacks() {
    let mut fleet = Fleet::new(needs_binding()).await;
    let binding = |key: &str| {
        fleet.folder.write(key, key);
        format!("{}eab_key_id = 'ours'\neab_key_file = {:?}", fleet.store(), fleet.folder.path(key))
    };
    let wrong = binding("d3Jvbmc");
    let right = binding(EAB_KEY);

    fleet.configure(&[0, 1, 2], "http-01", &fleet.store());
    until(async || fleet.failures().await == 1).await;
    assert!(fleet.stored("localhost.schedule.json").contains("set `eab_key_id`"));
    fleet.configure(&[0, 1, 2], "http-01", &wrong);
    fleet.advance(120);
    until(async || fleet.failures().await == 2).await;
    assert!(fleet.stored("localhost.schedule.json").contains("check `eab_key_id` and its key"));
    fleet.configure(&[0, 1, 2], "http-01", &right);
    fleet.advance(240);

    fleet.certificate(&[0, 1, 2], None).await;
    assert_eq!((fleet.pebble.accounts_and_orders(), fleet.failures().await), ([3, 1], 2));
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn the_authority_can_ask_for_an_early_renewal() {
    let mut fleet = Fleet::new(json!({})).await;
    fleet.configure(&[0, 1, 2], "tls-alpn-01", &fleet.store());
    let first = fleet.certificate(&[0, 1, 2], None).await;
    until(async || fleet.stored("localhost.schedule.json").contains("renew_at")).await;
    let pem = fleet.stored("localhost.pem");
    let chain = &pem[pem.find("-----BEGIN CERTIFICATE").unwrap()..];
    fleet.pebble.suggest(chain, "2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z").await;

    // Pebble wants to be asked every six hours.
    fleet.advance(6 * 3600);

    fleet.certificate(&[0, 1, 2], Some(&first)).await;
    assert_eq!(fleet.pebble.accounts_and_orders(), [1, 2]);
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn another_edge_takes_over_from_one_that_dies_with_the_lock() {
    let mut fleet = Fleet::new(json!({})).await;
    fleet.lead_to(&[]);
    fleet.configure(&[0], "tls-alpn-01", &fleet.store());
    until(async || fleet.stored("lock.json").contains("tls-alpn-01")).await;

    fleet.edges[0].stop().await;
    fleet.lead_to(&[1, 2]);
    fleet.configure(&[1, 2], "tls-alpn-01", &fleet.store());

    fleet.certificate(&[1, 2], None).await;
    assert_eq!(fleet.pebble.accounts_and_orders(), [1, 2]);
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn an_edge_brings_its_certificate_along_and_all_serve_on_while_the_store_is_down() {
    let mut fleet = Fleet::new(json!({})).await;
    fleet.lead_to(&[0]);
    fleet.configure(&[0], "tls-alpn-01", "");
    let first = fleet.certificate(&[0], None).await;

    fleet.configure(&[0], "tls-alpn-01", &fleet.store());
    until(async || fleet.stored("localhost.schedule.json").contains("renew_at")).await;
    fleet.configure(&[1, 2], "tls-alpn-01", &fleet.store());
    assert_eq!(fleet.certificate(&[0, 1, 2], None).await, first);

    fs::rename(fleet.folder.path("store"), fleet.folder.path("unmounted")).unwrap();
    fleet.advance(62 * DAY);
    fleet.edges[1].restart().await;
    fleet.edges[1].reaches("certificate_failures_total", 1).await;
    assert_eq!(fleet.certificate(&[0, 1, 2], None).await, first);
    assert_eq!(fleet.pebble.accounts_and_orders(), [1, 1]);

    fleet.lead_to(&[0, 1, 2]);
    fs::rename(fleet.folder.path("unmounted"), fleet.folder.path("store")).unwrap();
    fleet.certificate(&[0, 1, 2], Some(&first)).await;
    assert_eq!(fleet.pebble.accounts_and_orders(), [1, 2]);
}

#[tokio::test]
#[ignore = "needs a current Pebble; `make test-fleet-acme` runs it"]
async fn processes_that_use_one_folder_need_no_store_to_order_together() {
    let mut fleet = Fleet::new(json!({})).await;
    fs::create_dir(fleet.folder.path("acme")).unwrap();
    for edge in &fleet.edges {
        std::os::unix::fs::symlink(fleet.folder.path("acme"), edge.file("acme")).unwrap();
    }

    fleet.get_and_renew("tls-alpn-01", "").await;
}

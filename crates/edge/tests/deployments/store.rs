//! A store of a test's own, which can be made to fail.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use forestall_site::publish::{
    self, DeployOptions, Deployed, KEEP_ASSETS, PublishError, Report, Source,
};
use forestall_site::{Id, SiteStore, Storage, TimeoutProfile};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub(crate) use crate::path_cases::write;
use crate::support::{Edge, START, until};

pub(crate) type Files<'a> = &'a [(&'a str, &'a str)];

pub(crate) struct Store {
    pub(crate) url: String,
    /// The same store, for looking at and damaging.
    raw: Box<dyn ObjectStore>,
    home: TempDir,
    /// What the relay in front of the server does, if there is one.
    relay: Option<watch::Sender<Fault>>,
}

#[derive(Clone, PartialEq)]
enum Fault {
    None,
    Down,
    /// Requests for this key wait.
    Stalled(String),
}

impl Store {
    pub(crate) async fn new() -> Store {
        let home = TempDir::new().unwrap();
        let Some((scheme, endpoint)) = crate::server::find() else {
            let folder = home.path().join("store");
            fs::create_dir(&folder).unwrap();
            let raw = Box::new(LocalFileSystem::new_with_prefix(&folder).unwrap());
            return Store { url: folder.display().to_string(), raw, home, relay: None };
        };
        let prefix = format!("{:016x}", fastrand::u64(..));
        let raw = Box::new(PrefixStore::new(client(scheme, &endpoint).unwrap(), &*prefix));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = endpoint.split('/').nth(2).unwrap();
        let relayed = endpoint.replace(server, &listener.local_addr().unwrap().to_string());
        let url = format!("{scheme}://sites/{prefix}?endpoint={relayed}");
        let (faults, fault) = watch::channel(Fault::None);
        tokio::spawn(relay(listener, server.to_owned(), fault));
        Store { url, raw, home, relay: Some(faults) }
    }

    pub(crate) fn site(&self, name: &str) -> SiteStore {
        Storage::open(&self.url.parse().unwrap(), TimeoutProfile::Deploying)
            .unwrap()
            .site(name.parse().unwrap())
    }

    /// Deploys to the site `shop`.
    pub(crate) async fn deploy(&self, files: Files<'_>) -> Deployed {
        self.deploy_folder("shop", folder(files).path()).await
    }

    pub(crate) async fn deploy_folder(&self, site: &str, root: &Path) -> Deployed {
        deploy(&self.site(site), root, options(), &silent()).await.unwrap()
    }

    /// Stores a preview on the site `shop`.
    pub(crate) async fn preview(&self, files: Files<'_>) -> Deployed {
        let options = DeployOptions { preview: true, ..options() };
        deploy(&self.site("shop"), folder(files).path(), options, &silent()).await.unwrap()
    }

    pub(crate) async fn promote(&self, id: &Id, site: &str) -> Result<Id, PublishError> {
        let site = self.site(site);
        Ok(publish::promote(&site, id.clone(), None, options().keep_assets, &silent()).await?.id)
    }

    /// Copies a store from the crate's fixtures into this one.
    pub(crate) async fn copy_fixture(&self, name: &str) {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        for (path, _) in crate::support::files(&fixture) {
            let key = path.strip_prefix(&fixture).unwrap().to_str().unwrap();
            self.write(key, fs::read(&path).unwrap()).await;
        }
    }

    pub(crate) async fn rollback(&self, to: Option<&Id>) -> Result<Id, PublishError> {
        let done =
            publish::rollback(&self.site("shop"), to.cloned(), options().keep_assets, &silent())
                .await?;
        Ok(done.id)
    }

    /// An edge for the site `shop`.
    pub(crate) fn edge(&self) -> Edge {
        self.edge_with("", "site = 'shop'", "")
    }

    /// `above` and `below` stand around its one route.
    pub(crate) fn edge_with(&self, above: &str, site: &str, below: &str) -> Edge {
        let keys = [format!("store = '{}'", self.url), site.to_owned()].join(", ");
        let keys = keys.trim_end_matches(", ");
        let route = format!("[[site]]\n[[site.route]]\npath = '/*'\ndeployment = {{ {keys} }}");
        let edge = Edge::configured(&format!("{above}\n{route}\n{below}"));
        edge.clock.advance(unix_time().saturating_sub(Duration::from_millis(START.0)));
        edge
    }

    /// The keys under `prefix`, in order.
    pub(crate) async fn keys(&self, prefix: &str) -> Vec<String> {
        let listing =
            self.raw.list(Some(&prefix.into())).map_ok(|found| found.location.to_string());
        let mut keys: Vec<_> = listing.try_collect().await.unwrap();
        keys.sort();
        keys
    }

    pub(crate) async fn read(&self, key: &str) -> Vec<u8> {
        self.raw.get(&key.into()).await.unwrap().bytes().await.unwrap().into()
    }

    pub(crate) async fn write(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.raw.put(&key.into(), bytes.into().into()).await.unwrap();
    }

    pub(crate) async fn remove(&self, key: &str) {
        self.raw.delete(&key.into()).await.unwrap();
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        let (there, away) = (self.path(""), self.home.path().join("away"));
        match &self.relay {
            Some(relay) => {
                drop(relay.send_replace(if is_down { Fault::Down } else { Fault::None }))
            }
            None if is_down => fs::rename(there, away).unwrap(),
            None => fs::rename(away, there).unwrap(),
        }
    }

    /// Makes reads of `key` wait until [`Self::release`].
    pub(crate) fn stall(&self, key: &str) {
        if let Some(relay) = &self.relay {
            return drop(relay.send_replace(Fault::Stalled(key.to_owned())));
        }
        fs::rename(self.path(key), self.home.path().join("stalled")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, self.path(key), 0o600.into()).unwrap();
    }

    pub(crate) fn release(&self, key: &str) {
        if let Some(relay) = &self.relay {
            return drop(relay.send_replace(Fault::None));
        }
        let _wakes_readers = File::options().read(true).write(true).open(self.path(key)).unwrap();
        fs::rename(self.home.path().join("stalled"), self.path(key)).unwrap();
    }

    fn path(&self, key: &str) -> PathBuf {
        self.home.path().join("store").join(key)
    }
}

fn client(scheme: &str, endpoint: &str) -> object_store::Result<Box<dyn ObjectStore>> {
    let (url, options) = (format!("{scheme}://sites"), ClientOptions::new().with_allow_http(true));
    Ok(match scheme {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_endpoint(endpoint);
            Box::new(builder.with_url(url).with_client_options(options).build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_endpoint(endpoint.to_owned());
            Box::new(builder.with_url(url).with_client_options(options).build()?)
        }
        _ => {
            let builder = GoogleCloudStorageBuilder::from_env().with_base_url(endpoint);
            Box::new(builder.with_url(url).with_client_options(options).build()?)
        }
    })
}

async fn relay(listener: TcpListener, server: String, fault: watch::Receiver<Fault>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let (mut server, mut fault) = (TcpStream::connect(&server).await.unwrap(), fault.clone());
        client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
        tokio::spawn(async move {
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.split(), server.split());
            let up = async {
                let mut buffer = vec![0; 64 << 10];
                while let count @ 1.. = from_client.read(&mut buffer).await.ok()? {
                    let start = String::from_utf8_lossy(&buffer[..count.min(300)]);
                    let start = start.replace("%2F", "/").replace("%2E", ".");
                    let passes = |fault: &Fault| !matches!(fault, Fault::Stalled(key) if start.contains(key));
                    let is_up = *fault.wait_for(passes).await.ok()? != Fault::Down;
                    is_up.then_some(())?;
                    to_server.write_all(&buffer[..count]).await.ok()?;
                }
                Some(())
            };
            tokio::select! { _ = up => {}, _ = tokio::io::copy(&mut from_server, &mut to_client) => {} }
        });
    }
}

pub(crate) async fn deploy(
    site: &SiteStore,
    root: &Path,
    options: DeployOptions,
    report: &Report,
) -> Result<Deployed, PublishError> {
    publish::deploy(site, Source::read(root, &[], report)?, options, report).await
}

/// The defaults, with a day for dropped assets that begins where an edge's clock does.
pub(crate) fn options() -> DeployOptions {
    let ahead = Duration::from_millis(START.0).saturating_sub(unix_time());
    DeployOptions { keep_assets: KEEP_ASSETS + ahead, ..DeployOptions::default() }
}

pub(crate) fn silent() -> Report {
    Arc::new(|_| {})
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

pub(crate) fn folder(files: Files<'_>) -> TempDir {
    let root = TempDir::new().unwrap();
    files.iter().for_each(|(name, content)| write(root.path(), name, content));
    root
}

/// The key of the object with these bytes, in the site `shop`.
pub(crate) fn key_of(content: impl AsRef<[u8]>) -> String {
    let hash = blake3::hash(content.as_ref()).to_hex();
    format!("shop/objects/{}/{hash}", &hash[..2])
}

/// The status and the body, as in `200 home`, or the status and the `Location`.
pub(crate) async fn seen(edge: &Edge, target: &str, headers: &[&str]) -> String {
    let seen = edge.get_with(target, headers).await;
    let shown = if seen.status / 100 == 3 { seen.header("location") } else { seen.text() };
    format!("{} {shown}", seen.status)
}

/// As [`seen`], for an answer that comes only once the edge has waited long enough for storage.
pub(crate) async fn seen_at_last(edge: &Edge, target: &str) -> String {
    let time_passes = until(async || {
        edge.advance(1);
        false
    });
    tokio::select! { seen = seen(edge, target, &[]) => seen, () = time_passes => unreachable!() }
}

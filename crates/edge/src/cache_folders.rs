//! Keeps a cache folder that is not in use from bringing back what was purged meanwhile.
//!
//! An edge may run without its disk, or on another folder because its origin or its port changed.
//! So each edge registers its folder in the user's state folder, with what it serves
//! (`spec/cache.md`). A purge or a write marks every other folder that serves the same as having
//! missed a purge, and the next edge to open a marked folder discards its contents.
//!
//! Marking too much costs misses; marking too little serves a purged page.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use forestall_cache::{Folder, FolderError, IfInUse};
use forestall_setup::state_file;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::config::Settings;
use crate::config::cache::CacheSettings;

const VERSION: u32 = 1;
const REGISTRY_FOLDER: &str = "cache-folders";
const ORIGINS_MAX: usize = 4096;
/// The entry of a folder that is missing is removed at this age.
const FORGET_AFTER: Duration = Duration::from_secs(7 * 86_400);

/// Writes and the fleet's purges cause at most one pass over the registry in this time.
const MARK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a purge waits for its pass.
const MARK_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a write waits for the first pass.
const FIRST_MARK_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct CacheFolders {
    /// The folder that holds an [`Entry`] for each cache folder.
    registry: Option<PathBuf>,
    /// This edge's cache folder, or the one that it would have with a disk tier.
    own: Option<PathBuf>,
    has_disk: bool,
    /// Locked throughout a pass, so that none returns while another is half done.
    service: Mutex<Service>,
    /// The process that takes over gets our purges, and does the marking. We would mark its folder.
    is_handed_over: AtomicBool,
    has_skipped_marking: AtomicBool,
    is_due: AtomicBool,
    became_due: Notify,
    has_marked: watch::Sender<bool>,
}

/// What an edge serves, as far as that shows which edges replace each other.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Service {
    listen: Vec<SocketAddr>,
    /// A hash of each origin server's URL.
    origins: Vec<String>,
    fleet: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Entry {
    version: u32,
    folder: PathBuf,
    #[serde(flatten)]
    service: Service,
    /// The folder missed a purge, and could not be written to then.
    missed_purges: bool,
}

impl CacheFolders {
    pub(crate) fn new(settings: &CacheSettings, has_disk: bool) -> CacheFolders {
        CacheFolders {
            registry: settings.state_dir.as_ref().map(|dir| dir.join(REGISTRY_FOLDER)),
            own: settings.folder().map(canonical),
            has_disk,
            service: Mutex::default(),
            is_handed_over: false.into(),
            has_skipped_marking: false.into(),
            is_due: false.into(),
            became_due: Notify::new(),
            has_marked: watch::Sender::new(false),
        }
    }

    /// Records what this edge serves, at a start and at each reload.
    pub(crate) fn register(&self, mut service: Service) {
        *self.service.lock() = service.clone();
        if !self.has_disk {
            return;
        }
        let (Some(registry), Some(own)) = (&self.registry, &self.own) else { return };
        let file = entry_file(registry, own);
        // The folder may still hold what earlier origins sent.
        let earlier = Entry::read(&file).map(|entry| entry.service.origins).unwrap_or_default();
        let former = earlier.into_iter().filter(|origin| !service.origins.contains(origin));
        let former: Vec<_> = former.take(ORIGINS_MAX).collect();
        service.origins.extend(former);
        let entry = Entry { version: VERSION, folder: own.clone(), service, missed_purges: false };
        if let Err(error) = entry.write(&file) {
            tracing::warn!(
                "cannot list the cache folder in {}: {error}; set XDG_STATE_HOME, or delete that \
                 cache folder if this edge ever runs on another",
                registry.display()
            );
        }
        self.forget_missing_folders();
    }

    /// Only old entries are removed, since a folder may be missing while its volume is unmounted.
    fn forget_missing_folders(&self) {
        for (file, entry) in self.entries() {
            let is_missing = entry.folder.try_exists().is_ok_and(|exists| !exists);
            if is_missing
                && let Ok(modified) = fs::metadata(&file).and_then(|metadata| metadata.modified())
                && modified.elapsed().is_ok_and(|age| age > FORGET_AFTER)
            {
                let _ = fs::remove_file(file);
            }
        }
    }

    /// Marks the folders that have missed a purge which this edge has just taken.
    pub(crate) async fn mark(self: &Arc<Self>) -> Result<(), String> {
        let this = Arc::clone(self);
        match timeout(MARK_TIMEOUT, spawn_blocking(move || this.mark_now())).await {
            Ok(Ok(result)) => result,
            _ => Err("the purge is in force, but cache folders that are not in use could not be \
                      told of it in time; purge again"
                .to_owned()),
        }
    }

    /// Marks the folder that this process has handed over, after a purge that did not follow it.
    pub(crate) async fn mark_own_as_missed(&self) {
        let Some(own) = self.own.clone().filter(|_| self.has_disk) else { return };
        let mark = move || {
            if let Err(error) = Folder::mark_missed_purges(&own, IfInUse::Mark) {
                tracing::error!("{}", cannot_mark(&own, &error));
            }
        };
        let _ = timeout(MARK_TIMEOUT, spawn_blocking(mark)).await;
    }

    /// Leaves the marking to the process that takes over, or takes it back.
    pub(crate) fn set_handed_over(&self, is_handed_over: bool) {
        self.is_handed_over.store(is_handed_over, SeqCst);
        if self.has_skipped_marking.swap(false, SeqCst) {
            self.mark_soon();
        }
    }

    /// The same as [`Self::mark`] within a second, without waiting.
    pub(crate) fn mark_soon(&self) {
        if !self.is_due.swap(true, SeqCst) {
            self.became_due.notify_one();
        }
    }

    /// Waits, but not for long, for this process's first pass. Later passes seldom find anything.
    pub(crate) async fn marked_once(&self) {
        if !*self.has_marked.borrow() {
            let mut has_marked = self.has_marked.subscribe();
            let _ = timeout(FIRST_MARK_TIMEOUT, has_marked.wait_for(|&has| has)).await;
        }
    }

    /// Runs the passes that [`Self::mark_soon`] asks for. It never returns.
    pub(crate) async fn keep_marking(self: Arc<Self>) {
        loop {
            self.became_due.notified().await;
            self.mark_if_due().await;
            sleep(MARK_INTERVAL).await;
        }
    }

    pub(crate) async fn mark_if_due(self: &Arc<Self>) {
        if self.is_due.swap(false, SeqCst) {
            if let Err(why) = self.mark().await {
                tracing::error!("{why}");
            }
            self.has_marked.send_replace(true);
        }
    }

    fn mark_now(&self) -> Result<(), String> {
        let service = self.service.lock();
        if self.is_handed_over.load(SeqCst) {
            self.has_skipped_marking.store(true, SeqCst);
            return Ok(());
        }
        let mut result = Ok(());
        let mut is_own_registered = false;
        for (file, entry) in self.entries() {
            let is_own = self.own.as_ref() == Some(&entry.folder);
            is_own_registered |= is_own;
            if is_own && self.has_disk {
                continue;
            }
            let if_in_use = if service.shares_a_port(&entry.service) {
                // We have bound its port, so any edge that holds the folder is stopping.
                IfInUse::Mark
            } else if is_own || service.shares_an_origin(&entry.service) {
                IfInUse::Skip
            } else {
                continue;
            };
            result = result.and(entry.mark(&file, if_in_use));
        }
        // Another user may have filled it. If we cannot even read it, it is not ours.
        if let Some(own) = &self.own
            && !self.has_disk
            && !is_own_registered
            && fs::read_dir(own).is_ok()
        {
            let marked = Folder::mark_missed_purges(own, IfInUse::Skip);
            result = result.and(marked.map_err(|error| cannot_mark(own, &error)));
        }
        result
    }

    fn entries(&self) -> impl Iterator<Item = (PathBuf, Entry)> {
        let files = self.registry.iter().flat_map(fs::read_dir).flatten().flatten();
        let files = files.map(|file| file.path());
        let files =
            files.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.filter_map(|file| Entry::read(&file).map(|entry| (file, entry)))
    }
}

/// Marks the folder that was just locked, if that could not be done when it missed a purge.
pub(crate) fn apply_pending_mark(
    settings: &CacheSettings,
    folder: &Folder,
) -> Result<(), FolderError> {
    let Some(state_dir) = &settings.state_dir else { return Ok(()) };
    let path = canonical(folder.path().to_owned());
    let entry = Entry::read(&entry_file(&state_dir.join(REGISTRY_FOLDER), &path));
    if entry.is_some_and(|entry| entry.missed_purges) {
        let marked = Folder::mark_missed_purges(&path, IfInUse::Mark);
        marked.map_err(|error| FolderError::Unusable { path, error })?;
    }
    Ok(())
}

impl Service {
    pub(crate) fn of(settings: &Settings) -> Service {
        let listen = settings.listen.iter().chain(&settings.tls.listen);
        let servers = settings.origins.iter().flat_map(|origin| &origin.servers);
        Service {
            listen: listen.copied().filter(|address| address.port() != 0).collect(),
            origins: servers.map(|url| short_hash(url.to_string().as_bytes())).collect(),
            fleet: settings.fleet.as_ref().map(|fleet| fleet.name.clone()),
        }
    }

    fn shares_a_port(&self, other: &Service) -> bool {
        let overlap = |a: &SocketAddr, b: &SocketAddr| {
            let is_on_any = a.ip().is_unspecified() || b.ip().is_unspecified();
            a == b || (is_on_any && a.port() == b.port() && a.is_ipv4() == b.is_ipv4())
        };
        self.listen.iter().any(|a| other.listen.iter().any(|b| overlap(a, b)))
    }

    /// Another edge of our fleet does not count, since it catches up from NATS.
    fn shares_an_origin(&self, other: &Service) -> bool {
        let is_in_our_fleet = self.fleet.is_some() && self.fleet == other.fleet;
        !is_in_our_fleet && self.origins.iter().any(|origin| other.origins.contains(origin))
    }
}

impl Entry {
    fn read(file: &Path) -> Option<Entry> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn write(&self, file: &Path) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        state_file::replace(file, |temporary| temporary.write_all(&json)).map(drop)
    }

    fn mark(self, file: &Path, if_in_use: IfInUse) -> Result<(), String> {
        match Folder::mark_missed_purges(&self.folder, if_in_use) {
            Ok(()) => Ok(()),
            Err(_) if self.missed_purges => Ok(()),
            Err(error) => {
                let entry = Entry { missed_purges: true, ..self };
                entry.write(file).map_err(|_| cannot_mark(&entry.folder, &error))
            }
        }
    }
}

fn cannot_mark(folder: &Path, error: &io::Error) -> String {
    format!(
        "the purge is in force, but the cache folder {}, which is not in use, could not be told \
         of it: {error}; delete that folder",
        folder.display()
    )
}

/// The folder's canonical path, if it exists.
fn canonical(path: PathBuf) -> PathBuf {
    fs::canonicalize(&path).unwrap_or(path)
}

fn entry_file(registry: &Path, folder: &Path) -> PathBuf {
    registry.join(short_hash(folder.as_os_str().as_encoded_bytes()) + ".json")
}

fn short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}

//! Keeps the outbox on disk, so that a restart or a kill loses no purge (`spec/fleet.md`).
//!
//! A thread appends each purge as it comes. Once a second it syncs the file, or writes it anew
//! without what NATS has stored since. A purge that is sent twice does no harm.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::link::PATIENCE;
use super::message::Message;
use super::outbox::{Change, Outbox, Unsaved};
use crate::admin::PurgeOrder;
use crate::config::fleet::FleetSettings;
use crate::state_file;

const VERSION: u32 = 1;
const EXTENSION: &str = "jsonl";
const SYNC_PAUSE: Duration = Duration::from_secs(1);
/// How long a write's response waits for its purge to reach the kernel.
const WRITE_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Journal {
    outbox: Arc<Outbox>,
    progress: watch::Receiver<Progress>,
}

/// A file's first line, which says whose purges follow.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Owner {
    version: u32,
    fleet: String,
    edge: String,
    servers: Vec<String>,
}

/// The newest change that survives the death of the process, and a power cut.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    written: Change,
    synced: Change,
    is_failing: bool,
}

/// The thread's side.
struct Writer {
    outbox: Arc<Outbox>,
    owner: Owner,
    path: PathBuf,
    /// Locked for as long as it is open. `None` after an error, until it has been written anew.
    file: Option<File>,
    /// The files of earlier runs, which go once ours has their purges.
    adopted: Vec<(PathBuf, File)>,
    progress: watch::Sender<Progress>,
}

impl Journal {
    /// Puts what earlier runs left in `dir` into the outbox, and keeps that there from now on.
    pub(super) fn start(
        dir: Option<PathBuf>,
        owner: Owner,
        run: &str,
        outbox: &Arc<Outbox>,
    ) -> Journal {
        let (sender, progress) = watch::channel(Progress::default());
        let spawned =
            dir.ok_or(io::Error::other("this user has no state folder")).and_then(|dir| {
                let writer = Writer {
                    adopted: adopt(&dir, &owner, outbox),
                    outbox: Arc::clone(outbox),
                    owner,
                    path: dir.join(run).with_extension(EXTENSION),
                    file: None,
                    progress: sender,
                };
                thread::Builder::new().name("outbox".to_owned()).spawn(|| writer.run())
            });
        if let Err(error) = spawned {
            warn_unsaved(&error.to_string());
        }
        Journal { outbox: Arc::clone(outbox), progress }
    }

    pub(super) async fn written(&self, change: Change) {
        self.wait_for(WRITE_PATIENCE, |progress| progress.written >= change).await;
    }

    /// Whether the change would survive a power cut, after a wait for that.
    pub(super) async fn synced(&self, change: Change) -> bool {
        self.wait_for(PATIENCE, |progress| progress.synced >= change).await
    }

    /// Writes what is left, and says whether that worked.
    pub(super) async fn close(&self) -> bool {
        self.outbox.close_journal();
        let mut progress = self.progress.clone();
        let ended = timeout(PATIENCE, async { while progress.changed().await.is_ok() {} }).await;
        let last = *self.progress.borrow();
        ended.is_ok() && !last.is_failing && last.synced > Change::default()
    }

    async fn wait_for(&self, patience: Duration, holds: impl Fn(&Progress) -> bool) -> bool {
        let mut progress = self.progress.clone();
        let _ = timeout(patience, progress.wait_for(|it| holds(it) || it.is_failing)).await;
        holds(&self.progress.borrow())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.outbox.close_journal();
    }
}

impl Owner {
    pub(super) fn new(settings: &FleetSettings, edge: &str) -> Owner {
        let servers = settings.servers.iter().map(|it| format!("{}:{}", it.host(), it.port()));
        Owner {
            version: VERSION,
            fleet: settings.name.clone(),
            edge: edge.to_owned(),
            servers: servers.collect(),
        }
    }

    /// A container gets a new name with each start, and NATS may have moved. Seldom do both change.
    fn succeeds(&self, earlier: &Owner) -> bool {
        let shares_a_server = self.servers.iter().any(|server| earlier.servers.contains(server));
        self.fleet == earlier.fleet && (self.edge == earlier.edge || shares_a_server)
    }
}

impl Writer {
    fn run(mut self) {
        let outcome = self.rewrite();
        self.report(outcome, Change::default(), true);
        let mut last_sync = Instant::now();
        let mut has_shrunk = false;
        loop {
            let unsaved = self.outbox.take_unsaved(SYNC_PAUSE.saturating_sub(last_sync.elapsed()));
            has_shrunk |= unsaved.has_shrunk;
            let is_due = unsaved.is_closed || last_sync.elapsed() >= SYNC_PAUSE;
            if unsaved.has_overflowed || (is_due && (has_shrunk || self.file.is_none())) {
                let outcome = self.rewrite();
                self.report(outcome, unsaved.newest, true);
                has_shrunk = false;
            } else if self.file.is_some() {
                let outcome = self.append(&unsaved, is_due);
                self.report(outcome, unsaved.newest, is_due);
            }
            if is_due {
                last_sync = Instant::now();
            }
            if unsaved.is_closed {
                break;
            }
        }
        if self.outbox.len() == 0 {
            let _ = fs::remove_file(&self.path);
        }
    }

    fn append(&mut self, unsaved: &Unsaved, wants_sync: bool) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.write_all(&unsaved.lines)?;
        if wants_sync && self.progress.borrow().synced < unsaved.newest {
            file.sync_data()?;
        }
        Ok(())
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let file = state_file::replace(&self.path, |file| {
            file.try_lock()?;
            let mut output = BufWriter::new(file);
            serde_json::to_writer(&mut output, &self.owner)?;
            output.write_all(b"\n")?;
            for payload in self.outbox.snapshot() {
                output.write_all(&payload)?;
                output.write_all(b"\n")?;
            }
            output.flush()
        })?;
        self.file = Some(file);
        for (path, _lock) in self.adopted.drain(..) {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    fn report(&mut self, outcome: io::Result<()>, newest: Change, is_synced: bool) {
        let before = *self.progress.borrow();
        let progress = match outcome {
            Ok(()) => {
                let synced = if is_synced { newest } else { before.synced };
                Progress { written: newest, synced, is_failing: false }
            }
            Err(error) => {
                if !before.is_failing {
                    warn_unsaved(&format!("cannot write {}: {error}", self.path.display()));
                }
                self.file = None;
                Progress { is_failing: true, ..before }
            }
        };
        self.progress.send_replace(progress);
    }
}

fn warn_unsaved(why: &str) {
    tracing::warn!(
        "{why}, so purges that wait for NATS are lost if this edge stops; set `outbox_dir` under \
         [fleet] to a folder that it can write"
    );
}

/// Posts the purges in each file that no running edge has, and returns those files, locked.
fn adopt(dir: &Path, owner: &Owner, outbox: &Outbox) -> Vec<(PathBuf, File)> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
    let adopt_one = |path: PathBuf| {
        let mut file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        // A running edge may have put a new file in this one's place since we opened it.
        if fs::metadata(&path).ok()?.ino() != file.metadata().ok()?.ino() {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let earlier = lines.next().and_then(|line| serde_json::from_slice::<Owner>(line).ok());
        if earlier.as_ref().is_some_and(|earlier| !owner.succeeds(earlier)) {
            return None;
        }
        let is_known = earlier.is_some_and(|earlier| earlier.version == VERSION);
        if !is_known || !post_lines(lines, outbox) {
            tracing::error!("{} cannot be read; the fleet will purge everything", path.display());
            outbox.post(&PurgeOrder { all: true, ..PurgeOrder::default() });
        }
        Some((path, file))
    };
    paths.filter_map(adopt_one).collect()
}

/// `false` if a line is damaged.
fn post_lines<'a>(lines: impl Iterator<Item = &'a [u8]>, outbox: &Outbox) -> bool {
    // A last line without its end was still being written, so nobody was told that it was saved.
    for line in lines.filter(|line| line.ends_with(b"\n")) {
        let Ok(mut message) = Message::decode(line) else { return false };
        let order = message.take_order();
        if !order.all && order.prefixes.is_empty() && order.tags.is_empty() {
            outbox.post_write(order.urls.into_iter(), order.soft);
        } else {
            outbox.post(&order);
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::VECTORS;

    fn owner(fleet: &str, edge: &str, server: &str) -> Owner {
        Owner { version: 1, fleet: fleet.into(), edge: edge.into(), servers: vec![server.into()] }
    }

    fn sample() -> String {
        fs::read_to_string(format!("{VECTORS}/outbox.jsonl")).expect("the vector")
    }

    /// What an edge would send, having found a file with `text`.
    fn adopted(text: &str, owner: &Owner) -> Vec<String> {
        let dir = tempfile::tempdir().expect("a folder");
        fs::write(dir.path().join("earlier.jsonl"), text).expect("a file");
        let outbox = Outbox::default();
        adopt(dir.path(), owner, &outbox);
        let orders = outbox.snapshot().into_iter();
        let orders = orders.map(|it| Message::decode(&it).expect("a message").take_order());
        let names = |order: PurgeOrder| match order.all {
            true => vec!["everything".to_owned()],
            false => [order.tags, order.urls].concat(),
        };
        orders.flat_map(names).collect()
    }

    #[test]
    fn a_file_of_version_1_is_sent_by_its_edge_or_by_another_on_the_same_nats() {
        let all = ["product-7", "http://shop.example/products/7"];

        assert_eq!(adopted(&sample(), &owner("default", "edge-1:443", "moved:4222")), all);
        assert_eq!(adopted(&sample(), &owner("default", "renamed:443", "nats-1:4222")), all);
        assert!(adopted(&sample(), &owner("default", "other:443", "other:4222")).is_empty());
        assert!(adopted(&sample(), &owner("staging", "edge-1:443", "nats-1:4222")).is_empty());
    }

    #[test]
    fn a_torn_end_is_passed_over_and_other_damage_purges_everything() {
        let owner = owner("default", "edge-1:443", "nats-1:4222");
        let sample = sample();

        assert_eq!(adopted(&sample[..sample.len() - 9], &owner), ["product-7"]);
        assert_eq!(adopted(&sample.replace("\"tags\"", "\0\0\0"), &owner), ["everything"]);
        assert_eq!(adopted(&sample.replacen(":1,", ":2,", 1), &owner), ["everything"]);
        assert_eq!(adopted(&sample[1..], &owner), ["everything"]);
    }

    #[tokio::test]
    async fn a_running_edges_file_is_left_alone_and_an_empty_outbox_leaves_none() {
        let dir = tempfile::tempdir().expect("a folder");
        let start = |run| {
            let outbox = Arc::new(Outbox::default());
            let owner = owner("default", "a", "nats:4222");
            (Journal::start(Some(dir.path().to_owned()), owner, run, &outbox), outbox)
        };
        let (first, outbox) = start("first");
        let change = outbox.post_write(["http://a.test/".to_owned()].into_iter(), false);
        assert!(first.synced(change).await);

        let (second, outbox) = start("second");
        assert_eq!(outbox.len(), 0);
        second.close().await;
        assert!(first.close().await);

        assert_eq!(fs::read_dir(dir.path()).expect("the folder").count(), 1);
        assert_eq!(start("third").1.len(), 1);
    }
}

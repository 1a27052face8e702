//! Keeps the outbox on disk, so that a restart or a kill loses no purge (`spec/fleet.md`).
//!
//! A thread appends each purge as it arrives. Once a second it syncs the file, or rewrites it
//! without the purges that NATS has stored since. Sending a purge twice is harmless.
//!
//! The thread also takes over the files of processes that have ended, such as the one that an upgrade
//! replaced. A running process keeps its file locked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use forestall_setup::state_file;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::FleetSettings;
use crate::PurgeOrder;
use crate::connection::NATS_TIMEOUT;
use crate::message::Message;
use crate::outbox::{ChangeId, Outbox, Unsaved};

const VERSION: u32 = 1;
const EXTENSION: &str = "jsonl";
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How long a write's response waits for its purge to reach the kernel.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Journal {
    outbox: Arc<Outbox>,
    progress: watch::Receiver<Progress>,
}

/// A file's first line, which identifies the edge that wrote it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct FileHeader {
    version: u32,
    fleet: String,
    pub(crate) edge: String,
    servers: Vec<String>,
}

/// The newest change that would survive a process crash (`written`) and a power cut (`synced`).
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    written: ChangeId,
    synced: ChangeId,
    is_failing: bool,
}

/// The state of the journal's thread.
struct Writer {
    outbox: Arc<Outbox>,
    header: FileHeader,
    path: PathBuf,
    /// Locked while it is open. It stays open after an error, so that nobody takes it over.
    file: Option<File>,
    /// Other runs' files, locked. They are deleted once this run's file holds their purges.
    adopted: Vec<(PathBuf, File)>,
    progress: watch::Sender<Progress>,
}

impl Journal {
    /// Loads the purges that earlier runs left in `dir` into the outbox, and starts the thread that
    /// saves the outbox there.
    pub(crate) fn start(
        dir: Option<PathBuf>,
        header: FileHeader,
        run: &str,
        outbox: &Arc<Outbox>,
    ) -> Journal {
        let (sender, progress) = watch::channel(Progress::default());
        let spawned = match dir {
            Some(dir) => {
                let writer = Writer {
                    adopted: adopt(&dir, &header, outbox),
                    outbox: Arc::clone(outbox),
                    header,
                    path: dir.join(run).with_extension(EXTENSION),
                    file: None,
                    progress: sender,
                };
                thread::Builder::new().name("outbox".to_owned()).spawn(|| writer.run())
            }
            None => Err(io::Error::other("this user has no state folder")),
        };
        if let Err(error) = spawned {
            warn_unsaved(&error.to_string());
        }
        Journal { outbox: Arc::clone(outbox), progress }
    }

    pub(crate) async fn written(&self, change: ChangeId) {
        self.wait_for(WRITE_TIMEOUT, |progress| progress.written >= change).await;
    }

    /// Waits, with a timeout, until the change would survive a power cut. Returns whether it would.
    pub(crate) async fn synced(&self, change: ChangeId) -> bool {
        self.wait_for(NATS_TIMEOUT, |progress| progress.synced >= change).await
    }

    /// Writes the remaining purges, and returns whether that succeeded.
    pub(crate) async fn close(&self) -> bool {
        self.outbox.close_journal();
        let mut progress = self.progress.clone();
        let ended =
            timeout(NATS_TIMEOUT, async { while progress.changed().await.is_ok() {} }).await;
        let last = *self.progress.borrow();
        ended.is_ok() && !last.is_failing && last.synced > ChangeId::default()
    }

    async fn wait_for(&self, limit: Duration, is_done: impl Fn(&Progress) -> bool) -> bool {
        let mut progress = self.progress.clone();
        let _ = timeout(limit, progress.wait_for(|it| is_done(it) || it.is_failing)).await;
        is_done(&self.progress.borrow())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.outbox.close_journal();
    }
}

impl FileHeader {
    pub(crate) fn new(settings: &FleetSettings, edge: &str) -> FileHeader {
        let servers = settings.servers.iter().map(|it| format!("{}:{}", it.host(), it.port()));
        FileHeader {
            version: VERSION,
            fleet: settings.name.clone(),
            edge: edge.to_owned(),
            servers: servers.collect(),
        }
    }

    /// Whether this edge should send the purges in an earlier run's file. A container gets a new
    /// name at each start and NATS may move, but both rarely change together.
    fn may_adopt(&self, earlier: &FileHeader) -> bool {
        self.fleet == earlier.fleet && (self.edge == earlier.edge || self.shares_a_server(earlier))
    }

    /// Whether both write the same entry in the same membership stream.
    pub(crate) fn is_same_edge(&self, other: &FileHeader) -> bool {
        self.fleet == other.fleet && self.edge == other.edge && self.shares_a_server(other)
    }

    fn shares_a_server(&self, other: &FileHeader) -> bool {
        self.servers.iter().any(|server| other.servers.contains(server))
    }
}

impl Writer {
    fn run(mut self) {
        let outcome = self.rewrite();
        self.report(outcome, ChangeId::default(), true);
        let mut last_sync = Instant::now();
        let mut has_shrunk = false;
        loop {
            let unsaved =
                self.outbox.take_unsaved(SYNC_INTERVAL.saturating_sub(last_sync.elapsed()));
            has_shrunk |= unsaved.has_shrunk;
            let is_due = unsaved.is_closed || last_sync.elapsed() >= SYNC_INTERVAL;
            let has_adopted = is_due && !unsaved.is_closed && self.adopt_more();
            let is_failing = self.progress.borrow().is_failing;
            if unsaved.has_overflowed || has_adopted || (is_due && (has_shrunk || is_failing)) {
                let outcome = self.rewrite();
                self.report(outcome, unsaved.newest, true);
                has_shrunk = false;
            } else if !is_failing {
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

    /// Returns whether another process had left a file.
    fn adopt_more(&mut self) -> bool {
        let found = adopt(&self.path.with_file_name(""), &self.header, &self.outbox);
        let has_found = !found.is_empty();
        self.adopted.extend(found);
        has_found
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
            serde_json::to_writer(&mut output, &self.header)?;
            output.write_all(b"\n")?;
            for payload in self.outbox.snapshot() {
                output.write_all(&payload)?;
                output.write_all(b"\n")?;
            }
            output.flush()
        })?;
        self.file = Some(file);
        // A file that cannot be deleted stays locked, or it would be sent again each second.
        self.adopted.retain(|(path, file)| is_at(path, file) && fs::remove_file(path).is_err());
        Ok(())
    }

    fn report(&mut self, outcome: io::Result<()>, newest: ChangeId, is_synced: bool) {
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

/// Queues the purges in each file that no running edge has locked. Returns those files, locked.
fn adopt(dir: &Path, header: &FileHeader, outbox: &Outbox) -> Vec<(PathBuf, File)> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
    let adopt_one = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        // A running edge may have replaced the file since we opened it.
        if !is_at(&path, &file) {
            return None;
        }
        let mut input = BufReader::new(&file);
        let mut first_line = Vec::new();
        input.read_until(b'\n', &mut first_line).ok()?;
        let earlier = serde_json::from_slice::<FileHeader>(&first_line).ok();
        if earlier.as_ref().is_some_and(|earlier| !header.may_adopt(earlier)) {
            return None;
        }
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes).ok()?;
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let is_supported = earlier.is_some_and(|earlier| earlier.version == VERSION);
        if !is_supported || !push_lines(lines, outbox) {
            tracing::error!("{} cannot be read; the fleet will purge everything", path.display());
            outbox.push(&PurgeOrder { all: true, ..PurgeOrder::default() });
        }
        Some((path, file))
    };
    paths.filter_map(adopt_one).collect()
}

fn is_at(path: &Path, file: &File) -> bool {
    let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| it.ino());
    inode(fs::metadata(path)) == inode(file.metadata())
}

/// Queues the purge on each line. Returns `false` if a line is damaged.
fn push_lines<'a>(lines: impl Iterator<Item = &'a [u8]>, outbox: &Outbox) -> bool {
    // A last line with no newline was still being written, so it was never reported as saved.
    for line in lines.filter(|line| line.ends_with(b"\n")) {
        let Ok(mut message) = Message::decode(line) else { return false };
        let order = message.take_order();
        if !order.all && order.prefixes.is_empty() && order.tags.is_empty() {
            outbox.push_write(order.urls.into_iter(), order.soft);
        } else {
            outbox.push(&order);
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use forestall_testing::eventually;

    use super::*;
    use crate::VECTORS;

    fn header(fleet: &str, edge: &str, server: &str) -> FileHeader {
        FileHeader {
            version: 1,
            fleet: fleet.into(),
            edge: edge.into(),
            servers: vec![server.into()],
        }
    }

    fn start(dir: &Path, run: &str) -> (Journal, Arc<Outbox>) {
        let outbox = Arc::new(Outbox::default());
        let header = header("default", "a", "nats:4222");
        (Journal::start(Some(dir.to_owned()), header, run, &outbox), outbox)
    }

    fn sample() -> String {
        fs::read_to_string(format!("{VECTORS}/outbox.jsonl")).expect("the vector")
    }

    /// What an edge would send, having found a file with `text`.
    fn adopted(text: &str, header: &FileHeader) -> Vec<String> {
        let dir = tempfile::tempdir().expect("a folder");
        fs::write(dir.path().join("earlier.jsonl"), text).expect("a file");
        let outbox = Outbox::default();
        adopt(dir.path(), header, &outbox);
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

        assert_eq!(adopted(&sample(), &header("default", "edge-1:443", "moved:4222")), all);
        assert_eq!(adopted(&sample(), &header("default", "renamed:443", "nats-1:4222")), all);
        assert!(adopted(&sample(), &header("default", "other:443", "other:4222")).is_empty());
        assert!(adopted(&sample(), &header("staging", "edge-1:443", "nats-1:4222")).is_empty());
    }

    #[test]
    fn a_torn_end_is_passed_over_and_other_damage_purges_everything() {
        let header = header("default", "edge-1:443", "nats-1:4222");
        let sample = sample();

        assert_eq!(adopted(&sample[..sample.len() - 9], &header), ["product-7"]);
        assert_eq!(adopted(&sample.replace("\"tags\"", "\0\0\0"), &header), ["everything"]);
        assert_eq!(adopted(&sample.replacen(":1,", ":2,", 1), &header), ["everything"]);
        assert_eq!(adopted(&sample[1..], &header), ["everything"]);
    }

    #[tokio::test]
    async fn a_running_edges_file_is_left_alone_and_an_empty_outbox_leaves_none() {
        let dir = tempfile::tempdir().expect("a folder");
        let start = |run| start(dir.path(), run);
        let (first, outbox) = start("first");
        let change = outbox.push_write(["http://a.test/".to_owned()].into_iter(), false);
        assert!(first.synced(change).await);

        let (second, outbox) = start("second");
        assert_eq!(outbox.len(), 0);
        second.close().await;
        assert!(first.close().await);

        assert_eq!(fs::read_dir(dir.path()).expect("the folder").count(), 1);
        assert_eq!(start("third").1.len(), 1);
    }

    #[tokio::test]
    async fn a_running_edge_takes_over_the_file_of_one_that_ends_later() {
        let dir = tempfile::tempdir().expect("a folder");
        let [(old, old_outbox), (new, new_outbox)] =
            ["old", "new"].map(|run| start(dir.path(), run));
        let change = old_outbox.push_write(["http://a.test/".to_owned()].into_iter(), false);
        assert!(old.synced(change).await);

        assert!(old.close().await);

        eventually("the file is taken over", || !dir.path().join("old.jsonl").exists());
        let saved = fs::read_to_string(dir.path().join("new.jsonl")).expect("the file");
        assert!(saved.contains("http://a.test/"));
        assert_eq!(new_outbox.len(), 1);
        assert!(new.close().await);
    }
}

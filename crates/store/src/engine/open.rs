//! Opens a store: reads the manifest, opens the tables and replays the logs.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::Engine;
use super::commit::ManifestState;
use super::write::Writer;
use crate::cache::BlockCache;
use crate::folder::{FileName, Folder};
use crate::log::{self, LogWriter};
use crate::manifest::{Manifest, RunRecord};
use crate::memtable::Memtable;
use crate::run::Run;
use crate::stats::Counters;
use crate::table::Table;
use crate::view::View;
use crate::{Error, Options, Result, batch};

impl Engine {
    pub(crate) fn open(dir: &Path, options: Options) -> Result<Self> {
        let counters = Arc::new(Counters::default());
        let folder = Folder::open(dir, &options, Arc::clone(&counters))?;
        let names = folder.names();
        // Tables or logs without a manifest are damage, which reading it reports.
        if names.iter().all(|&name| name == FileName::TempManifest) {
            if options.read_only {
                return Err(Error::NoStore { path: dir.to_owned() });
            }
            Manifest::default().stage(&folder)?;
            Manifest::publish(&folder)?;
        }
        let manifest = Manifest::read(&folder)?;
        let runs = manifest.runs.iter().map(|run| open_run(&folder, run, &options));
        let runs = runs.collect::<Result<_>>()?;

        let active = Arc::new(Memtable::new(&options));
        log::replay(&folder, manifest.first_log, |batch| active.apply(batch))?;

        let mut last_log = 0;
        let mut last_table = 0;
        for name in names {
            match name {
                FileName::Log(id) => last_log = id,
                FileName::Table(id) => last_table = id,
                FileName::Manifest | FileName::TempManifest => {}
            }
        }
        let cache = BlockCache::new(options.cache_bytes, options.block_bytes, counters.clone());
        let view = View { active, frozen: Vec::new(), runs, cache: Arc::new(cache) };
        let engine = Self {
            options,
            folder,
            view: ArcSwap::from_pointee(view),
            counters,
            writer: Mutex::new(None),
            manifest_state: Mutex::new(ManifestState::new(manifest.first_log)),
            state: Mutex::default(),
            changed: Default::default(),
            next_id: (last_table + 1).into(),
            is_stopping: false.into(),
        };
        if !engine.options.read_only {
            engine.start_writing(manifest.first_log..=last_log)?;
        }
        Ok(engine)
    }

    /// Writes what the logs held as a table, and starts a new log. An old log is never added to:
    /// what can be read from it now may still be missing from the disk.
    fn start_writing(&self, live_logs: std::ops::RangeInclusive<u64>) -> Result<()> {
        let is_live = |name: &FileName| matches!(name, FileName::Log(id) if live_logs.contains(id));
        let logs = self.folder.names().into_iter().filter(is_live);
        let logs = logs.map(|name| self.folder.file(name)).collect::<Result<Vec<_>>>()?;
        // A crash may have left files that take the room needed now. They can go once the
        // manifest that does without them is sure to be durable.
        self.folder.sync()?;
        self.folder.remove_unused();

        let log = LogWriter::create(&self.folder, live_logs.end() + 1, None)?;
        let recovered = Arc::clone(&self.view.load().active);
        let memtable = Arc::new(Memtable::new(&self.options));
        self.flush_memtable(&recovered, log.log().id(), |view, _| {
            view.active = Arc::clone(&memtable);
        })?;
        *self.writer.lock() = Some(Writer::new(log, memtable));
        drop(logs);
        self.folder.remove_unused();
        Ok(())
    }

    /// Reads every file again from the disk, and checks it.
    pub(crate) fn verify(&self) -> Result<()> {
        {
            // These locks keep the manifest and the logs from changing.
            let _writer = self.writer.lock();
            let manifest_state = self.manifest_state.lock();
            Manifest::read(&self.folder)?;
            log::replay(&self.folder, manifest_state.first_log, |bytes| {
                batch::decode(bytes, |_| ())
            })?;
        }
        self.view.load_full().tables().try_for_each(|table| table.verify())
    }
}

fn open_run(folder: &Folder, record: &RunRecord, options: &Options) -> Result<Run> {
    let mut tables: Vec<Arc<Table>> = Vec::new();
    for &(id, size) in &record.tables {
        let file = folder.file(FileName::Table(id))?;
        if file.size() != size {
            let problem = "the file's length is not the one in the manifest";
            return Err(file.damaged(file.size().min(size), problem));
        }
        let table = Table::open(Arc::clone(&file), id, options)?;
        if tables.last().is_some_and(|last| last.summary.last_key >= table.summary.first_key) {
            return Err(file.damaged(0, "this table overlaps the one before it"));
        }
        tables.push(Arc::new(table));
    }
    // A table's id is one that no later run can be given.
    Ok(Run { id: tables[0].id(), floor: record.floor.as_slice().into(), tables: tables.into() })
}

//! The settings that a reload cannot change.

use std::path::PathBuf;

use forestall_fleet::FleetSettings;

use super::cache::CacheDir;
use super::settings::Settings;
use super::values::AdminPort;

#[derive(Debug)]
pub(crate) struct StartOnly {
    workers: usize,
    io_uring: bool,
    admin: AdminPort,
    /// The total, and the largest object.
    memory: (u64, u64),
    /// The size, the configured folder and the write budget.
    disk: (u64, Option<PathBuf>, Option<u64>),
    fleet: Option<FleetSettings>,
}

impl Settings {
    pub(crate) fn start_only(&self) -> StartOnly {
        let cache = &self.cache;
        let dir = if let CacheDir::Configured(dir) = &cache.dir { Some(dir.clone()) } else { None };
        StartOnly {
            workers: self.workers,
            io_uring: self.io_uring,
            admin: self.admin,
            memory: (cache.limits.memory_bytes, cache.limits.object_bytes),
            disk: (cache.disk_bytes, dir, cache.write_budget),
            fleet: self.fleet.clone(),
        }
    }
}

impl StartOnly {
    /// What `new` would change, in words.
    pub(crate) fn differences(&self, new: &StartOnly) -> Vec<&'static str> {
        let all = [
            ("`workers`", self.workers != new.workers),
            ("`io_uring`", self.io_uring != new.io_uring),
            ("`admin`", self.admin != new.admin),
            ("the cache's memory", self.memory != new.memory),
            ("the disk tier", self.disk != new.disk),
            ("[fleet]", self.fleet != new.fleet),
        ];
        all.into_iter().filter(|&(_, differs)| differs).map(|(name, _)| name).collect()
    }
}

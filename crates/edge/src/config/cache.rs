//! The `[cache]` table and its flags: how large each tier is, and where the disk tier's folder is.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use forestall_cache::Limits;
use forestall_policy::admission::Admit;
use forestall_policy::layout::memory_object_bytes_max;
use serde::Deserialize;

use super::flags::Flags;
use super::machine;
use super::values::{Admission, Disk, Size, WriteBudget};

const DEFAULT_DISK_BYTES: u64 = 1 << 30;

/// See [caching](../caching.md) and [the disk tier](../disk.md).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [cache] table")]
pub(super) struct CacheTable {
    /// Bodies, headers, keys and bookkeeping together. It shrinks, down to a quarter, to make room
    /// for [connections and their buffers](../buffering.md#memory).
    /// [default: a quarter of the machine's or container's] [flag: --memory]
    memory: Option<Size>,
    /// The largest response that memory holds whole; never over half of `memory`. [default: an
    /// eighth of `memory`, at most 256 MiB]
    max_object: Option<Size>,
    /// The cap on the disk tier's folder: at least 2 MiB, or 0 for none. [default: `1GiB`] [flag:
    /// --disk]
    disk: Option<Disk>,
    /// That folder. [default: one in the user's cache folder] [flag: --cache-dir]
    dir: Option<PathBuf>,
    /// `probation`, `second-hit` or `always`: [what is stored](../disk.md#admission). [default:
    /// `probation`] [flag: --admit]
    admit: Option<Admission>,
    /// The bytes that the disk tier may write in a day. [default: no limit] [flag: --write-budget]
    write_budget: Option<WriteBudget>,
}

#[derive(Debug)]
pub(crate) struct CacheSettings {
    pub(crate) limits: Limits,
    /// For routes that name no policy.
    pub(crate) admit: Admit,
    /// 0 if there is no disk tier.
    pub(crate) disk_bytes: u64,
    pub(crate) dir: CacheDir,
    pub(crate) write_budget: Option<u64>,
    /// Where this user's edges keep what must outlast them and their caches.
    pub(crate) state_dir: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) enum CacheDir {
    /// The operator's choice.
    Configured(PathBuf),
    /// A folder in the user's cache folder.
    Default {
        /// Empty if nothing is cached.
        name: String,
        /// The name holds a real port and not 0, so no other running edge has the same one.
        has_fixed_port: bool,
    },
}

impl CacheSettings {
    /// The folder that the disk tier has, or would have if it were on.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        match &self.dir {
            CacheDir::Configured(dir) => std::path::absolute(dir).ok(),
            CacheDir::Default { name, .. } if name.is_empty() => None,
            CacheDir::Default { name, .. } => Some(dirs::cache_dir()?.join("forestall").join(name)),
        }
    }

    /// How much of the old process's cache a takeover copies. Both hold it for a moment, and
    /// together they must leave a quarter of the memory that there is.
    pub(crate) fn takeover_bytes_max(&self, old_cache_bytes: u64) -> u64 {
        let room = (machine::memory_bytes() / 4 * 3).saturating_sub(old_cache_bytes);
        room.min(self.limits.memory_bytes)
    }

    pub(super) fn new(table: CacheTable, base: &Path, flags: &Flags) -> CacheSettings {
        let memory = flags.memory.or(table.memory);
        let memory_bytes = memory.map_or_else(|| machine::memory_bytes() / 4, |size| size.0);
        let object_bytes = match table.max_object {
            Some(size) => size.0.min(memory_bytes / 2),
            None => memory_object_bytes_max(memory_bytes),
        };
        let dir = flags.cache_dir.clone().or(table.dir.map(|dir| base.join(dir)));
        CacheSettings {
            limits: Limits { memory_bytes, object_bytes },
            admit: flags.admit.or(table.admit).map(|admit| admit.0).unwrap_or_default(),
            disk_bytes: flags.disk.or(table.disk).map_or(DEFAULT_DISK_BYTES, |disk| disk.0),
            dir: dir.map_or(
                CacheDir::Default { name: String::new(), has_fixed_port: true },
                CacheDir::Configured,
            ),
            write_budget: flags.write_budget.or(table.write_budget).map(|budget| budget.0),
            state_dir: None,
        }
    }

    /// Names the default folder after the first origin or deployment. With none, as when only
    /// folders are served, there is no disk tier.
    pub(super) fn name_default_dir(&mut self, source: Option<String>, listen: SocketAddr) {
        let Some(source) = source else {
            self.disk_bytes = 0;
            return;
        };
        if let CacheDir::Default { name, has_fixed_port } = &mut self.dir {
            *name = folder_name(&format!("{source} on {listen}"));
            *has_fixed_port = listen.port() != 0;
        }
    }
}

/// The words of `text`, for people, and then a hash that tells similar texts apart.
fn folder_name(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(100);
    format!("{}-{}", name.trim_start_matches('.'), &blake3::hash(text.as_bytes()).to_hex()[..8])
}

//! Counts how much of the traffic in a log is useless work.
//!
//! There are two passes. The first sums requests by URL (`count`). The second visits each distinct
//! URL once, and sums by path, route and query (`survey`). All sums are integers, so they are
//! associative and commutative, and ties in rankings are broken by name. The result therefore does
//! not depend on the cores, the memory or how the log was split, and the same passes can run on
//! many machines (`job`).

mod aggregator;
mod config;
mod count;
mod findings;
mod frames;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod job;
mod page;
mod parameters;
mod paths;
mod popularity;
mod records;
mod routes;
mod spill;
mod survey;
mod table;
mod top;
mod url;

use std::io;
use std::num::NonZero;
use std::path::PathBuf;

pub use count::AnalysisRun;
pub use findings::Analysis;
pub use job::JobStep;

/// The memory that the program needs besides its tables, and that each worker's buffers need.
const BASE_BYTES: u64 = 24 << 20;
const WORKER_BYTES: u64 = 4 << 20;

/// What an analysis may use.
#[derive(Debug, Clone)]
pub struct Limits {
    /// For the whole process.
    pub memory_bytes: u64,
    /// The most threads to use.
    pub threads: NonZero<usize>,
    /// Where to put what does not fit in memory.
    pub temp_dir: PathBuf,
}

impl Limits {
    /// A smaller limit cannot be kept.
    pub const MEMORY_BYTES_MIN: u64 = 2 * BASE_BYTES;

    /// How many workers fit, and how many bytes of tables each may hold.
    fn workers_and_budget(&self) -> (usize, usize) {
        let free = self.memory_bytes.saturating_sub(BASE_BYTES);
        let workers = (free / (4 * WORKER_BYTES)).clamp(1, self.threads.get() as u64);
        // The rest is for the allocator's slack.
        let tables = (free / workers).saturating_sub(WORKER_BYTES) / 4 * 3;
        (workers as usize, usize::try_from(tables).unwrap_or(usize::MAX))
    }
}

/// Why an analysis failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The logs cannot be read.
    #[error(transparent)]
    Logs(#[from] forestall_logs::Error),
    /// The temporary folder cannot be written or read.
    #[error(
        "cannot keep counts in {}: {error}; pass a --temp-dir with room, or raise --memory-limit",
        folder.display()
    )]
    Spill {
        /// The folder.
        folder: PathBuf,
        /// The cause.
        error: io::Error,
    },
    /// The frames from an earlier step of a job cannot be used.
    #[error("cannot pass counts between the job's steps: {0}")]
    Job(io::Error),
}

/// `part / whole`, or 0 if `whole` is 0.
fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

//! Reads the machine's and the cache's counters from Linux's `/proc`. Elsewhere there are none.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod os;

pub(super) use os::{listener_at, machine_counters, process_usage};
use serde::Serialize;

/// The machine's counters at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct MachineCounters {
    load: f64,
    ticks: u64,
    idle_ticks: u64,
    waiting_ticks: u64,
    disk_reads: u64,
    disk_writes: u64,
}

/// What the machine did between two readings.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct MachineUsage {
    /// The one-minute load average at the end.
    pub(super) load: f64,
    /// Shares of all cores' time.
    pub(super) busy: f64,
    pub(super) io_wait: f64,
    /// Operations that its disks completed.
    pub(super) disk_reads: u64,
    pub(super) disk_writes: u64,
}

impl MachineCounters {
    pub(super) fn since(&self, earlier: &Self) -> MachineUsage {
        let ticks = self.ticks.saturating_sub(earlier.ticks);
        let idle = self.idle_ticks.saturating_sub(earlier.idle_ticks);
        let waiting = self.waiting_ticks.saturating_sub(earlier.waiting_ticks);
        MachineUsage {
            load: self.load,
            busy: ticks.saturating_sub(idle + waiting) as f64 / ticks.max(1) as f64,
            io_wait: waiting as f64 / ticks.max(1) as f64,
            disk_reads: self.disk_reads.saturating_sub(earlier.disk_reads),
            disk_writes: self.disk_writes.saturating_sub(earlier.disk_writes),
        }
    }
}

/// What a process and its descendants have used: so far, or between two readings.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct ProcessUsage {
    pub(super) cpu_seconds: f64,
    /// Resident, with shared pages counted once. Not the page cache.
    pub(super) memory_bytes: u64,
    /// Only root and the process's own user may read these.
    #[serde(flatten)]
    pub(super) io: Option<Io>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Io {
    pub(super) disk_bytes_read: u64,
    pub(super) disk_bytes_written: u64,
    /// The `read` and `write` families of system calls, on files and sockets alike.
    pub(super) read_calls: u64,
    pub(super) write_calls: u64,
}

impl ProcessUsage {
    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self {
            cpu_seconds: (self.cpu_seconds - earlier.cpu_seconds).max(0.0),
            memory_bytes: self.memory_bytes,
            io: self
                .io
                .zip(earlier.io)
                .map(|(now, earlier)| now.with(earlier, u64::saturating_sub)),
        }
    }
}

impl Io {
    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            disk_bytes_read: combine(self.disk_bytes_read, other.disk_bytes_read),
            disk_bytes_written: combine(self.disk_bytes_written, other.disk_bytes_written),
            read_calls: combine(self.read_calls, other.read_calls),
            write_calls: combine(self.write_calls, other.write_calls),
        }
    }
}

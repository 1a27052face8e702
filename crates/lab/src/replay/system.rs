//! Reads the machine's and the cache's counters from Linux's `/proc`. Elsewhere there are none.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde::Serialize;

/// The machine's counters at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct MachineReading {
    load: f64,
    ticks: u64,
    idle_ticks: u64,
    waiting_ticks: u64,
    disk_reads: u64,
    disk_writes: u64,
}

/// What the machine did between two readings.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Machine {
    /// The one-minute load average at the end.
    pub(super) load: f64,
    /// Shares of all cores' time.
    pub(super) busy: f64,
    pub(super) io_wait: f64,
    /// Operations that its disks completed.
    pub(super) disk_reads: u64,
    pub(super) disk_writes: u64,
}

impl MachineReading {
    pub(super) fn now() -> Option<Self> {
        let load = read("/proc/loadavg")?.split(' ').next()?.parse().ok()?;
        let stat = read("/proc/stat")?;
        // The fields after the eighth count guests a second time.
        let ticks: Vec<u64> = numbers(stat.lines().next()?).take(8).collect();
        let (mut disk_reads, mut disk_writes) = (0, 0);
        for line in read("/proc/diskstats").unwrap_or_default().lines() {
            // Partitions, mapped volumes and loop devices repeat what real disks count.
            if let [_, _, name, reads, _, _, _, writes, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && Path::new("/sys/block").join(name).join("device").exists()
            {
                disk_reads += reads.parse().unwrap_or(0);
                disk_writes += writes.parse().unwrap_or(0);
            }
        }
        let (idle_ticks, waiting_ticks) = (*ticks.get(3)?, *ticks.get(4)?);
        let ticks = ticks.iter().sum();
        Some(Self { load, ticks, idle_ticks, waiting_ticks, disk_reads, disk_writes })
    }

    pub(super) fn since(&self, then: &Self) -> Machine {
        let ticks = self.ticks.saturating_sub(then.ticks);
        let idle = self.idle_ticks.saturating_sub(then.idle_ticks);
        let waiting = self.waiting_ticks.saturating_sub(then.waiting_ticks);
        Machine {
            load: self.load,
            busy: ticks.saturating_sub(idle + waiting) as f64 / ticks.max(1) as f64,
            io_wait: waiting as f64 / ticks.max(1) as f64,
            disk_reads: self.disk_reads.saturating_sub(then.disk_reads),
            disk_writes: self.disk_writes.saturating_sub(then.disk_writes),
        }
    }
}

/// What a process and its descendants have used: so far, or between two readings.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Process {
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

impl Process {
    pub(super) fn now(root: u32) -> Option<Self> {
        let mut sum = Self { cpu_seconds: 0.0, memory_bytes: 0, io: Some(Io::default()) };
        let mut pids = vec![root];
        let mut children = children_by_parent();
        while let Some(pid) = pids.pop() {
            pids.extend(children.remove(&pid).unwrap_or_default());
            let Some(stat) = stat_of(pid) else { if pid == root { return None } else { continue } };
            // With the time of children that it has waited for, so that the sum never falls.
            let ticks: u64 = stat.split(' ').skip(11).take(4).flat_map(numbers).sum();
            sum.cpu_seconds += ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
            let kibibytes = |file, name| field(&read(format!("/proc/{pid}/{file}"))?, name);
            let memory =
                kibibytes("smaps_rollup", "Pss:").or_else(|| kibibytes("status", "VmRSS:"));
            sum.memory_bytes += memory.unwrap_or(0) << 10;
            sum.io = sum.io.zip(Io::now(pid)).map(|(sum, io)| sum.with(io, u64::saturating_add));
        }
        Some(sum)
    }

    pub(super) fn since(&self, then: &Self) -> Self {
        Self {
            cpu_seconds: (self.cpu_seconds - then.cpu_seconds).max(0.0),
            memory_bytes: self.memory_bytes,
            io: self.io.zip(then.io).map(|(now, then)| now.with(then, u64::saturating_sub)),
        }
    }
}

impl Io {
    fn now(pid: u32) -> Option<Self> {
        let text = read(format!("/proc/{pid}/io"))?;
        Some(Self {
            disk_bytes_read: field(&text, "read_bytes:")?,
            disk_bytes_written: field(&text, "write_bytes:")?,
            read_calls: field(&text, "syscr:")?,
            write_calls: field(&text, "syscw:")?,
        })
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            disk_bytes_read: combine(self.disk_bytes_read, other.disk_bytes_read),
            disk_bytes_written: combine(self.disk_bytes_written, other.disk_bytes_written),
            read_calls: combine(self.read_calls, other.read_calls),
            write_calls: combine(self.write_calls, other.write_calls),
        }
    }
}

/// The eldest process that listens at a loopback address, if this user may see it.
pub(super) fn listener_at(address: SocketAddr) -> Option<u32> {
    const LISTENING: &str = "0A";
    if !address.ip().is_loopback() {
        return None;
    }
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| read(path).unwrap_or_default());
    let socket = tables.iter().flat_map(|table| table.lines()).find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let local = socket_address(fields.get(1)?)?;
        let is_it = local.port() == address.port()
            && (local.ip().is_unspecified() || local.ip() == address.ip())
            && *fields.get(3)? == LISTENING;
        fields.get(9).filter(|_| is_it).map(|inode| format!("socket:[{inode}]"))
    })?;
    let holds_it = |pid: &u32| {
        let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|to| to == Path::new(&socket)))
    };
    // A service manager that passes sockets on keeps a copy, and is everybody's ancestor.
    let holders: Vec<_> = pids().filter(|&pid| pid != 1).filter(holds_it).collect();
    holders.iter().copied().find(|&pid| parent_of(pid).is_none_or(|p| !holders.contains(&p)))
}

/// Reads `0100007F:1F90`, in which each word of the address is in the machine's byte order.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}

fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for (parent, pid) in pids().filter_map(|pid| Some((parent_of(pid)?, pid))) {
        children.entry(parent).or_default().push(pid);
    }
    children
}

fn parent_of(pid: u32) -> Option<u32> {
    stat_of(pid)?.split(' ').nth(1)?.parse().ok()
}

/// The fields after the process's name, which may hold any byte.
fn stat_of(pid: u32) -> Option<String> {
    Some(read(format!("/proc/{pid}/stat"))?.rsplit_once(") ")?.1.to_owned())
}

/// The number after `name`, at the start of a line.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    numbers(text.lines().find_map(|line| line.strip_prefix(name))?).next()
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace().filter_map(|word| word.parse().ok())
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

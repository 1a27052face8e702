//! Reads the counters from `/proc`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, all_processes};
use procfs::{Current, CurrentSI, KernelStats, LoadAverage};

use super::{Io, MachineCounters, ProcessUsage};

pub(in crate::replay) fn machine_counters() -> Option<MachineCounters> {
    let cpu = KernelStats::current().ok()?.total;
    // Guest time is left out, since user time includes it.
    let other_ticks: u64 =
        [cpu.iowait, cpu.irq, cpu.softirq, cpu.steal].into_iter().flatten().sum();
    let mut disks = procfs::diskstats().unwrap_or_default();
    // Partitions, mapped volumes and loop devices repeat what real disks count.
    disks.retain(|disk| Path::new("/sys/block").join(&disk.name).join("device").exists());
    Some(MachineCounters {
        // The kernel gives two decimals.
        load: (f64::from(LoadAverage::current().ok()?.one) * 100.0).round() / 100.0,
        ticks: cpu.user + cpu.nice + cpu.system + cpu.idle + other_ticks,
        idle_ticks: cpu.idle,
        waiting_ticks: cpu.iowait?,
        disk_reads: disks.iter().map(|disk| disk.reads).sum(),
        disk_writes: disks.iter().map(|disk| disk.writes).sum(),
    })
}

/// What a process and its descendants have used so far. `None` if there is no such process.
pub(in crate::replay) fn process_usage(root: u32) -> Option<ProcessUsage> {
    let root = i32::try_from(root).ok()?;
    let mut children = children_by_parent();
    let mut sum = own_usage(root)?;
    let mut pids = children.remove(&root).unwrap_or_default();
    while let Some(pid) = pids.pop() {
        pids.extend(children.remove(&pid).unwrap_or_default());
        let Some(usage) = own_usage(pid) else { continue };
        sum.cpu_seconds += usage.cpu_seconds;
        sum.memory_bytes += usage.memory_bytes;
        sum.io = sum.io.zip(usage.io).map(|(sum, io)| sum.with(io, u64::saturating_add));
    }
    Some(sum)
}

/// The topmost process that listens at a loopback address, if this user may see it.
pub(in crate::replay) fn listener_at(address: SocketAddr) -> Option<u32> {
    if !address.ip().is_loopback() {
        return None;
    }
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let socket = sockets.find(|socket| {
        let local = socket.local_address;
        socket.state == TcpState::Listen
            && local.port() == address.port()
            && (local.ip().is_unspecified() || local.ip() == address.ip())
    })?;
    // A service manager that passes sockets on keeps a copy, and is every process's ancestor.
    let holders: Vec<_> = processes()
        .filter(|process| process.pid != 1 && has_socket(process, socket.inode))
        .filter_map(|process| process.stat().ok())
        .collect();
    let topmost = holders.iter().find(|stat| holders.iter().all(|other| other.pid != stat.ppid))?;
    topmost.pid.try_into().ok()
}

fn own_usage(pid: i32) -> Option<ProcessUsage> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    // Includes the children that it has waited for, so that the sum never falls.
    let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
    let proportional = || {
        let rollup = process.smaps_rollup().ok()?.memory_map_rollup;
        rollup.iter().next()?.extension.map.get("Pss").copied()
    };
    let resident = || Some(process.status().ok()?.vmrss? << 10);
    Some(ProcessUsage {
        cpu_seconds: ticks as f64 / procfs::ticks_per_second() as f64,
        memory_bytes: proportional().or_else(resident).unwrap_or(0),
        io: process.io().ok().map(|io| Io {
            disk_bytes_read: io.read_bytes,
            disk_bytes_written: io.write_bytes,
            read_calls: io.syscr,
            write_calls: io.syscw,
        }),
    })
}

fn has_socket(process: &Process, inode: u64) -> bool {
    let mut descriptors = process.fd().into_iter().flatten().flatten();
    descriptors.any(|descriptor| matches!(descriptor.target, FDTarget::Socket(it) if it == inode))
}

fn children_by_parent() -> HashMap<i32, Vec<i32>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for stat in processes().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    children
}

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

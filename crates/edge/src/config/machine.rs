//! What this process may use, container limits included.

use std::path::Path;

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least of the machine's memory and the limits of our control group and its ancestors.
pub(super) fn memory_bytes() -> u64 {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let groups = read(Path::new("/proc/self/cgroup"));
    let limits = groups.lines().filter_map(|line| match *line.splitn(3, ':').collect::<Vec<_>>() {
        [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.flat_map(|(root, group, file)| {
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(move |group| {
            read(&Path::new(root).join(group).join(file)).trim().parse().ok()
        })
    });
    limits.fold(physical_bytes(), u64::min)
}

#[cfg(target_os = "linux")]
fn physical_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    (info.totalram as u64).saturating_mul(info.mem_unit.into())
}

/// A size that any development machine has.
#[cfg(not(target_os = "linux"))]
fn physical_bytes() -> u64 {
    2 << 30
}

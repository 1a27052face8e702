//! What this process may use, container limits included.

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least of the machine's memory and the limits of our control group and its ancestors.
#[cfg(target_os = "linux")]
pub(super) fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    let physical_bytes = (info.totalram as u64).saturating_mul(info.mem_unit.into());
    let groups = procfs::process::Process::myself().and_then(|process| process.cgroups());
    groups
        .into_iter()
        .flatten()
        .filter_map(|group| cgroup_limit(&group))
        .fold(physical_bytes, u64::min)
}

/// The lowest memory limit of a control group and its ancestors.
#[cfg(target_os = "linux")]
fn cgroup_limit(group: &procfs::ProcessCGroup) -> Option<u64> {
    use std::path::Path;

    // Hierarchy 0 is cgroup v2.
    let (root, file) = if group.hierarchy == 0 {
        ("/sys/fs/cgroup", "memory.max")
    } else if group.controllers == ["memory"] {
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
    } else {
        return None;
    };
    let limit = |group: &Path| {
        std::fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok()
    };
    Path::new(group.pathname.trim_start_matches('/')).ancestors().filter_map(limit).min()
}

/// A size that any development machine has.
#[cfg(not(target_os = "linux"))]
pub(super) fn memory_bytes() -> u64 {
    2 << 30
}

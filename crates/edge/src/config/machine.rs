//! What this process may use, container limits included.

#[cfg(target_os = "linux")]
use std::path::Path;

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least of the machine's memory and the limits of our control group and its ancestors.
#[cfg(target_os = "linux")]
pub(super) fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    let physical_bytes = (info.totalram as u64).saturating_mul(info.mem_unit.into());
    let groups = procfs::process::Process::myself().and_then(|process| process.cgroups());
    let root = Path::new("/sys/fs/cgroup");
    groups
        .into_iter()
        .flatten()
        .filter_map(|group| cgroup_limit(root, &group))
        .fold(physical_bytes, u64::min)
}

/// The lowest memory limit of a control group and its ancestors. `memory.high` counts, since the
/// kernel throttles a group that is over it.
#[cfg(target_os = "linux")]
fn cgroup_limit(root: &Path, group: &procfs::ProcessCGroup) -> Option<u64> {
    // Hierarchy 0 is cgroup v2.
    let (root, files): (_, &[&str]) = if group.hierarchy == 0 {
        (root.to_owned(), &["memory.max", "memory.high"])
    } else if group.controllers == ["memory"] {
        (root.join("memory"), &["memory.limit_in_bytes"])
    } else {
        return None;
    };
    let groups = Path::new(group.pathname.trim_start_matches('/')).ancestors();
    let paths = groups.flat_map(|group| files.iter().map(move |file| group.join(file)));
    paths
        .filter_map(|path| std::fs::read_to_string(root.join(path)).ok()?.trim().parse().ok())
        .min()
}

/// A size that any development machine has.
#[cfg(not(target_os = "linux"))]
pub(super) fn memory_bytes() -> u64 {
    2 << 30
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use forestall_testing::Scratch;

    use super::*;

    #[test]
    fn the_lowest_of_memory_max_and_memory_high_in_any_ancestor_is_the_limit() {
        let root = Scratch::default();
        let pathname = "/system.slice/edge.service".to_owned();
        let group = procfs::ProcessCGroup { hierarchy: 0, controllers: Vec::new(), pathname };

        for (file, text, limit) in [
            ("system.slice/edge.service/memory.high", "max\n", None),
            ("system.slice/edge.service/memory.max", "4000\n", Some(4000)),
            ("system.slice/edge.service/memory.high", "3000\n", Some(3000)),
            ("system.slice/memory.high", "2000\n", Some(2000)),
            ("memory.max", "1000\n", Some(1000)),
        ] {
            root.write(file, text);
            assert_eq!(cgroup_limit(root.root(), &group), limit, "{file}");
        }
    }
}

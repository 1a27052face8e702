//! The one inotify instance that all folders share, and the thread that passes its events on.
//!
//! That thread never touches storage, so a slow or busy folder does not hold up another's events.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;

use arc_swap::ArcSwap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::mounts::{MOUNT_INFO, Mounts};
use super::updates::{self, Change};
use super::{State, lock};

const BUFFER_BYTES: usize = 64 << 10;

static WATCHER: OnceLock<Arc<Watcher>> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Watcher {
    inotify: OwnedFd,
    mounts: ArcSwap<Mounts>,
    registry: Mutex<Registry>,
}

#[derive(Debug, Default)]
struct Registry {
    subscribers: BTreeMap<Key, Arc<Subscriber>>,
    next_id: u64,
}

/// A watch descriptor, a name in its folder or nothing for all of them, and a unique number.
type Key = (i32, Vec<u8>, u64);

#[derive(Debug)]
struct Subscriber {
    state: Weak<State>,
    /// The site path that the events concern.
    name: Vec<u8>,
    /// The real path of the watched folder.
    folder: PathBuf,
}

/// Which events of a folder are wanted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Interest<'a> {
    /// All, since the site has this folder.
    Everything,
    /// Those that change what this name leads to, since a link passes through it.
    Name(&'a OsStr),
    /// Writes to this file too, since a link ends at it.
    File(&'a OsStr),
}

/// Dropping the last one for a folder ends the kernel's watch.
#[derive(Debug)]
pub(super) struct Subscription(Key);

/// Whether something is mounted on this very path.
pub(super) fn is_mount_point(real_path: &Path) -> bool {
    WATCHER.get().is_some_and(|watcher| watcher.mounts.load().contains(real_path))
}

/// Passes events in `folder` to `state`, as changes of the site path `name` or of what is in it.
pub(super) fn subscribe(
    folder: &Path,
    interest: Interest<'_>,
    state: &Arc<State>,
    name: &[u8],
) -> io::Result<Subscription> {
    if !is_local(rustix::fs::statfs(folder)?.f_type as u32) {
        let why = "it is on a file system, such as a network one, where a watch can miss changes";
        return Err(io::Error::other(why));
    }
    let watcher = Watcher::shared()?;
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
    let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
    let own = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
    let (events, entry) = match interest {
        Interest::Everything => (names | writes | own, OsStr::new("")),
        Interest::Name(entry) => (names, entry),
        Interest::File(entry) => (names | writes, entry),
    };
    let subscriber =
        Subscriber { state: Arc::downgrade(state), name: name.to_vec(), folder: folder.to_owned() };
    // Under the lock, or the end of another subscription could remove this very watch.
    let mut registry = lock(&watcher.registry);
    let flags = events | WatchFlags::MASK_ADD | WatchFlags::ONLYDIR;
    let descriptor = match inotify::add_watch(&watcher.inotify, folder, flags) {
        Err(Errno::NOSPC) => {
            let why = "there are no watches left; raise the sysctl fs.inotify.max_user_watches";
            return Err(io::Error::other(why));
        }
        added => added?,
    };
    registry.next_id += 1;
    let key = (descriptor, entry.as_bytes().to_vec(), registry.next_id);
    registry.subscribers.insert(key.clone(), Arc::new(subscriber));
    Ok(Subscription(key))
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(watcher) = WATCHER.get() else { return };
        let descriptor = self.0.0;
        let mut registry = lock(&watcher.registry);
        registry.subscribers.remove(&self.0);
        let next = registry.subscribers.range((descriptor, Vec::new(), 0)..).next();
        if next.is_none_or(|(key, _)| key.0 != descriptor) {
            // It fails if the folder is gone, and its watch with it.
            let _ = inotify::remove_watch(&watcher.inotify, descriptor);
        }
    }
}

impl Watcher {
    /// If it cannot be started, the next call tries again.
    fn shared() -> io::Result<&'static Watcher> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = lock(&STARTING);
        if let Some(watcher) = WATCHER.get() {
            return Ok(watcher);
        }
        let failed = |what: &str, error: io::Error| io::Error::other(format!("{what}: {error}"));
        let mount_info = File::open(MOUNT_INFO).map_err(|error| failed(MOUNT_INFO, error))?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let watcher = Arc::new(Watcher {
            inotify: inotify.map_err(|error| failed("inotify", error.into()))?,
            mounts: ArcSwap::from_pointee(Mounts::read(&mount_info)?),
            registry: Mutex::default(),
        });
        let own = Arc::clone(&watcher);
        thread::Builder::new()
            .name("folder-watch".to_owned())
            .spawn(move || own.run(&mount_info))?;
        Ok(WATCHER.get_or_init(|| watcher))
    }

    fn run(&self, mount_info: &File) {
        let mut buffer = vec![MaybeUninit::uninit(); BUFFER_BYTES];
        loop {
            let mut sources = [
                PollFd::new(&self.inotify, PollFlags::IN),
                PollFd::new(mount_info, PollFlags::PRI),
            ];
            if poll(&mut sources, None).is_err() {
                continue;
            }
            if !sources[1].revents().is_empty() {
                self.read_mounts(mount_info);
            }
            // One buffer at a time, so that a flood of events does not hide a mount.
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                let entry = event.file_name().map(CStr::to_bytes).unwrap_or_default();
                self.dispatch(event.wd(), entry, event.events());
                if reader.is_buffer_empty() {
                    break;
                }
            }
        }
    }

    /// `entry` is empty if the event is about the watched folder itself.
    fn dispatch(&self, descriptor: i32, entry: &[u8], events: ReadFlags) {
        if events.contains(ReadFlags::QUEUE_OVERFLOW) {
            return updates::rescan_all();
        }
        let is_folder = entry.is_empty() || events.contains(ReadFlags::ISDIR);
        // A folder that has become readable brings its names along.
        let is_content = events.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE)
            || events.contains(ReadFlags::ATTRIB) && !is_folder;
        let change = if is_content { Change::Content } else { Change::Entry };
        for subscriber in self.subscribers(descriptor, b"") {
            subscriber.notify(entry, change);
        }
        if !entry.is_empty() {
            for subscriber in self.subscribers(descriptor, entry) {
                subscriber.notify(b"", change);
            }
        }
    }

    /// Copies, since telling one may end a folder, whose subscriptions then need the lock.
    fn subscribers(&self, descriptor: i32, entry: &[u8]) -> Vec<Arc<Subscriber>> {
        let keys = (descriptor, entry.to_vec(), 0)..(descriptor, entry.to_vec(), u64::MAX);
        lock(&self.registry).subscribers.range(keys).map(|(_, it)| Arc::clone(it)).collect()
    }

    /// Treats each mount and unmount as an event in the folder that holds its mount point.
    fn read_mounts(&self, mount_info: &File) {
        let Ok(mounts) = Mounts::read(mount_info) else { return updates::rescan_all() };
        let points = mounts.changed_from(&self.mounts.load());
        self.mounts.store(Arc::new(mounts));
        let mut by_folder: HashMap<&Path, Vec<&[u8]>> = HashMap::new();
        for point in &points {
            if let (Some(folder), Some(entry)) = (point.parent(), point.file_name()) {
                by_folder.entry(folder).or_default().push(entry.as_bytes());
            }
        }
        let mut changed = Vec::new();
        for ((_, wanted, _), subscriber) in &lock(&self.registry).subscribers {
            for &entry in by_folder.get(&*subscriber.folder).into_iter().flatten() {
                if wanted.is_empty() {
                    changed.push((Arc::clone(subscriber), entry));
                } else if wanted == entry {
                    changed.push((Arc::clone(subscriber), b""));
                }
            }
        }
        for (subscriber, entry) in changed {
            subscriber.notify(entry, Change::Entry);
        }
    }
}

impl Subscriber {
    fn notify(&self, entry: &[u8], change: Change) {
        let Some(state) = self.state.upgrade() else { return };
        if entry.is_empty() {
            state.changed(&self.name, change);
        } else {
            state.changed(&[&self.name, &b"/"[..], entry].concat(), change);
        }
    }
}

/// Whether every change passes through this kernel, by the magic numbers of `statfs(2)`.
fn is_local(magic: u32) -> bool {
    const LOCAL: [u32; 12] = [
        0xEF53,      // ext2, ext3, ext4
        0x5846_5342, // XFS
        0x9123_683E, // Btrfs
        0x2FC1_2FC1, // ZFS
        0xF2F5_2010, // F2FS
        0xCA45_1A4E, // bcachefs
        0x0102_1994, // tmpfs
        0x8584_58F6, // ramfs
        0x794C_7630, // overlayfs
        0x7371_7368, // SquashFS
        0xE0F5_E1E2, // EROFS
        0x9660,      // ISO 9660
    ];
    LOCAL.contains(&magic)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{Site, until};
    use super::*;

    #[test]
    fn network_file_systems_are_not_trusted() {
        let nfs = 0x6969;
        let smb2 = 0xFE53_4D42;
        let fuse = 0x6573_5546;
        let ceph = 0xC3_6400;
        let plan9 = 0x102_1997;
        assert!([nfs, smb2, fuse, ceph, plan9].into_iter().all(|magic| !is_local(magic)));
    }

    #[test]
    fn nothing_is_missed_when_the_kernels_queue_overflows() {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let _alone = Site::alone();
        let site = Site::with_files(&["a.txt", "busy/0", "busy/1"]);
        let other = Site::with_files(&["b.txt"]);
        let generation = other.folder.generation(b"/b.txt");
        let files = ["busy/0", "busy/1"].map(|name| File::create(site.root.join(name)).unwrap());

        // The thread stops at its next event. It may have read one buffer of them by then.
        let stopped = lock(&Watcher::shared().unwrap().registry);
        for n in 0..limit.trim().parse::<usize>().unwrap() + BUFFER_BYTES / 16 {
            files[n % 2].set_len(0).unwrap();
        }
        other.write("b.txt", "changed");
        other.write("new/c.txt", "");
        drop(stopped);

        until(|| !other.folder.is_current(b"/b.txt", generation));
        other.settle();
        assert!(other.may_contain("/new/c.txt") && !other.may_contain("/new/d.txt"));
    }
}

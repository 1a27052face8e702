//! Keeps large files open for a moment, like nginx's `open_file_cache`. Finding and opening one
//! takes a hop to another thread, which costs as much as sending a megabyte of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use forestall_cache::Key;
use forestall_http1::Headers;
use forestall_policy::coding::AcceptEncoding;
use forestall_site::Folder;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::load::LoadedFile;

/// For each worker. Each takes a descriptor.
const FILES_MAX: usize = 32;
/// A deleted file takes its room on disk for as long as it is open.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// A file that is asked for so often while it is kept is popular.
const POPULAR_REQUESTS: u32 = 8;

thread_local! {
    /// By their cache keys, which differ between folders.
    static OPEN_FILES: RefCell<HashMap<Vec<u8>, OpenFile>> = RefCell::default();
}

struct OpenFile {
    file: Rc<LoadedFile>,
    /// The folder's, from before the file was opened.
    generation: u64,
    /// What chose it from among its precompressed siblings.
    accepted: AcceptEncoding,
    requests: u32,
}

pub(super) struct Found {
    pub(super) file: Rc<LoadedFile>,
    /// This request is the one that makes it popular.
    pub(super) has_become_popular: bool,
}

/// The file for `key`, unless it has changed or `path` may stand for another.
pub(super) fn get(
    folder: &Folder,
    path: &[u8],
    key: &Key,
    request_headers: &Headers,
) -> Option<Found> {
    OPEN_FILES.with_borrow_mut(|files| {
        let open = files.get_mut(key.as_bytes())?;
        let is_usable = folder.is_current(path, open.generation)
            && (!open.file.has_siblings || open.accepted == AcceptEncoding::read(request_headers))
            && open.file.content.is_untouched();
        if !is_usable {
            return None;
        }
        open.requests += 1;
        let has_become_popular = open.requests == POPULAR_REQUESTS;
        Some(Found { file: Rc::clone(&open.file), has_become_popular })
    })
}

pub(super) fn keep(key: &Key, file: &Rc<LoadedFile>, generation: u64, request_headers: &Headers) {
    let name = key.as_bytes().to_vec();
    let accepted = AcceptEncoding::read(request_headers);
    let open = OpenFile { file: Rc::clone(file), generation, accepted, requests: 1 };
    let is_new = OPEN_FILES.with_borrow_mut(|files| {
        files.len() < FILES_MAX && files.insert(name.clone(), open).is_none()
    });
    if is_new {
        spawn_local(async move {
            sleep(KEPT_FOR).await;
            OPEN_FILES.with_borrow_mut(|files| files.remove(&name));
        });
    }
}

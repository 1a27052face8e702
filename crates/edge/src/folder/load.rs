//! Reads a site's file and describes it. This waits for storage, so no worker runs it.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use forestall_policy::coding::{self, Accepted, COMPRESS_BYTES_MIN, Coding};
use forestall_site::{Folder, Located, RequestPath, SiteFile, TEXT_BYTES_MAX};
use http::header::{CONTENT_ENCODING, ETAG};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::{dates, stream};
use crate::body::Body;
use crate::present::site::{self, NO_SUCH_FILE, NOT_FOUND_PAGE};
use crate::reply::Reply;

/// Larger files are streamed from storage.
const SMALL_BYTES_MAX: u64 = 1 << 20;
/// A slow client may hold this much memory outside the cache.
const UNCOUNTED_BYTES_MAX: usize = 128 << 10;

/// What to read.
#[derive(Debug)]
pub(super) struct Order {
    /// `None` for the 404 page.
    pub(super) path: Option<RequestPath<'static>>,
    pub(super) accepted: Accepted,
    pub(super) compress: bool,
    pub(super) bytes_max: u64,
}

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) content: Content,
    pub(super) recodable: Option<Coding>,
    /// Which bytes a client gets depends on its `Accept-Encoding`.
    pub(super) has_siblings: bool,
}

#[derive(Debug)]
pub(super) struct Content {
    /// All of it, if it is small.
    pub(super) bytes: Option<Bytes>,
    file: Option<Arc<SiteFile>>,
}

impl Order {
    /// `None` if the path stands for nothing.
    pub(super) fn load(&self, folder: &Folder) -> io::Result<Option<Loaded>> {
        let Some(path) = &self.path else { return self.not_found(folder).map(Some) };
        Ok(match folder.locate(path)? {
            Located::File(file) => Some(self.file(folder, *file)?),
            Located::Redirect => {
                let Reply { status, headers, .. } =
                    site::redirect(StatusCode::MOVED_PERMANENTLY, "/");
                Some(Loaded::ours(status, headers.into_map(), Bytes::new()))
            }
            Located::Nothing => None,
        })
    }

    fn not_found(&self, folder: &Folder) -> io::Result<Loaded> {
        let status = StatusCode::NOT_FOUND;
        let path = RequestPath::parse(NOT_FOUND_PAGE).expect("a plain path");
        let Located::File(file) = folder.locate(&path)? else {
            let reply = Reply::refuse(status, NO_SUCH_FILE);
            let text = reply.text();
            return Ok(Loaded::ours(status, reply.headers.into_map(), text));
        };
        let mut page = Loaded { status, ..self.file(folder, *file)? };
        site::describe_as_error(&mut page.headers);
        Ok(page)
    }

    fn file(&self, folder: &Folder, mut file: SiteFile) -> io::Result<Loaded> {
        let modified = dates::if_meaningful(file.metadata.mtime());
        let mut headers = site::describe_file(&file.name, file.charset()?, modified);
        let is_coded = headers.contains_key(CONTENT_ENCODING);
        let siblings = if is_coded { Vec::new() } else { folder.siblings(&file)? };
        let has_siblings = !siblings.is_empty();
        let best = self.accepted.best(siblings.iter().map(|&(coding, _)| coding));
        if let Some((coding, sibling)) = siblings.into_iter().find(|&(coding, _)| coding == best) {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
            file = sibling;
        }
        let is_text = self.compress && !has_siblings && !is_coded && coding::is_text(&headers);
        // Only what is held is compressed.
        let small = if is_text { TEXT_BYTES_MAX } else { SMALL_BYTES_MAX };
        let content = Content::of(file, small.min(self.bytes_max))?;
        let is_compressible =
            is_text && content.bytes.is_some() && content.length() >= COMPRESS_BYTES_MIN;
        if has_siblings || is_compressible {
            coding::vary_by_coding(&mut headers);
        }
        headers.insert(ETAG, content.entity_tag());
        let recodable = is_compressible.then_some(Coding::Identity);
        Ok(Loaded { status: StatusCode::OK, headers, content, recodable, has_siblings })
    }
}

impl Loaded {
    fn ours(status: StatusCode, headers: HeaderMap, text: Bytes) -> Loaded {
        Loaded {
            status,
            headers,
            content: Content { bytes: Some(text), file: None },
            recodable: None,
            has_siblings: false,
        }
    }
}

impl Content {
    fn of(file: SiteFile, bytes_max: u64) -> io::Result<Content> {
        let (length, mut bytes) = (file.metadata.len(), None);
        if length <= bytes_max {
            let mut all = Vec::with_capacity(length as usize);
            // Some files, such as the kernel's, are longer than they say.
            (&file.file).take(bytes_max).read_to_end(&mut all)?;
            bytes = Some(all.into());
        }
        Ok(Content { bytes, file: Some(Arc::new(file)) })
    }

    pub(super) fn length(&self) -> u64 {
        let in_storage = || self.file.as_ref().map_or(0, |file| file.metadata.len());
        self.bytes.as_ref().map_or_else(in_storage, |bytes| bytes.len() as u64)
    }

    /// A write through another hard link reaches no watch of ours.
    pub(super) fn has_other_names(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.metadata.nlink() > 1)
    }

    /// For a response that is not stored, whose bytes no limit would count.
    pub(super) fn read(&self, range: Range<u64>) -> Body {
        match (&self.bytes, &self.file) {
            (Some(bytes), file) if file.is_none() || bytes.len() <= UNCOUNTED_BYTES_MAX => {
                Body::Full(bytes.slice(range.start as usize..range.end as usize))
            }
            (_, file) => file.clone().map_or(Body::EMPTY, |file| stream::read(file, range)),
        }
    }

    /// A small file's tag is a hash of its bytes, so every edge gives the same. A large file's
    /// includes its change time, which no program can set back. In a read-only image even that is
    /// fixed, so there the tag lasts only as long as this process.
    fn entity_tag(&self) -> HeaderValue {
        static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        let hash = match (&self.bytes, &self.file) {
            (None, Some(file)) => {
                let m = &file.metadata;
                let (inode, length) = (m.ino() as i64, m.len() as i64);
                let facts = [inode, length, m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()];
                let mut hasher = blake3::Hasher::new();
                hasher.update(facts.map(i64::to_le_bytes).as_flattened());
                if dates::if_meaningful(m.ctime()).is_none() {
                    hasher.update([*PROCESS, m.dev()].map(u64::to_le_bytes).as_flattened());
                }
                hasher.finalize()
            }
            (bytes, _) => blake3::hash(bytes.as_deref().unwrap_or_default()),
        };
        site::entity_tag(&hash.to_hex())
    }
}

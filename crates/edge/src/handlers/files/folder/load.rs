//! Reads a site's file and makes its headers. This blocks on storage, so no worker runs it.

use std::fs::Metadata;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use forestall_http1::Headers;
use forestall_http1::name::CONTENT_ENCODING;
use forestall_policy::coding::{self, AcceptEncoding, COMPRESS_BYTES_MIN, Coding};
use forestall_site::{Folder, Located, NOT_FOUND_PAGE, RequestPath, SiteFile, TEXT_BYTES_MAX};
use http::StatusCode;

use super::{dates, stream};
use crate::handlers::files::responses;
use crate::message::{Body, Response};

/// Larger files are streamed from storage.
const SMALL_BYTES_MAX: u64 = 1 << 20;
/// A larger file is streamed even if it is popular.
pub(super) const POPULAR_BYTES_MAX: u64 = 16 << 20;
/// A slow client may hold this much memory outside the cache.
const UNCOUNTED_BYTES_MAX: usize = 128 << 10;

/// Reads one file for one request.
#[derive(Debug)]
pub(super) struct Loader {
    /// `None` for the 404 page.
    pub(super) path: Option<RequestPath<'static>>,
    pub(super) accepted: AcceptEncoding,
    pub(super) compress: bool,
    /// The file is read into memory even if it is not small.
    pub(super) is_popular: bool,
    /// The largest body that the cache holds in memory.
    pub(super) bytes_max: u64,
}

#[derive(Debug)]
pub(super) struct LoadedFile {
    pub(super) status: StatusCode,
    pub(super) headers: Headers,
    pub(super) content: Content,
    pub(super) transcode_from: Option<Coding>,
    /// It has precompressed copies beside it, so what a client gets depends on its
    /// `Accept-Encoding`.
    pub(super) has_siblings: bool,
    /// The folder's watch would report a write to it, and to each of those copies.
    pub(super) is_watched: bool,
}

#[derive(Debug)]
pub(super) struct Content {
    /// All of it, if it is small.
    pub(super) bytes: Option<Bytes>,
    file: Option<Arc<SiteFile>>,
}

impl Loader {
    /// `None` if the path stands for nothing.
    pub(super) fn load(&self, folder: &Folder) -> io::Result<Option<LoadedFile>> {
        let Some(path) = &self.path else { return self.load_not_found_page(folder).map(Some) };
        Ok(match folder.locate(path)? {
            Located::File(file) => Some(self.load_file(folder, *file)?),
            Located::Redirect => {
                // The `Location` is replaced for each request.
                Some(LoadedFile::generated(responses::redirect(StatusCode::MOVED_PERMANENTLY, "/")))
            }
            Located::Nothing => None,
        })
    }

    fn load_not_found_page(&self, folder: &Folder) -> io::Result<LoadedFile> {
        let status = StatusCode::NOT_FOUND;
        let path = RequestPath::parse(NOT_FOUND_PAGE).expect("a plain path");
        let Located::File(file) = folder.locate(&path)? else {
            return Ok(LoadedFile::generated(responses::default_not_found()));
        };
        let mut page = LoadedFile { status, ..self.load_file(folder, *file)? };
        responses::mark_as_error_page(&mut page.headers);
        Ok(page)
    }

    fn load_file(&self, folder: &Folder, mut file: SiteFile) -> io::Result<LoadedFile> {
        let modified = dates::if_meaningful(file.metadata.mtime());
        let mut headers = responses::file_headers(&file.name, file.charset()?, modified);
        let is_compressed = headers.contains(CONTENT_ENCODING);
        let siblings = if is_compressed { Vec::new() } else { folder.siblings(&file)? };
        let has_siblings = !siblings.is_empty();
        let is_watched = file.is_watched && siblings.iter().all(|(_, it)| it.is_watched);
        let best = self.accepted.best(siblings.iter().map(|&(coding, _)| coding));
        if let Some((coding, sibling)) = siblings.into_iter().find(|&(coding, _)| coding == best) {
            headers.insert(CONTENT_ENCODING, coding.name());
            file = sibling;
        }
        let is_text = self.compress && !has_siblings && !is_compressed && coding::is_text(&headers);
        // Only cached files are compressed, so text is cached up to a larger size.
        let cached_bytes_max = if is_text { TEXT_BYTES_MAX } else { SMALL_BYTES_MAX };
        let mut content = Content::load(file, cached_bytes_max.min(self.bytes_max))?;
        let is_compressible =
            is_text && content.bytes.is_some() && content.length() >= COMPRESS_BYTES_MIN;
        if has_siblings || is_compressible {
            coding::vary_by_coding(&mut headers);
        }
        responses::set_etag(&mut headers, &content.version_hash().to_hex());
        // Last, so that its headers are the same as when it is streamed.
        if self.is_popular && content.bytes.is_none() && content.length() <= POPULAR_BYTES_MAX {
            content.read_if_untouched()?;
        }
        let transcode_from = if is_compressible { Some(Coding::Identity) } else { None };
        Ok(LoadedFile {
            status: StatusCode::OK,
            headers,
            content,
            transcode_from,
            has_siblings,
            is_watched,
        })
    }
}

impl LoadedFile {
    /// A response of the edge's own, to be cached as a file would be.
    fn generated(response: Response) -> LoadedFile {
        LoadedFile {
            status: response.status,
            content: Content { bytes: Some(response.text()), file: None },
            headers: response.headers,
            transcode_from: None,
            has_siblings: false,
            is_watched: true,
        }
    }
}

impl Content {
    fn load(file: SiteFile, bytes_max: u64) -> io::Result<Content> {
        let mut bytes = None;
        if file.metadata.len() <= bytes_max {
            // Some files, such as the kernel's, are longer than they say.
            bytes = Some(read_start(&file, bytes_max)?);
        }
        Ok(Content { bytes, file: Some(Arc::new(file)) })
    }

    fn read_if_untouched(&mut self) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let bytes = read_start(file, file.metadata.len())?;
        if self.is_untouched() {
            self.bytes = Some(bytes);
        }
        Ok(())
    }

    pub(super) fn length(&self) -> u64 {
        let in_storage = || self.file.as_ref().map_or(0, |file| file.metadata.len());
        self.bytes.as_ref().map_or_else(in_storage, |bytes| bytes.len() as u64)
    }

    /// Whether the file has been neither written, replaced nor removed since it was opened.
    pub(super) fn is_untouched(&self) -> bool {
        let facts =
            |m: &Metadata| (m.len(), m.nlink(), m.modified().ok(), m.ctime(), m.ctime_nsec());
        self.file.as_ref().is_some_and(|file| {
            file.file.metadata().is_ok_and(|now| facts(&now) == facts(&file.metadata))
        })
    }

    /// The body of a response that is not cached. No limit counts its memory, so all but a short
    /// one is streamed.
    pub(super) fn read(&self, range: Range<u64>) -> Body {
        match (&self.bytes, &self.file) {
            (Some(bytes), file) if file.is_none() || bytes.len() <= UNCOUNTED_BYTES_MAX => {
                Body::Full(bytes.slice(range.start as usize..range.end as usize))
            }
            (_, file) => file.clone().map_or(Body::EMPTY, |file| stream::read(file, range)),
        }
    }

    /// What the `ETag` is made of. A small file's is a hash of its bytes, so every edge gives the
    /// same. A large file's includes its change time, which no program can set back. In a read-only
    /// image even that is fixed, so there the tag lasts only as long as this process.
    fn version_hash(&self) -> blake3::Hash {
        static PROCESS_ID: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        match (&self.bytes, &self.file) {
            (None, Some(file)) => {
                let m = &file.metadata;
                let inode = m.ino() as i64;
                let length = m.len() as i64;
                let facts = [inode, length, m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()];
                let mut hasher = blake3::Hasher::new();
                hasher.update(facts.map(i64::to_le_bytes).as_flattened());
                if dates::if_meaningful(m.ctime()).is_none() {
                    hasher.update([*PROCESS_ID, m.dev()].map(u64::to_le_bytes).as_flattened());
                }
                hasher.finalize()
            }
            (bytes, _) => blake3::hash(bytes.as_deref().unwrap_or_default()),
        }
    }
}

fn read_start(file: &SiteFile, bytes_max: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(file.metadata.len() as usize);
    (&file.file).take(bytes_max).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

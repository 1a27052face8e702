//! Merges the requests of several files by time.
//!
//! A file is kept open only from when its first request is due until its last has gone, so a
//! folder of thousands of hourly files takes no more memory or descriptors than a few.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::stream::{Chunk, Stream};
use super::summary::FileSummary;
use super::{Error, Logs, Object, Request, Summary};

/// The requests of all files, merged by time.
pub struct Requests {
    logs: Logs,
    files: Vec<FileSummary>,
    cursors: Vec<Option<Box<FileCursor>>>,
    /// A min-heap of each file's next timestamp and its index. `current` is not in it.
    due: BinaryHeap<Reverse<(i64, usize)>>,
    /// The file that the last request came from.
    current: Option<(usize, Box<FileCursor>)>,
    chunk: Chunk,
}

/// An open file, and the parsed requests of its latest chunk.
struct FileCursor {
    stream: Stream,
    /// For a URL, the request holds a placeholder id, and the span locates the URL in `text`.
    requests: Vec<(Request<'static>, Option<UrlSpan>)>,
    text: Vec<u8>,
    next: usize,
}

/// Offsets of a host and of the target that follows it.
struct UrlSpan {
    host: u32,
    target: Range<u32>,
}

impl Requests {
    pub(super) fn new(logs: Logs) -> Result<Self, Error> {
        let count = logs.sources.len();
        let mut merged = Self {
            logs,
            files: vec![FileSummary::default(); count],
            cursors: (0..count).map(|_| None).collect(),
            due: BinaryHeap::new(),
            current: None,
            chunk: Chunk::default(),
        };
        for index in 0..count {
            let will_reopen = count > 1 && merged.logs.sources[index].stored_bytes().is_some();
            let progress = if will_reopen { Arc::default() } else { merged.logs.bytes_read() };
            let Some(cursor) = merged.open(index, &progress)? else { continue };
            merged.due.push(Reverse((cursor.due(), index)));
            if !will_reopen {
                merged.cursors[index] = Some(cursor);
            }
        }
        Ok(merged)
    }

    /// The next request.
    #[inline]
    pub fn read(&mut self) -> Result<Option<Request<'_>>, Error> {
        let is_next = self.current.as_ref().is_some_and(|(index, cursor)| {
            cursor.next < cursor.requests.len()
                && self.due.peek().is_none_or(|other| (cursor.due(), *index) < other.0)
        });
        if !is_next {
            self.switch_file()?;
        }
        Ok(self.current.as_mut().map(|(_, cursor)| cursor.take()))
    }

    /// Says what was read, or that a file was mostly unreadable.
    pub fn finish(self) -> Result<Summary, Error> {
        self.logs.into_summaries(self.files).summarise()
    }

    /// Makes the file whose request is due first the current one.
    fn switch_file(&mut self) -> Result<(), Error> {
        if let Some((index, mut cursor)) = self.current.take()
            && self.refill(index, &mut cursor)?
        {
            self.due.push(Reverse((cursor.due(), index)));
            self.cursors[index] = Some(cursor);
        }
        while self.current.is_none()
            && let Some(Reverse((_, index))) = self.due.pop()
        {
            let cursor = match self.cursors[index].take() {
                None => self.open(index, &self.logs.bytes_read())?,
                open => open,
            };
            self.current = cursor.map(|cursor| (index, cursor));
        }
        Ok(())
    }

    /// Reads a file from its start. `None` means that it has no requests.
    fn open(
        &mut self,
        index: usize,
        read: &Arc<AtomicU64>,
    ) -> Result<Option<Box<FileCursor>>, Error> {
        let source = &self.logs.sources[index];
        let summary = &mut self.files[index];
        *summary = FileSummary::default();
        let Some(stream) = Stream::open(source, &self.logs.options, read, summary)? else {
            return Ok(None);
        };
        let mut cursor = Box::new(FileCursor { stream, requests: vec![], text: vec![], next: 0 });
        if self.refill(index, &mut cursor)? { Ok(Some(cursor)) } else { Ok(None) }
    }

    /// Reads on until the cursor has a request. Returns `false` at the file's end.
    fn refill(&mut self, index: usize, cursor: &mut FileCursor) -> Result<bool, Error> {
        let FileCursor { stream, requests, text, next } = cursor;
        let name = &self.logs.sources[index].name;
        let summary = &mut self.files[index];
        while *next == requests.len() {
            if !stream.read(&mut self.chunk, summary).map_err(Error::io(name))? {
                return Ok(false);
            }
            requests.clear();
            text.clear();
            *next = 0;
            self.chunk.parse(&self.logs.options, summary, |request| {
                let (id, span) = match request.object {
                    Object::Id(id) => (id, None),
                    Object::Url { host, target } => (0, Some(UrlSpan::push(host, target, text))),
                };
                let &Request { time_ms, method, status, bytes, .. } = request;
                let object = Object::Id(id);
                requests.push((Request { time_ms, method, status, bytes, object }, span));
            });
        }
        Ok(true)
    }
}

impl FileCursor {
    /// The next request's timestamp. One without a time sorts first, so it stays with its
    /// predecessor.
    #[inline]
    fn due(&self) -> i64 {
        self.requests[self.next].0.time_ms.unwrap_or(i64::MIN)
    }

    #[inline]
    fn take(&mut self) -> Request<'_> {
        let (request, span) = &self.requests[self.next];
        self.next += 1;
        let Some(UrlSpan { host, target }) = span else { return *request };
        let text = |start: u32, end: u32| &self.text[start as usize..end as usize];
        let host = text(*host, target.start);
        let target = text(target.start, target.end);
        Request { object: Object::Url { host, target }, ..*request }
    }
}

impl UrlSpan {
    /// A chunk is a few MiB at most, so its offsets fit.
    fn push(host: &[u8], target: &[u8], text: &mut Vec<u8>) -> Self {
        let start = text.len() as u32;
        text.extend_from_slice(host);
        text.extend_from_slice(target);
        Self { host: start, target: start + host.len() as u32..text.len() as u32 }
    }
}

impl std::fmt::Debug for Requests {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Requests").field("logs", &self.logs).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Options;

    /// Each request's second and URL, and the summary.
    fn merge(files: impl IntoIterator<Item = String>) -> (Vec<(i64, String)>, Summary) {
        let folder = tempfile::tempdir().unwrap();
        for (index, text) in files.into_iter().enumerate() {
            fs::write(folder.path().join(format!("{index:05}")), text).unwrap();
        }
        let logs = Logs::open(&[folder.path().to_owned()], &Options::default()).unwrap();
        let mut requests = logs.in_order().unwrap();
        let mut seen = Vec::new();
        while let Some(request) = requests.read().unwrap() {
            let url = match request.object {
                Object::Id(id) => id.to_string(),
                Object::Url { host, target } => String::from_utf8([host, target].concat()).unwrap(),
            };
            seen.push((request.time_ms.unwrap() / 1000, url));
            assert!(requests.cursors.iter().flatten().count() < 3, "only what overlaps is open");
        }
        (seen, requests.finish().unwrap())
    }

    #[test]
    fn machines_are_merged_by_time_across_chunks_and_formats() {
        let trace = |start| (start..90_000).step_by(3).map(|at| format!("{at} {at} 1\n")).collect();
        let rows = (2..90_000).step_by(3).map(|at| format!("{at},a.test,/{at},200,1\n"));
        let table = "time,host,url,status,bytes\n".to_owned() + &rows.collect::<String>();
        let (seen, summary) = merge([trace(1), table, trace(0), String::new()]);
        let url = |at| if at % 3 == 2 { format!("a.test/{at}") } else { format!("{at}") };
        assert!(seen.into_iter().eq((0..90_000).map(|at| (at, url(at)))));
        assert_eq!((summary.files, summary.lines, summary.requests), (4, 90_001, 90_000));
    }

    #[test]
    fn rotated_files_are_read_oldest_first_and_keep_their_own_order() {
        let file = |age| format!("{} 1 1\n{} 2 1\n", 1000 - age * 2 + 1, 1000 - age * 2);
        let (seen, _) = merge((0..100).map(file));
        assert!(seen.iter().map(|&(second, _)| second).eq((802..1002).map(|second| second ^ 1)));
    }
}

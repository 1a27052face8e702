//! The files of one configuration.
//!
//! Their texts are numbered as if they were one, so that an offset alone gives a file and a line.

use std::ops::Range;
use std::path::PathBuf;

/// A line of a configuration.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The index among [`Document::paths`](super::Document::paths). The main file is 0.
    pub file: usize,
    /// From 1.
    pub line: usize,
}

#[derive(Debug, Default)]
pub(super) struct Files<'a>(Vec<File<'a>>);

#[derive(Debug)]
pub(super) struct File<'a> {
    pub(super) path: PathBuf,
    /// Its folder, as a path from the main file's.
    pub(super) folder: PathBuf,
    pub(super) text: &'a str,
    /// The offset of its first byte.
    pub(super) start: usize,
    line_ends: Vec<usize>,
}

impl<'a> Files<'a> {
    /// Returns the offset of the file's first byte.
    pub(super) fn add(&mut self, path: PathBuf, folder: PathBuf, text: &'a str) -> usize {
        let start = self.total_bytes();
        let line_ends = text.match_indices('\n').map(|(at, _)| start + at).collect();
        self.0.push(File { path, folder, text, start, line_ends });
        start
    }

    /// Each file counts one byte more, since an error may point just past its end.
    pub(super) fn total_bytes(&self) -> usize {
        self.0.last().map_or(0, |last| last.start + last.text.len() + 1)
    }

    pub(super) fn all(&self) -> &[File<'a>] {
        &self.0
    }

    pub(super) fn at(&self, offset: usize) -> &File<'a> {
        &self.0[self.index_at(offset)]
    }

    pub(super) fn position(&self, offset: usize) -> Position {
        let file = self.index_at(offset);
        let line = self.0[file].line_ends.partition_point(|&end| end < offset) + 1;
        Position { file, line }
    }

    /// `FILE:LINE`.
    pub(super) fn describe(&self, offset: usize) -> String {
        format!("{}:{}", self.at(offset).path.display(), self.position(offset).line)
    }

    fn index_at(&self, offset: usize) -> usize {
        self.0.partition_point(|file| file.start <= offset) - 1
    }
}

/// A span of one file, as a span of the whole configuration.
pub(super) fn shifted(span: Range<usize>, file_start: usize) -> Range<usize> {
    span.start + file_start..span.end + file_start
}

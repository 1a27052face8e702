//! Turns the user's paths into a list of files to read.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, IsTerminal, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Error, zip};
use crate::printable;

pub(super) type Bytes = Box<dyn Read + Send>;

/// One file, run of lines, pipe or member of an archive.
pub(super) struct Source {
    pub(super) name: String,
    /// Whether it merely lay in a folder or an archive, where not every file is a log.
    pub(super) is_incidental: bool,
    pub(super) place: Place,
}

pub(super) enum Place {
    File(Stored),
    /// In the copy of an archive that came through a pipe.
    Copy(Arc<File>, zip::Member),
    Pipe(Mutex<Option<Bytes>>),
}

/// A file, or a part of one, that any process can open.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) path: OsString,
    /// The whole file's, when it was found.
    pub(super) len: u64,
    pub(super) part: Part,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Part {
    Whole,
    Lines(Range<u64>),
    Member(zip::Member),
}

impl Source {
    /// `None` for a pipe, which can also be opened only once.
    pub(super) fn stored_bytes(&self) -> Option<u64> {
        let range = match &self.place {
            Place::File(Stored { part: Part::Whole, len, .. }) => &(0..*len),
            Place::File(Stored { part: Part::Lines(range), .. }) => range,
            Place::File(Stored { part: Part::Member(member), .. }) | Place::Copy(_, member) => {
                &member.data
            }
            Place::Pipe(_) => return None,
        };
        Some(range.end - range.start)
    }

    /// The file's path, if this is a run of its lines other than the first.
    pub(super) fn continues(&self) -> Option<&OsString> {
        match &self.place {
            Place::File(Stored { part: Part::Lines(Range { start: 1.., .. }), path, .. }) => {
                Some(path)
            }
            _ => None,
        }
    }

    /// Adds to `count` as stored bytes are read.
    pub(super) fn open(&self, count: &Arc<AtomicU64>) -> io::Result<Bytes> {
        let span = |file, range| Counted(zip::Span::new(file, range), Arc::clone(count));
        Ok(match &self.place {
            Place::File(Stored { path, len, part }) => match (File::open(path)?, part) {
                (file, Part::Whole) => Box::new(Counted(file, Arc::clone(count))),
                (file, _) if file.metadata()?.len() < *len => {
                    return Err(io::Error::other("it has shrunk meanwhile; was it rotated?"));
                }
                (file, Part::Lines(range)) => Box::new(span(file.into(), range)),
                (file, Part::Member(member)) => member.unpack(span(file.into(), &member.data)),
            },
            Place::Copy(file, member) => member.unpack(span(Arc::clone(file), &member.data)),
            Place::Pipe(pipe) => {
                let pipe = pipe.lock().take().ok_or(io::ErrorKind::NotSeekable)?;
                Box::new(Counted(pipe, Arc::clone(count)))
            }
        })
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

/// The sources, and warnings about them.
pub(super) fn find(paths: &[PathBuf]) -> Result<(Vec<Source>, Vec<String>), Error> {
    let mut found = Found::default();
    for path in paths {
        let (name, before) = (name_of(path), found.sources.len() + found.warnings.len());
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                return Err(Error::unreadable(
                    &name,
                    "it is a terminal; pipe a log in, or name one",
                ));
            }
            found.add_pipe(&name, Box::new(io::stdin())).map_err(Error::io(&name))?;
            continue;
        }
        let metadata = fs::metadata(path).map_err(Error::io(&name))?;
        if metadata.is_dir() || metadata.is_file() {
            found.add(path, &metadata, false)?;
        } else {
            let pipe = File::open(path).and_then(|pipe| found.add_pipe(&name, Box::new(pipe)));
            pipe.map_err(Error::io(&name))?;
        }
        if found.sources.len() + found.warnings.len() == before {
            return Err(Error::unreadable(&name, "it holds no files"));
        }
    }
    Ok((found.sources, found.warnings))
}

fn name_of(path: &Path) -> String {
    match path.as_os_str().as_bytes() {
        b"-" => "standard input".to_owned(),
        name => printable(name),
    }
}

#[derive(Default)]
struct Found {
    sources: Vec<Source>,
    warnings: Vec<String>,
    /// Devices and inodes, so that no link counts a file twice or leads in a circle.
    seen: HashSet<(u64, u64)>,
}

impl Found {
    fn add(&mut self, path: &Path, metadata: &Metadata, is_incidental: bool) -> Result<(), Error> {
        let name = name_of(path);
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            self.warnings.push(format!("{name} was reached twice, and is counted once"));
            return Ok(());
        }
        if metadata.is_dir() {
            return self.add_folder(path, &name);
        }
        let mut file = File::open(path).map_err(Error::io(&name))?;
        let place = |part| Place::File(Stored { path: path.into(), len: metadata.len(), part });
        if head(&mut file).map_err(Error::io(&name))? == zip::MEMBER {
            return self
                .add_archive(&name, file.into(), |member| place(Part::Member(member)))
                .map_err(Error::io(&name));
        }
        self.sources.push(Source { name, is_incidental, place: place(Part::Whole) });
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, name: &str) -> Result<(), Error> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(Error::io(name))?;
        entries.retain(|entry| !is_hidden(entry.file_name().as_bytes()));
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for path in entries.iter().map(fs::DirEntry::path) {
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() || found.is_file() => self.add(&path, &found, true)?,
                _ => self.warnings.push(format!("skipped {}: it is not a file", name_of(&path))),
            }
        }
        Ok(())
    }

    fn add_pipe(&mut self, name: &str, mut pipe: Bytes) -> io::Result<()> {
        let head = head(&mut pipe)?;
        let is_archive = head == zip::MEMBER;
        let mut pipe = Cursor::new(head).chain(pipe);
        if is_archive {
            // Its members may have to be read side by side.
            let copy = Arc::new(tempfile::tempfile()?);
            io::copy(&mut pipe, &mut &*copy)?;
            let place = |member| Place::Copy(Arc::clone(&copy), member);
            return self.add_archive(name, Arc::clone(&copy), place);
        }
        let place = Place::Pipe(Mutex::new(Some(Box::new(pipe))));
        self.sources.push(Source { name: name.to_owned(), is_incidental: false, place });
        Ok(())
    }

    fn add_archive(
        &mut self,
        name: &str,
        file: Arc<File>,
        place: impl Fn(zip::Member) -> Place,
    ) -> io::Result<()> {
        let (mut members, is_whole) = zip::list(file)?;
        if !is_whole {
            self.warnings
                .push(format!("{name}: the zip archive is cut short; files may be missing"));
        }
        members.retain(|member| {
            !member.name.ends_with(b"/") && !member.name.split(|&byte| byte == b'/').any(is_hidden)
        });
        let is_incidental = true;
        self.sources.extend(members.into_iter().map(|member| {
            let name = format!("{name}/{}", printable(&member.name));
            Source { name, is_incidental, place: place(member) }
        }));
        Ok(())
    }
}

fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && name != b"." && name != b".."
}

fn head(bytes: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    bytes.take(zip::MEMBER.len() as u64).read_to_end(&mut head)?;
    Ok(head)
}

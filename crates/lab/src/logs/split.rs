//! Cuts large plain files into runs of whole lines, so that cores or machines can read them side
//! by side. A line that is lost or read twice here would make every count wrong.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::{mem, path};

use serde::{Deserialize, Serialize};

use super::formats::LINE_BYTES_MAX;
use super::sources::{Part, Place, Source, Stored};
use super::stream::Stream;
use super::summary::FileSummary;
use super::{Error, Logs, Options};

/// In sharing out work, a compressed file counts as this many times its size.
const PACKED_WEIGHT: u64 = 8;
const PACKED_ENDINGS: [&str; 4] = [".gz", ".zst", ".xz", ".bz2"];
/// Opening a file costs about as much as reading this.
const OPENING_BYTES: u64 = 64 << 10;

/// Some of the logs, for another process to read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// Its place among the batches.
    pub(crate) number: usize,
    warnings: Vec<String>,
    files: Vec<Listed>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Listed {
    name: String,
    is_incidental: bool,
    stored: Stored,
}

impl Logs {
    /// Cuts each file that allows it into runs of about `bytes`.
    pub(crate) fn split(mut self, bytes: u64) -> Result<Self, Error> {
        for source in mem::take(&mut self.sources) {
            let Some((stored, line_end)) = source.to_cut(bytes, &self.options)? else {
                self.sources.push(source);
                continue;
            };
            let cuts = cuts(stored, bytes, line_end).map_err(Error::io(&source.name))?;
            self.sources.extend(cuts.array_windows().map(|&[start, end]| Source {
                name: source.name.clone(),
                is_incidental: source.is_incidental,
                place: Place::File(Stored { part: Part::Lines(start..end), ..stored.clone() }),
            }));
        }
        Ok(self)
    }

    /// About how much text there is, unless one log is a pipe.
    pub(crate) fn text_bytes(&self) -> Option<u64> {
        self.sources.iter().map(Source::text_bytes).sum()
    }

    /// Shares the logs out, in order, into batches with about `bytes` of text each.
    pub(crate) fn into_batches(self, bytes: u64) -> Result<Vec<Batch>, Error> {
        let Self { sources, warnings, .. } = self.split(bytes)?;
        let (mut batches, mut last) = (Vec::new(), Batch { warnings, ..Batch::default() });
        let mut filled = 0;
        for source in sources {
            let weight = source.text_bytes().unwrap_or(0).max(OPENING_BYTES);
            let Source { name, is_incidental, place } = source;
            let Place::File(mut stored) = place else {
                let reason = "other machines cannot read a pipe; name a file or folder";
                return Err(Error::unreadable(&name, reason));
            };
            stored.path = path::absolute(&stored.path).map_err(Error::io(&name))?.into();
            if filled > 0 && filled + weight > bytes {
                let next = Batch { number: last.number + 1, ..Batch::default() };
                batches.push(mem::replace(&mut last, next));
                filled = 0;
            }
            filled += weight;
            last.files.push(Listed { name, is_incidental, stored });
        }
        batches.push(last);
        Ok(batches)
    }
}

impl Batch {
    /// Sees that this machine has the files that were listed, and not others of the same names.
    pub(crate) fn open(self, options: &Options) -> Result<Logs, Error> {
        let source = |Listed { name, is_incidental, stored }| {
            let found = match fs::metadata(&stored.path) {
                Ok(found) if found.len() == stored.len => {
                    return Ok(Source { name, is_incidental, place: Place::File(stored) });
                }
                Ok(found) => format!("it has {} bytes here, and had {}", found.len(), stored.len),
                Err(error) => error.to_string(),
            };
            let advice = "every machine must see the same file at this path, and it must not grow";
            Err(Error::unreadable(&name, format!("{found}; {advice}")))
        };
        let sources = self.files.into_iter().map(source).collect::<Result<_, _>>()?;
        let (options, warnings) = (options.clone(), self.warnings);
        Ok(Logs { sources, options, warnings, bytes_read: Arc::default() })
    }
}

impl Source {
    /// The file and the byte that ends its lines, if it is over `bytes` and can be cut.
    fn to_cut(&self, bytes: u64, options: &Options) -> Result<Option<(&Stored, u8)>, Error> {
        let Place::File(stored @ Stored { part: Part::Whole, .. }) = &self.place else {
            return Ok(None);
        };
        if stored.len <= bytes {
            return Ok(None);
        }
        let stream = Stream::open(self, options, &Arc::default(), &mut FileSummary::default())?;
        Ok(stream.and_then(|stream| Some((stored, stream.may_be_cut_after()?))))
    }

    fn text_bytes(&self) -> Option<u64> {
        let is_packed = matches!(self.place, Place::File(Stored { part: Part::Member(_), .. }))
            || PACKED_ENDINGS.iter().any(|ending| self.name.ends_with(ending));
        Some(self.stored_bytes()? * if is_packed { PACKED_WEIGHT } else { 1 })
    }
}

/// The file's start, the starts of some lines at about equal distances, and its end.
fn cuts(stored: &Stored, bytes: u64, line_end: u8) -> io::Result<Vec<u64>> {
    let mut file = BufReader::new(File::open(&stored.path)?);
    let step = stored.len.div_ceil(stored.len.div_ceil(bytes.max(1)));
    let (mut cuts, mut at) = (vec![0], step);
    while at < stored.len {
        file.seek(SeekFrom::Start(at))?;
        let len = file.by_ref().take(LINE_BYTES_MAX as u64).skip_until(line_end)?;
        at += len as u64;
        if len < LINE_BYTES_MAX && at < stored.len {
            cuts.push(at);
        }
        at += step;
    }
    cuts.push(stored.len);
    Ok(cuts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::Object;

    /// How many runs the file was cut into, and all that was read of them.
    fn read(log: &[u8], bytes: u64) -> (usize, (Vec<Vec<u8>>, serde_json::Value)) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, log).unwrap();
        let logs = Logs::open(&[path], &Options::default()).unwrap().split(bytes).unwrap();
        let (runs, mut targets) = (logs.sources.len(), [Vec::new(), Vec::new()]);
        let reading = logs.share_out(&mut targets, |targets, request| {
            let Object::Url { target, .. } = request.object else { panic!("{request:?}") };
            targets.push(target.to_vec());
            Ok::<_, Error>(())
        });
        let mut summary = reading.unwrap().summarise().unwrap();
        summary.malformed_examples.iter_mut().for_each(|example| example.file.clear());
        summary.warnings.iter_mut().for_each(|text| _ = text.drain(..text.find(": ").unwrap()));
        let mut targets = targets.concat();
        targets.sort();
        (runs, (targets, serde_json::to_value(summary).unwrap()))
    }

    #[test]
    fn wherever_a_file_is_cut_it_gives_the_same_requests_warnings_and_line_numbers() {
        for line_end in ["\n", "\r\n", "\r"] {
            let rows = (0..20).map(|n| if n % 7 == 3 { "-".into() } else { format!("/{n},200") });
            let rows: Vec<_> = ["\u{feff}url,status".to_owned()].into_iter().chain(rows).collect();
            let log = rows.join(line_end).into_bytes();
            let (_, whole) = read(&log, u64::MAX);
            assert_eq!(whole.1["malformed_examples"][2]["line"], 19);
            for bytes in 1..log.len() as u64 {
                let (runs, cut) = read(&log, bytes);
                assert!(runs > 1 && cut == whole, "{line_end:?}, {bytes}: {cut:?}");
            }
        }
    }

    #[test]
    fn a_line_that_is_too_long_is_never_cut() {
        let log = ["url\n/a\n/b\n", &"x".repeat(3 * LINE_BYTES_MAX), "\n/c\n/d\n"].concat();
        let log = log.replace("url\n", "url,status\n").replace("\n/", "\n/a,200,");
        assert_eq!(read(log.as_bytes(), 100_000).1, read(log.as_bytes(), u64::MAX).1);
    }

    #[test]
    fn files_whose_lines_depend_on_what_came_before_stay_whole() {
        let table = "url,status\n".to_owned() + &"/a,200\n".repeat(50);
        let utf16 = format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let packed = zstd::encode_all(table.as_bytes(), 1).unwrap();
        let w3c = "#Fields: cs-uri-stem sc-status\n".to_owned() + &"/a 200\n".repeat(50);
        for log in [utf16, packed, w3c.into_bytes()] {
            let (runs, (targets, _)) = read(&log, 10);
            assert_eq!((runs, targets.len()), (1, 50));
        }
    }
}

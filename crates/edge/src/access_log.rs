//! The access logs. Workers add lines to buffers of their own, and one thread writes them out, so
//! a slow disk or pipe never holds up a request. The exporter of spans starts and stops with it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::log::LogSettings;
use crate::error::StartError;
use crate::log_format::{Entry, Log, LogDestination};
use crate::spans::{Collector, Exporter, SpanQueue};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// While lines come fast, they are written this often. A large write would keep a worker that
/// shares the core waiting for a millisecond.
const BUSY_FLUSH_EVERY: Duration = Duration::from_millis(4);
/// They come fast if a flush has this many bytes.
const BUSY_BYTES: usize = 8 << 10;
/// Past this much unwritten text for one worker, lines are dropped and counted.
const BUFFER_BYTES_MAX: usize = 16 << 20;
/// A longer write to a pipe may be mixed with another process's.
const PIPE_BUF: usize = 4096;

/// Where one configuration's lines and spans go.
#[derive(Debug)]
pub(crate) struct Output {
    files: Vec<LogFile>,
    collector: Option<Collector>,
}

/// The threads that write lines and export spans. Dropping it sends out what is left.
#[derive(Debug)]
pub(crate) struct AccessLog {
    buffers: Vec<Arc<LogBuffer>>,
    files: Option<mpsc::Sender<Vec<LogFile>>>,
    thread: Option<JoinHandle<()>>,
    exporter: Mutex<Option<Exporter>>,
}

/// One worker's unwritten lines and unsent spans.
#[derive(Debug, Default)]
pub(crate) struct LogBuffer {
    lines: Mutex<Lines>,
    pub(crate) spans: Arc<SpanQueue>,
}

#[derive(Debug, Default)]
struct Lines {
    text: Vec<u8>,
    /// Each run of lines for one destination: its id, and where in `text` it starts.
    runs: Vec<(u64, usize)>,
}

#[derive(Debug)]
struct LogFile {
    id: u64,
    name: String,
    /// A request may outlast a reload that removes its log, so the file stays open while this lives.
    destination: Weak<LogDestination>,
    file: File,
    is_regular: bool,
    /// Lines that are gathered for one write.
    pending: Vec<u8>,
    is_failing: bool,
}

pub(crate) fn open(settings: &LogSettings) -> Result<Output, StartError> {
    let files = settings.destinations.iter().map(LogFile::open).collect::<Result<_, _>>()?;
    let collector = settings.tracing.as_ref().map(Collector::new).transpose()?;
    Ok(Output { files, collector })
}

impl AccessLog {
    pub(crate) fn start(workers: usize) -> Result<AccessLog, StartError> {
        let buffers: Vec<_> = (0..workers).map(|_| Arc::default()).collect();
        let (files, next) = mpsc::channel();
        let shared = buffers.clone();
        let thread = thread::Builder::new().name("access-log".to_owned());
        let thread = thread.spawn(move || write_out(&shared, &next));
        let thread = Some(thread.map_err(StartError::Thread)?);
        Ok(AccessLog { buffers, files: Some(files), thread, exporter: Mutex::default() })
    }

    /// No line is lost or cut in two: each goes to the output before, or to this one.
    pub(crate) fn switch_to(&self, output: Output) {
        self.files.as_ref().map(|files| files.send(output.files));
        let mut exporter = self.exporter.lock();
        match (&*exporter, output.collector) {
            (Some(running), collector) => running.switch_to(collector),
            (None, Some(collector)) => {
                let queues = self.buffers.iter().map(|buffer| Arc::clone(&buffer.spans));
                *exporter = Exporter::start(collector, queues.collect())
                    .inspect_err(|error| tracing::error!("cannot export spans: {error}"))
                    .ok();
            }
            (None, None) => {}
        }
    }

    pub(crate) fn buffer(&self, worker: usize) -> Arc<LogBuffer> {
        Arc::clone(&self.buffers[worker])
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.files.take();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn write_out(buffers: &[Arc<LogBuffer>], opened: &mpsc::Receiver<Vec<LogFile>>) {
    let mut files = HashMap::<u64, LogFile>::new();
    let mut lines = Lines::default();
    let mut pause = FLUSH_EVERY;
    loop {
        let next = opened.recv_timeout(if files.is_empty() { Duration::MAX } else { pause });
        pause = FLUSH_EVERY;
        let is_last = matches!(next, Err(RecvTimeoutError::Disconnected));
        files.extend(next.into_iter().flatten().map(|file| (file.id, file)));
        // Noted first, so that their last lines are in the buffers.
        let unused = files.values().filter(|file| file.destination.strong_count() == 0);
        let unused: Vec<_> = unused.map(|file| file.id).collect();
        for buffer in buffers {
            std::mem::swap(&mut lines, &mut *buffer.lines.lock());
            // These lines may be for a file that a reload has only just opened.
            files.extend(opened.try_iter().flatten().map(|file| (file.id, file)));
            if lines.text.len() >= BUSY_BYTES {
                pause = BUSY_FLUSH_EVERY;
            }
            lines.drain_into(&mut files);
        }
        for id in unused {
            if files.get(&id).is_some_and(|file| file.destination.strong_count() == 0) {
                files.remove(&id);
            }
        }
        if is_last {
            return;
        }
    }
}

impl LogBuffer {
    /// Adds a line. `false` if the buffer is full.
    #[inline]
    pub(crate) fn write(&self, log: &Log, entry: &Entry<'_>) -> bool {
        let Lines { text, runs } = &mut *self.lines.lock();
        if text.len() >= BUFFER_BYTES_MAX {
            return false;
        }
        if runs.last().is_none_or(|&(id, _)| id != log.destination.id) {
            runs.push((log.destination.id, text.len()));
        }
        log.format.write(entry, &log.redaction, text);
        true
    }
}

impl Lines {
    fn drain_into(&mut self, files: &mut HashMap<u64, LogFile>) {
        if let [(id, _)] = self.runs[..] {
            if let Some(file) = files.get_mut(&id) {
                file.write(&self.text);
            }
        } else {
            let ends = self.runs.iter().skip(1).map(|&(_, start)| start).chain([self.text.len()]);
            for (&(id, start), end) in self.runs.iter().zip(ends) {
                if let Some(file) = files.get_mut(&id) {
                    file.pending.extend_from_slice(&self.text[start..end]);
                }
            }
            for file in files.values_mut().filter(|file| !file.pending.is_empty()) {
                let pending = std::mem::take(&mut file.pending);
                file.write(&pending);
            }
        }
        self.text.clear();
        self.runs.clear();
    }
}

impl LogFile {
    fn open(destination: &Arc<LogDestination>) -> Result<LogFile, StartError> {
        let opened = match &destination.path {
            Some(path) => File::options().create(true).append(true).open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let path = destination.path.clone().unwrap_or_else(|| "-".into());
        let name = path.display().to_string();
        let file = opened.map_err(|error| StartError::AccessLog { path, error })?;
        Ok(LogFile {
            id: destination.id,
            name,
            destination: Arc::downgrade(destination),
            is_regular: file.metadata().is_ok_and(|metadata| metadata.is_file()),
            file,
            pending: Vec::new(),
            is_failing: false,
        })
    }

    /// Each write holds whole lines, since during a takeover another process writes here too.
    fn write(&mut self, lines: &[u8]) {
        let result = if self.is_regular {
            self.file.write_all(lines)
        } else {
            pipe_writes(lines).try_for_each(|lines| self.file.write_all(lines))
        };
        if let (Err(error), false) = (&result, self.is_failing) {
            let name = &self.name;
            tracing::warn!("cannot write the access log {name}: {error}; its lines are being lost");
        }
        self.is_failing = result.is_err();
    }
}

/// Splits `lines` into writes that a pipe keeps whole. A longer line is a write of its own.
fn pipe_writes(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let last_fitting = memchr::memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]);
        let end = last_fitting.or_else(|| memchr::memchr(b'\n', lines))?;
        lines.split_off(..=end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_is_written_in_whole_lines_that_it_cannot_mix_with_others() {
        let line = |bytes: usize| "x".repeat(bytes - 1) + "\n";
        let text = [2000, 2096, 10, 5000, 10].map(line).concat();

        let lengths: Vec<_> = pipe_writes(text.as_bytes()).map(<[u8]>::len).collect();

        assert_eq!(lengths, [4096, 10, 5000, 10]);
    }
}

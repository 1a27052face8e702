//! The access log. Workers add lines to buffers of their own, and one thread writes them out, so
//! a slow disk or pipe never holds up a request.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use forestall_http1::Buffer;
use forestall_http1::name::{HOST, REFERER, USER_AGENT};
use forestall_policy::Time;
use http::{StatusCode, Version};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::config::log::LogSettings;
use crate::config::{LogFormat, LogTarget};
use crate::error::StartError;
use crate::message::{Outcome, Request};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// While lines come fast, they are written this often. A large write would keep a worker that
/// shares the core waiting for a millisecond.
const BUSY_FLUSH_EVERY: Duration = Duration::from_millis(4);
/// They come fast if a flush has this many bytes.
const BUSY_BYTES: usize = 8 << 10;
/// Past this much unwritten text for one worker, lines are dropped and counted.
const BUFFER_BYTES_MAX: usize = 16 << 20;
/// nginx's status for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

/// Where lines go, if anywhere.
pub(crate) type Output = Option<Box<dyn Write + Send>>;

/// The writing thread. Dropping it writes what is left.
#[derive(Debug)]
pub(crate) struct AccessLog {
    buffers: Vec<Arc<LogBuffer>>,
    outputs: Option<mpsc::Sender<Output>>,
    thread: Option<JoinHandle<()>>,
}

/// One worker's unwritten lines.
#[derive(Debug, Default)]
pub(crate) struct LogBuffer {
    lines: Mutex<Vec<u8>>,
}

/// One request's line. The request's parts are formatted as it arrives, before any is changed.
#[derive(Debug)]
pub(crate) struct Record {
    text: Buffer,
    /// Where the status and the size belong in `text`.
    gap: usize,
    /// Only the JSON format has a duration.
    json_began: Option<Instant>,
    status: u16,
    outcome: Option<Outcome>,
    body_bytes: u64,
}

pub(crate) fn open(settings: &LogSettings) -> Result<Output, StartError> {
    Ok(match &settings.access {
        LogTarget::Off => None,
        LogTarget::Stdout => Some(Box::new(io::stdout())),
        LogTarget::File(path) => {
            let file = File::options().create(true).append(true).open(path);
            Some(Box::new(
                file.map_err(|error| StartError::AccessLog { path: path.clone(), error })?,
            ))
        }
    })
}

impl AccessLog {
    pub(crate) fn start(workers: usize) -> Result<AccessLog, StartError> {
        let buffers: Vec<_> = (0..workers).map(|_| Arc::default()).collect();
        let (outputs, next) = mpsc::channel();
        let shared = buffers.clone();
        let thread = thread::Builder::new().name("access-log".to_owned());
        let thread = thread.spawn(move || write_out(&shared, &next));
        let thread = Some(thread.map_err(StartError::Thread)?);
        Ok(AccessLog { buffers, outputs: Some(outputs), thread })
    }

    /// No line is lost or cut in two: each goes to the output before, or to this one.
    pub(crate) fn switch_to(&self, output: Output) {
        self.outputs.as_ref().map(|outputs| outputs.send(output));
    }

    pub(crate) fn buffer(&self, worker: usize) -> Arc<LogBuffer> {
        Arc::clone(&self.buffers[worker])
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.outputs.take();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn write_out(buffers: &[Arc<LogBuffer>], outputs: &mpsc::Receiver<Output>) {
    let mut output = Output::None;
    let mut lines = Vec::new();
    let mut failing = false;
    let mut pause = FLUSH_EVERY;
    loop {
        let next = outputs.recv_timeout(if output.is_some() { pause } else { Duration::MAX });
        pause = FLUSH_EVERY;
        let is_last = matches!(next, Err(RecvTimeoutError::Disconnected));
        let mut before = next.ok().and_then(|next| std::mem::replace(&mut output, next));
        for buffer in buffers {
            std::mem::swap(&mut lines, &mut *buffer.lines.lock());
            if let Some(output) = output.as_mut().or(before.as_mut()).filter(|_| !lines.is_empty())
            {
                let result = output.write_all(&lines).and_then(|()| output.flush());
                if let (Err(error), false) = (&result, failing) {
                    tracing::warn!(
                        "cannot write the access log: {error}; its lines are being lost"
                    );
                }
                failing = result.is_err();
            }
            if lines.len() >= BUSY_BYTES {
                pause = BUSY_FLUSH_EVERY;
            }
            lines.clear();
        }
        if is_last {
            return;
        }
    }
}

impl LogBuffer {
    /// Adds a line. `false` if the buffer is full.
    pub(crate) fn write(&self, record: &Record) -> bool {
        let lines = &mut *self.lines.lock();
        if lines.len() >= BUFFER_BYTES_MAX {
            return false;
        }
        match record.json_began {
            None => record.finish_combined(lines),
            Some(began) => record.finish_json(began, lines).expect("a vector has room"),
        }
        true
    }
}

impl Record {
    pub(crate) fn new(format: LogFormat, request: &Request, client: &str, time: Time) -> Record {
        let mut text = Buffer::new();
        let mut json_began = None;
        let gap = match format {
            LogFormat::Combined => start_combined(request, client, time, &mut text),
            LogFormat::Json => {
                json_began = Some(Instant::now());
                start_json(request, client, time, &mut text).expect("a vector has room")
            }
        };
        Record { text, gap, json_began, status: CLIENT_LEFT, outcome: None, body_bytes: 0 }
    }

    pub(crate) fn set_response(&mut self, status: StatusCode, outcome: Outcome) {
        self.status = status.as_u16();
        self.outcome = Some(outcome);
    }

    pub(crate) fn add_body_bytes(&mut self, bytes: usize) {
        self.body_bytes += bytes as u64;
    }

    fn finish_combined(&self, line: &mut Vec<u8>) {
        let mut number = itoa::Buffer::new();
        line.extend_from_slice(&self.text[..self.gap]);
        line.extend_from_slice(number.format(self.status).as_bytes());
        line.push(b' ');
        line.extend_from_slice(number.format(self.body_bytes).as_bytes());
        line.extend_from_slice(&self.text[self.gap..]);
    }

    fn finish_json(&self, began: Instant, line: &mut Vec<u8>) -> io::Result<()> {
        let millis = began.elapsed().as_secs_f64() * 1000.0;
        line.extend_from_slice(&self.text[..self.gap]);
        write!(line, r#","status":{},"bytes":{}"#, self.status, self.body_bytes)?;
        write!(line, r#","duration_ms":{millis:.3}"#)?;
        line.extend_from_slice(&self.text[self.gap..]);
        line.extend_from_slice(br#","cache_status":"#);
        serde_json::to_writer(&mut *line, &self.outcome.map(Outcome::cache_status))?;
        writeln!(line, "}}")
    }
}

/// Writes all but the status and the size, and returns where those belong.
fn start_combined(request: &Request, client: &str, time: Time, line: &mut Vec<u8>) -> usize {
    thread_local! {
        /// A second, and its text.
        static LAST_TIME: RefCell<Option<(Time, String)>> = const { RefCell::new(None) };
    }

    line.extend_from_slice(client.as_bytes());
    LAST_TIME.with_borrow_mut(|last| {
        last.take_if(|(second, _)| *second != time.floor());
        let format = || timestamp(time).strftime(" - - [%d/%b/%Y:%H:%M:%S +0000] \"").to_string();
        let (_, text) = last.get_or_insert_with(|| (time.floor(), format()));
        line.extend_from_slice(text.as_bytes());
    });
    line.extend_from_slice(request.method.as_str().as_bytes());
    line.push(b' ');
    escape(request.target.as_sent(), line);
    line.push(b' ');
    line.extend_from_slice(protocol(request.version).as_bytes());
    line.extend_from_slice(b"\" ");
    let gap = line.len();
    for name in [REFERER, USER_AGENT] {
        line.extend_from_slice(b" \"");
        escape(request.headers.get(name).unwrap_or(b"-"), line);
        line.push(b'"');
    }
    line.push(b'\n');
    gap
}

/// The same for the JSON format.
fn start_json(
    request: &Request,
    client: &str,
    time: Time,
    line: &mut Vec<u8>,
) -> io::Result<usize> {
    write!(line, r#"{{"time":"{:.3}","client":"{client}""#, timestamp(time))?;
    write!(line, r#","protocol":"{}""#, protocol(request.version))?;
    let gap = line.len();
    let header = |name| request.headers.get(name).map(String::from_utf8_lossy);
    let host = if request.authority.is_empty() {
        header(HOST)
    } else {
        Some(request.authority[..].into())
    };
    for (name, value) in [
        ("method", Some(request.method.as_str().into())),
        ("host", host),
        ("target", Some(request.target.as_str().into())),
        ("referer", header(REFERER)),
        ("user_agent", header(USER_AGENT)),
    ] {
        write!(line, r#","{name}":"#)?;
        serde_json::to_writer(&mut *line, &value)?;
    }
    Ok(gap)
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0 as i64).unwrap_or_default()
}

fn protocol(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        _ => "HTTP/1.1",
    }
}

/// Escapes as nginx does, so that no client can end a field or a line.
fn escape(text: &[u8], line: &mut Vec<u8>) {
    // Without branches, so that it runs on vector instructions.
    let needs_escape = |byte: u8| (byte == b'"') | (byte == b'\\') | !(b' '..0x7f).contains(&byte);
    if !text.iter().fold(false, |any, &byte| any | needs_escape(byte)) {
        return line.extend_from_slice(text);
    }
    for &byte in text {
        if needs_escape(byte) {
            write!(line, "\\x{byte:02X}").expect("a vector has room");
        } else {
            line.push(byte);
        }
    }
}

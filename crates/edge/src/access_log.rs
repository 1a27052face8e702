//! The access log. Workers add lines to buffers of their own, and one thread writes them out, so
//! a slow disk or pipe never holds up a request.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use forestall_policy::Time;
use http::header::{HOST, REFERER, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri, Version};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::StartError;
use crate::config::{LogFormat, LogTarget, Settings};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// Past this much unwritten text for one worker, lines are dropped and counted.
const BUFFER_BYTES_MAX: usize = 16 << 20;
/// nginx's status for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

/// The writing thread. Dropping it writes what is left.
#[derive(Debug)]
pub(crate) struct AccessLog {
    buffers: Vec<Arc<LogBuffer>>,
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// One worker's unwritten lines.
#[derive(Debug)]
pub(crate) struct LogBuffer {
    format: LogFormat,
    lines: Mutex<Vec<u8>>,
}

/// What a line says about one request.
#[derive(Debug)]
pub(crate) struct Record {
    time: Time,
    began: Instant,
    method: Method,
    uri: Uri,
    version: Version,
    host: Option<HeaderValue>,
    referer: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
    status: u16,
    cache_status: Option<HeaderValue>,
    body_bytes: u64,
}

impl AccessLog {
    pub(crate) fn open(settings: &Settings) -> Result<Option<AccessLog>, StartError> {
        let output: Box<dyn Write + Send> = match &settings.access_log {
            LogTarget::Off => return Ok(None),
            LogTarget::Stdout => Box::new(io::stdout()),
            LogTarget::File(path) => {
                let file = File::options().create(true).append(true).open(path);
                Box::new(file.map_err(|error| StartError::AccessLog { path: path.clone(), error })?)
            }
        };
        let buffer =
            |_| Arc::new(LogBuffer { format: settings.log_format, lines: Mutex::default() });
        let buffers: Vec<_> = (0..settings.workers).map(buffer).collect();
        let ((stop, stopped), shared) = (mpsc::channel(), buffers.clone());
        let thread = thread::Builder::new().name("access-log".to_owned());
        let thread = thread.spawn(move || write_out(output, &shared, &stopped));
        let thread = Some(thread.map_err(StartError::Thread)?);
        Ok(Some(AccessLog { buffers, stop: Some(stop), thread }))
    }

    pub(crate) fn buffer(&self, worker: usize) -> Arc<LogBuffer> {
        Arc::clone(&self.buffers[worker])
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.stop.take();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn write_out(mut output: impl Write, buffers: &[Arc<LogBuffer>], stopped: &mpsc::Receiver<()>) {
    let (mut lines, mut failing) = (Vec::new(), false);
    loop {
        let is_last = stopped.recv_timeout(FLUSH_EVERY) != Err(RecvTimeoutError::Timeout);
        for buffer in buffers {
            std::mem::swap(&mut lines, &mut *buffer.lines.lock());
            if lines.is_empty() {
                continue;
            }
            let result = output.write_all(&lines).and_then(|()| output.flush());
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!("cannot write the access log: {error}; its lines are being lost");
            }
            failing = result.is_err();
            lines.clear();
        }
        if is_last {
            return;
        }
    }
}

impl LogBuffer {
    /// Adds a line, unless the buffer is full.
    pub(crate) fn write(&self, record: &Record, client: IpAddr) -> bool {
        let lines = &mut *self.lines.lock();
        lines.len() < BUFFER_BYTES_MAX
            && match self.format {
                LogFormat::Combined => record.write_combined(client, lines).is_ok(),
                LogFormat::Json => record.write_json(client, lines).is_ok(),
            }
    }
}

impl Record {
    pub(crate) fn new(head: &Parts, time: Time) -> Box<Record> {
        let header = |name| head.headers.get(name).cloned();
        Box::new(Record {
            time,
            began: Instant::now(),
            method: head.method.clone(),
            uri: head.uri.clone(),
            version: head.version,
            host: header(HOST),
            referer: header(REFERER),
            user_agent: header(USER_AGENT),
            status: CLIENT_LEFT,
            cache_status: None,
            body_bytes: 0,
        })
    }

    pub(crate) fn answered(&mut self, status: StatusCode, cache_status: HeaderValue) {
        (self.status, self.cache_status) = (status.as_u16(), Some(cache_status));
    }

    pub(crate) fn sent(&mut self, bytes: usize) {
        self.body_bytes += bytes as u64;
    }

    fn timestamp(&self) -> Timestamp {
        Timestamp::from_millisecond(self.time.0 as i64).unwrap_or_default()
    }

    fn target(&self) -> &str {
        self.uri.path_and_query().map_or("", |target| target.as_str())
    }

    fn write_combined(&self, client: IpAddr, line: &mut Vec<u8>) -> io::Result<()> {
        let time = self.timestamp().strftime("%d/%b/%Y:%H:%M:%S +0000");
        write!(line, "{client} - - [{time}] \"{} ", self.method)?;
        escape(self.target().as_bytes(), line)?;
        write!(line, " {:?}\" {} {}", self.version, self.status, self.body_bytes)?;
        for value in [&self.referer, &self.user_agent] {
            line.extend_from_slice(b" \"");
            escape(value.as_ref().map_or(b"-", HeaderValue::as_bytes), line)?;
            line.push(b'"');
        }
        writeln!(line)
    }

    fn write_json(&self, client: IpAddr, line: &mut Vec<u8>) -> io::Result<()> {
        fn text(value: &Option<HeaderValue>) -> Option<std::borrow::Cow<'_, str>> {
            value.as_ref().map(|value| String::from_utf8_lossy(value.as_bytes()))
        }
        let host = self.uri.authority().map(|host| host.as_str().into()).or(text(&self.host));
        write!(line, r#"{{"time":"{:.3}","client":"{client}""#, self.timestamp())?;
        write!(line, r#","protocol":"{:?}","status":{}"#, self.version, self.status)?;
        let millis = self.began.elapsed().as_secs_f64() * 1000.0;
        write!(line, r#","bytes":{},"duration_ms":{millis:.3}"#, self.body_bytes)?;
        for (name, value) in [
            ("method", Some(self.method.as_str().into())),
            ("host", host),
            ("target", Some(self.target().into())),
            ("referer", text(&self.referer)),
            ("user_agent", text(&self.user_agent)),
            ("cache_status", text(&self.cache_status)),
        ] {
            write!(line, r#","{name}":"#)?;
            serde_json::to_writer(&mut *line, &value)?;
        }
        writeln!(line, "}}")
    }
}

/// Escapes as nginx does, so that no client can end a field or a line.
fn escape(text: &[u8], line: &mut Vec<u8>) -> io::Result<()> {
    for &byte in text {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => write!(line, "\\x{byte:02X}")?,
            _ => line.push(byte),
        }
    }
    Ok(())
}

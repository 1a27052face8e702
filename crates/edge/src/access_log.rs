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
use crate::config::{LogFormat, LogTarget};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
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

pub(crate) fn open(target: &LogTarget) -> Result<Output, StartError> {
    Ok(match target {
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
        let ((outputs, next), shared) = (mpsc::channel(), buffers.clone());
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
    let (mut output, mut lines, mut failing) = (Output::None, Vec::new(), false);
    loop {
        let next = outputs.recv_timeout(if output.is_some() { FLUSH_EVERY } else { Duration::MAX });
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
            lines.clear();
        }
        if is_last {
            return;
        }
    }
}

impl LogBuffer {
    /// Adds a line, unless the buffer is full.
    pub(crate) fn write(&self, record: &Record, client: IpAddr, format: LogFormat) -> bool {
        let lines = &mut *self.lines.lock();
        lines.len() < BUFFER_BYTES_MAX
            && match format {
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

//! The driver's HTTP/2: the few frames of RFC 9113 that a GET needs.
//!
//! A general client would spend more on a request than the servers do, and that would be most of
//! the measured latency. Response headers are not decoded, so only the body is checked.

use std::time::Instant;

use anyhow::{Context, bail, ensure};

use super::Exchange;
use super::stream::Stream;
use crate::client::SITE;
use crate::load::BROWSER_HEADERS;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const BUFFER_BYTES: usize = 64 << 10;
/// How far the connection's window is opened at a time. Bodies fit a stream's initial window.
const WINDOW_BYTES: u32 = 1 << 30;

// Frame types, and then flags (section 6).
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

// HPACK's representations (RFC 7541, section 6), and then its table indexes (appendix A).
const INDEXED: u8 = 0x80;
const LITERAL_WITH_INDEXING: u8 = 0x40;
const AUTHORITY: u8 = 1;
const METHOD_GET: u8 = 2;
const PATH: u8 = 4;
const SCHEME_HTTP: u8 = 6;
const SCHEME_HTTPS: u8 = 7;
const FIRST_DYNAMIC: u8 = 62;

pub(super) struct Session<'a> {
    scheme: u8,
    next_stream_id: u32,
    pending: Vec<Pending<'a>>,
    /// Body bytes received since the window was last opened.
    window_used: u32,
    buffer: Box<[u8]>,
    filled: usize,
}

/// A request in flight.
struct Pending<'a> {
    stream_id: u32,
    due: Instant,
    /// The part of the body that has yet to come.
    expected: &'a [u8],
}

struct Frame<'a> {
    kind: u8,
    flags: u8,
    stream_id: u32,
    payload: &'a [u8],
}

impl<'a> Session<'a> {
    pub(super) fn start(stream: &mut Stream, is_tls: bool) -> anyhow::Result<Self> {
        let settings = Frame { kind: SETTINGS, flags: 0, stream_id: 0, payload: &[] };
        stream.write_all(&[PREFACE, &settings.encode(), &window_update(WINDOW_BYTES)].concat())?;
        Ok(Self {
            scheme: if is_tls { SCHEME_HTTPS } else { SCHEME_HTTP },
            next_stream_id: 1,
            pending: Vec::new(),
            window_used: 0,
            buffer: vec![0; BUFFER_BYTES].into(),
            filled: 0,
        })
    }

    pub(super) fn send(
        &mut self,
        stream: &mut Stream,
        exchange: Exchange<'a>,
        due: Instant,
    ) -> anyhow::Result<()> {
        let stream_id = self.next_stream_id;
        let payload = &self.header_block(&exchange.path)?;
        let frame = Frame { kind: HEADERS, flags: END_STREAM | END_HEADERS, stream_id, payload };
        stream.write_all(&frame.encode())?;
        self.next_stream_id += 2;
        self.pending.push(Pending { stream_id, due, expected: exchange.body });
        Ok(())
    }

    /// Calls `on_response` for each response that is now complete, with when its request was due.
    pub(super) fn receive(
        &mut self,
        stream: &mut Stream,
        mut on_response: impl FnMut(Instant),
    ) -> anyhow::Result<()> {
        while let Some(count) = stream.read(&mut self.buffer[self.filled..])? {
            self.filled += count;
            let mut parsed = 0;
            while let Some(frame) = Frame::parse(&self.buffer[parsed..self.filled]) {
                parsed += FRAME_HEADER_BYTES + frame.payload.len();
                match frame.kind {
                    DATA => {
                        self.window_used += frame.payload.len() as u32;
                        if let Some(due) = check_data(&mut self.pending, &frame)? {
                            on_response(due);
                        }
                    }
                    HEADERS => ensure!(frame.flags & END_STREAM == 0, "a response has no body"),
                    SETTINGS | PING if frame.flags & ACK == 0 => {
                        let payload = if frame.kind == PING { frame.payload } else { &[] };
                        stream.write_all(&Frame { flags: ACK, payload, ..frame }.encode())?;
                    }
                    RST_STREAM | GOAWAY => {
                        bail!("the server sent frame type {}: {:?}", frame.kind, frame.payload)
                    }
                    _ => {}
                }
            }
            self.buffer.copy_within(parsed..self.filled, 0);
            self.filled -= parsed;
        }
        if self.window_used >= WINDOW_BYTES / 2 {
            stream.write_all(&window_update(std::mem::take(&mut self.window_used)))?;
        }
        Ok(())
    }

    /// As a browser does, the first request puts the headers in the server's table, and later
    /// ones refer to them.
    fn header_block(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let mut block = vec![INDEXED | METHOD_GET, INDEXED | self.scheme, PATH];
        push_string(&mut block, path)?;
        if self.next_stream_id == 1 {
            block.push(LITERAL_WITH_INDEXING | AUTHORITY);
            push_string(&mut block, SITE)?;
            for (name, value) in BROWSER_HEADERS {
                block.push(LITERAL_WITH_INDEXING);
                push_string(&mut block, &name.to_ascii_lowercase())?;
                push_string(&mut block, value)?;
            }
        } else {
            // The oldest entry, the authority, has the highest index.
            for age in (0..=BROWSER_HEADERS.len() as u8).rev() {
                block.push(INDEXED | (FIRST_DYNAMIC + age));
            }
        }
        Ok(block)
    }
}

impl<'a> Frame<'a> {
    /// The first frame in `bytes`, if all of it is there.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<FRAME_HEADER_BYTES>()?;
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        Some(Self {
            kind: header[3],
            flags: header[4],
            stream_id: u32::from_be_bytes([header[5], header[6], header[7], header[8]]),
            payload: rest.get(..length as usize)?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let length = (self.payload.len() as u32).to_be_bytes();
        [&length[1..], &[self.kind, self.flags], &self.stream_id.to_be_bytes(), self.payload]
            .concat()
    }
}

/// Compares a DATA frame with its body. If that is now complete, returns when its request was due.
fn check_data(pending: &mut Vec<Pending>, frame: &Frame) -> anyhow::Result<Option<Instant>> {
    let index = pending.iter().position(|request| request.stream_id == frame.stream_id);
    let index = index.context("data came without a request")?;
    let rest = pending[index].expected.strip_prefix(frame.payload).context("a body is wrong")?;
    if frame.flags & END_STREAM == 0 {
        pending[index].expected = rest;
        return Ok(None);
    }
    ensure!(rest.is_empty(), "a body lacks {} bytes", rest.len());
    Ok(Some(pending.swap_remove(index).due))
}

fn window_update(bytes: u32) -> Vec<u8> {
    Frame { kind: WINDOW_UPDATE, flags: 0, stream_id: 0, payload: &bytes.to_be_bytes() }.encode()
}

fn push_string(block: &mut Vec<u8>, text: &str) -> anyhow::Result<()> {
    ensure!(text.len() < 127, "{text} is too long for a one-byte length");
    block.push(text.len() as u8);
    block.extend_from_slice(text.as_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_right_body_completes_a_request() {
        let due = Instant::now();
        let request = || vec![Pending { stream_id: 3, due, expected: b"right" }];
        let data = |flags, payload| Frame { kind: DATA, flags, stream_id: 3, payload };

        let mut pending = request();
        assert_eq!(check_data(&mut pending, &data(0, b"rig")).unwrap(), None);
        assert_eq!(check_data(&mut pending, &data(END_STREAM, b"ht")).unwrap(), Some(due));
        for wrong in ["wrong", "righ", "right!"] {
            assert!(check_data(&mut request(), &data(END_STREAM, wrong.as_bytes())).is_err());
        }
    }
}

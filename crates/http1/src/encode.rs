//! Writes heads and chunks.
//!
//! The framing fields are always written from the body that will really follow, whatever the
//! message's headers say. So a recipient cannot see another end than we do.

use std::io::Write;

use http::{Method, StatusCode, Version};

use crate::framing::{Framing, has_body};
use crate::headers::Headers;
use crate::name::{CONNECTION, CONTENT_LENGTH, HOST, KnownNames, TRANSFER_ENCODING};
use crate::request_line::is_target_byte;

/// Ends a line, and a chunk's data.
pub const CRLF: &[u8] = b"\r\n";

const CHUNKED_LINE: &[u8] = b"transfer-encoding: chunked\r\n";
const FRAMING: KnownNames = KnownNames::of(&[CONTENT_LENGTH, TRANSFER_ENCODING]);

/// What a request says about how its response may be sent.
#[derive(Clone, Copy, Debug)]
pub struct Recipient {
    /// The request's version.
    pub version: Version,
    /// The request's method is `HEAD`.
    pub is_head: bool,
    /// The connection may stay open after the response.
    pub keep_alive: bool,
}

/// What an encoded response head has promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// How to send the body. A response that may have none has the length 0.
    pub framing: Framing,
    /// The connection stays open for another request.
    pub keep_alive: bool,
}

/// Appends a request's head. `length` is its body's, if that is known. A space or a control
/// character in `target` is percent-encoded, so no target can end its line.
#[inline]
pub fn encode_request(
    output: &mut Vec<u8>,
    method: &Method,
    target: &[u8],
    headers: &mut Headers,
    length: Option<u64>,
) -> Framing {
    output.extend_from_slice(method.as_str().as_bytes());
    output.push(b' ');
    encode_target(output, target);
    output.extend_from_slice(b" HTTP/1.1\r\n");
    match length {
        // RFC 9110 §8.6: only a method that expects a body is told that it has none.
        Some(0) if method.is_safe() => headers.remove(CONTENT_LENGTH),
        _ => set_content_length(headers, length),
    }
    // RFC 9110 §7.2: `Host` comes first.
    headers.encode_one(HOST, output);
    headers.encode(const { KnownNames::of(&[HOST, TRANSFER_ENCODING]) }, output);
    if length.is_none() {
        output.extend_from_slice(CHUNKED_LINE);
    }
    output.extend_from_slice(CRLF);
    length.map_or(Framing::Chunked, Framing::Length)
}

/// Appends a final response's head. `length` is its body's, if that is known. A 304, and a response
/// to `HEAD`, keep the `Content-Length` in their `headers`: it describes a body that is not sent.
#[inline]
pub fn encode_response(
    output: &mut Vec<u8>,
    status: StatusCode,
    headers: &mut Headers,
    length: Option<u64>,
    recipient: Recipient,
) -> Encoded {
    let framing = match length {
        // §6.3, rule 1
        _ if recipient.is_head || !has_body(status) => Framing::Length(0),
        Some(length) => Framing::Length(length),
        // §6.1: HTTP/1.0 has no chunks.
        None if recipient.version == Version::HTTP_10 => Framing::UntilClose,
        None => Framing::Chunked,
    };
    if matches!(status.as_u16(), ..200 | 204) {
        // RFC 9110 §8.6
        headers.remove(CONTENT_LENGTH);
    }
    let mut length_to_add = None;
    if !recipient.is_head && has_body(status) {
        if headers.contains(CONTENT_LENGTH) {
            set_content_length(headers, length);
        } else {
            length_to_add = length;
        }
    }
    let keep_alive = recipient.keep_alive && framing != Framing::UntilClose;

    encode_status_line(output, recipient.version, status);
    headers.encode(const { KnownNames::of(&[CONNECTION, TRANSFER_ENCODING]) }, output);
    if let Some(length) = length_to_add {
        output.extend_from_slice(b"content-length: ");
        output.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        output.extend_from_slice(CRLF);
    } else if framing == Framing::Chunked {
        output.extend_from_slice(CHUNKED_LINE);
    }
    if status == StatusCode::SWITCHING_PROTOCOLS {
        // RFC 9110 §7.8
        output.extend_from_slice(b"connection: upgrade\r\n");
    } else if !keep_alive {
        // §9.6
        output.extend_from_slice(b"connection: close\r\n");
    } else if recipient.version == Version::HTTP_10 {
        // §C.2.2
        output.extend_from_slice(b"connection: keep-alive\r\n");
    }
    output.extend_from_slice(CRLF);
    Encoded { framing, keep_alive }
}

/// Appends a 1xx response, which only an HTTP/1.1 client may be sent (RFC 9110 §15.2).
pub fn encode_interim(output: &mut Vec<u8>, status: StatusCode, headers: &Headers) {
    encode_status_line(output, Version::HTTP_11, status);
    headers.encode(FRAMING, output);
    output.extend_from_slice(CRLF);
}

/// Appends the line before `length` bytes of data, which [`CRLF`] must follow (§7.1).
pub fn encode_chunk_size(output: &mut Vec<u8>, length: usize) {
    debug_assert!(length > 0, "an empty chunk would end the body");
    write!(output, "{length:x}\r\n").expect("a vector has room");
}

/// Appends the end of a chunked body.
pub fn encode_last_chunk(output: &mut Vec<u8>, trailers: &Headers) {
    output.extend_from_slice(b"0\r\n");
    trailers.encode(FRAMING, output);
    output.extend_from_slice(CRLF);
}

/// Makes `Content-Length` say `length`, or removes it if that is not known.
#[inline]
pub fn set_content_length(headers: &mut Headers, length: Option<u64>) {
    match length {
        Some(length) => headers.insert_number(CONTENT_LENGTH, length),
        None => headers.remove(CONTENT_LENGTH),
    }
}

#[inline]
fn encode_target(output: &mut Vec<u8>, target: &[u8]) {
    // Without branches, so that it runs on vector instructions.
    if target.iter().fold(true, |all, &byte| all & is_target_byte(byte)) {
        return output.extend_from_slice(target);
    }
    for &byte in target {
        if is_target_byte(byte) {
            output.push(byte);
        } else {
            write!(output, "%{byte:02X}").expect("a vector has room");
        }
    }
}

#[inline]
fn encode_status_line(output: &mut Vec<u8>, version: Version, status: StatusCode) {
    if status == StatusCode::OK && version == Version::HTTP_11 {
        return output.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    }
    output.extend_from_slice(if version == Version::HTTP_10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " });
    output.extend_from_slice(status.as_str().as_bytes());
    output.push(b' ');
    output.extend_from_slice(status.canonical_reason().unwrap_or_default().as_bytes());
    output.extend_from_slice(CRLF);
}

//! The cases in which only one of us and hyper reads on. `against_hyper.rs` explains each.
//!
//! Each is recognised from the message's own bytes, and not only from our error. Otherwise a bug
//! that refuses good messages would pass for a known difference.

use forestall_http1::Error;
use http::{Method, Uri, Version};

use super::message::{Message, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Difference {
    // Only we accept the message.
    TargetIsNoUri,
    LengthList,
    // Only hyper does.
    TargetForm,
    LongMethod,
    ManyEmptyLines,
    LengthAndEncoding,
    OtherCoding,
    AmbiguousChunkExtension,
    // Both do, but only one takes another message after it.
    SuspectResponse,
    TunnelAfter204,
    NonAsciiConnection,
}

impl Difference {
    /// Why hyper refused `message`, which is at the start of `input`.
    pub(super) fn when_only_we_accept(message: &Message, input: &[u8]) -> Option<Difference> {
        if message.status.is_some() {
            return None;
        }
        let target = input.split(|&byte| byte == b' ').nth(1)?;
        let is_uri = str::from_utf8(target).is_ok_and(|target| target.parse::<Uri>().is_ok());
        if !is_uri && !target.iter().any(u8::is_ascii_control) {
            return Some(Difference::TargetIsNoUri);
        }
        let lengths = members(message, "content-length");
        let numbers: Option<Vec<u64>> = lengths.iter().map(|length| length.parse().ok()).collect();
        if lengths.len() > message.values("content-length").count()
            && numbers?.iter().all(|&number| number == message.body.chars().count() as u64)
        {
            return Some(Difference::LengthList);
        }
        None
    }

    /// Why we refused what hyper read as `message`. `input` starts at the refused head or line.
    pub(super) fn when_only_hyper_accepts(
        message: &Message,
        error: Error,
        input: &[u8],
    ) -> Option<Difference> {
        let input = text(input);
        let head = input.trim_start_matches(['\r', '\n']);
        let empty_lines = input[..input.len() - head.len()].matches('\n').count();
        let (difference, applies) = match error {
            Error::RequestLine | Error::StatusLine if empty_lines > 8 => {
                (Difference::ManyEmptyLines, true)
            }
            Error::RequestLine => (Difference::LongMethod, message.method.as_str().len() > 64),
            Error::TargetForm => (Difference::TargetForm, !is_http_target(head.split(' ').nth(1)?)),
            Error::LengthAndEncoding => {
                // hyper has removed the length from the message.
                let mut lines = head.lines().take_while(|line| !line.is_empty());
                let has_length =
                    lines.any(|line| line.to_lowercase().starts_with("content-length:"));
                (Difference::LengthAndEncoding, has_length && message.has("transfer-encoding"))
            }
            Error::TransferEncoding | Error::UnsupportedCoding => {
                let codings = members(message, "transfer-encoding");
                (Difference::OtherCoding, !codings.is_empty() && codings != ["chunked"])
            }
            Error::Chunk => {
                let (_, extensions) = input.split_once("\r\n")?.0.split_once(';')?;
                (Difference::AmbiguousChunkExtension, is_ambiguous(extensions))
            }
            _ => return None,
        };
        if applies { Some(difference) } else { None }
    }

    /// Why hyper does not share our `message`'s `keep_alive`.
    pub(super) fn when_only_one_closes(message: &Message) -> Option<Difference> {
        if !message.values("connection").all(str::is_ascii) {
            return Some(Difference::NonAsciiConnection);
        }
        let status = message.status?;
        if message.method == Method::CONNECT && status == 204 && !message.keep_alive {
            return Some(Difference::TunnelAfter204);
        }
        let is_encoded = message.has("transfer-encoding");
        let is_zero = |length: &String| length.parse() == Ok(0) && !length.starts_with(['+', '-']);
        let is_suspect = if status == 204 {
            is_encoded || !members(message, "content-length").iter().all(is_zero)
        } else {
            is_encoded && (message.has("content-length") || message.version == Version::HTTP_10)
        };
        if is_suspect && !message.keep_alive { Some(Difference::SuspectResponse) } else { None }
    }
}

fn members(message: &Message, name: &str) -> Vec<String> {
    let members = message.values(name).flat_map(|value| value.split(','));
    members.map(|member| member.trim_ascii().to_ascii_lowercase()).collect()
}

fn is_http_target(target: &str) -> bool {
    let target = target.to_ascii_lowercase();
    target == "*" || ["/", "http://", "https://"].iter().any(|start| target.starts_with(start))
}

/// Whether it has a control character or an open quote.
fn is_ambiguous(extensions: &str) -> bool {
    let mut is_quoted = false;
    let mut is_escaped = false;
    for c in extensions.chars() {
        match c {
            _ if c.is_ascii_control() && c != '\t' => return true,
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ => {}
        }
    }
    is_quoted
}

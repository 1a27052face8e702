//! Notices an HTTP/1 head with both `Content-Length` and `Transfer-Encoding`.
//!
//! Such a request is how others are smuggled past a proxy (RFC 9112 §11.2), but hyper drops the
//! length before we see it. Where this misses one, as in a pipeline, hyper goes by the chunks and
//! then closes the connection, which is safe too.

const LENGTH: &[u8] = b"content-length:";
const CHUNKS: &[u8] = b"transfer-encoding:";

/// Reads heads in whatever pieces they come.
#[derive(Debug, Default)]
pub(super) struct HeadWatch {
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    is_midway: bool,
    has_length: bool,
    has_chunks: bool,
}

impl HeadWatch {
    /// Whether a head with both ends in `bytes`. What follows the first head's end is not read.
    #[inline]
    pub(super) fn finds_both(&mut self, bytes: &[u8]) -> bool {
        let is_whole = !self.is_midway && bytes.ends_with(b"\r\n\r\n");
        (!is_whole || has_line_with_t(bytes)) && self.read_lines(bytes)
    }

    #[inline(never)]
    fn read_lines(&mut self, bytes: &[u8]) -> bool {
        self.is_midway = true;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let mut line = &bytes[std::mem::replace(&mut start, end + 1)..end];
            let joined;
            if !self.unfinished.is_empty() {
                self.keep(line);
                joined = std::mem::take(&mut self.unfinished);
                line = &joined;
            }
            let begins = |name: &[u8]| {
                line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            match line {
                [] | [b'\r'] => {
                    let head = std::mem::take(self);
                    return head.has_length && head.has_chunks;
                }
                [b'c' | b'C', ..] => self.has_length |= begins(LENGTH),
                [b't' | b'T', ..] => self.has_chunks |= begins(CHUNKS),
                _ => {}
            }
        }
        self.keep(&bytes[start..]);
        false
    }

    fn keep(&mut self, more: &[u8]) {
        let room = CHUNKS.len() - self.unfinished.len();
        self.unfinished.extend_from_slice(&more[..more.len().min(room)]);
    }
}

/// Most heads have none, and so no `Transfer-Encoding`. Reading their lines would add a tenth to
/// the instructions of a hit; this has no branches, so that it runs on vector instructions.
fn has_line_with_t(bytes: &[u8]) -> bool {
    let pairs = bytes.iter().zip(&bytes[1..]);
    pairs.fold(0, |any, (&a, &b)| any | u8::from(a == b'\n') & u8::from(b | 0x20 == b't')) != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds_both(text: &str, piece_bytes: usize) -> bool {
        let mut watch = HeadWatch::default();
        text.as_bytes().chunks(piece_bytes).any(|piece| watch.finds_both(piece))
    }

    #[test]
    fn both_are_found_however_the_head_is_cut() {
        let both = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\ncontent-LENGTH: 5\r\n\r\n";
        let apart =
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nContent-Length: 5\r\n\r\n";
        let named = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nX: Content-Length: 5\r\n\r\n";
        for piece_bytes in 1..=both.len() {
            assert!(finds_both(both, piece_bytes), "{piece_bytes}");
            assert!(!finds_both(apart, piece_bytes), "{piece_bytes}");
            assert!(!finds_both(named, piece_bytes), "{piece_bytes}");
        }
    }
}

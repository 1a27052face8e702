//! Puts a stored response's header lines, which were encoded once, behind hyper's status line.
//!
//! Handing them to hyper instead, as a map for it to encode anew, would add a seventh to the
//! instructions of a hit. Being wrong here garbles a response, so it is done only where hyper's
//! next bytes are known to be this response's first: see `Activity::may_splice`.

use std::fmt;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Poll, ready};

use crossbeam_utils::atomic::AtomicCell;
use forestall_cache::Head;

/// The stored head whose lines belong in the response that is about to be written.
#[derive(Default)]
pub(super) struct ToSplice(pub(super) AtomicCell<Option<Arc<Head>>>);

/// What is left to do of one splice.
#[derive(Debug)]
pub(super) struct Splice<T> {
    status_line_bytes: usize,
    lines: T,
    sent_bytes: usize,
}

/// A head's lines.
#[derive(Debug)]
pub(super) struct Lines(pub(super) Arc<Head>);

impl AsRef<[u8]> for Lines {
    fn as_ref(&self) -> &[u8] {
        self.0.lines().unwrap_or_default()
    }
}

impl<T: AsRef<[u8]>> Splice<T> {
    /// `data` begins with a whole head.
    #[inline]
    pub(super) fn new(lines: T, data: &[IoSlice<'_>]) -> io::Result<Self> {
        let head = data.first().filter(|head| head.starts_with(b"HTTP/1."));
        match head.and_then(|head| head.iter().position(|&byte| byte == b'\n')) {
            Some(end) => Ok(Splice { status_line_bytes: end + 1, lines, sent_bytes: 0 }),
            None => Err(io::Error::other("a response does not begin with its status line")),
        }
    }

    /// Writes `data` with what is left of `splice` in it, and returns how much of `data` has gone.
    #[inline]
    pub(super) fn write(
        splice: &mut Option<Self>,
        data: &[IoSlice<'_>],
        mut write: impl FnMut(&[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        while let (Some(Splice { status_line_bytes, lines, sent_bytes }), [head, body @ ..]) =
            (&mut *splice, data)
        {
            let (before, after) = head.split_at(*status_line_bytes);
            let lines = &lines.as_ref()[*sent_bytes..];
            let body = body.first().map_or(&[][..], |first| first);
            let slices = [before, lines, after, body].map(IoSlice::new);
            let written = ready!(write(&slices[..3 + usize::from(!body.is_empty())]))?;
            let of_lines = written.saturating_sub(before.len()).min(lines.len());
            *status_line_bytes -= written.min(before.len());
            *sent_bytes += of_lines;
            if of_lines == lines.len() {
                *splice = None;
            }
            // To hyper, none means that the connection has closed.
            if written > of_lines || written == 0 {
                return Poll::Ready(Ok(written - of_lines));
            }
        }
        write(data)
    }
}

impl fmt::Debug for ToSplice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToSplice").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_land_behind_the_status_line_however_little_each_write_takes() {
        let whole = "HTTP/1.1 200 OK\r\na: 1\r\nb: 2\r\nc: 3\r\n\r\nfirstsecond";
        for room in 1..=whole.len() {
            let texts = ["HTTP/1.1 200 OK\r\nc: 3\r\n\r\n", "first", "second"];
            let mut slices = texts.map(|text| IoSlice::new(text.as_bytes()));
            let (mut data, mut sent, mut is_full) = (&mut slices[..], Vec::new(), false);
            let mut splice = Some(Splice::new("a: 1\r\nb: 2\r\n", data).unwrap());
            while !data.is_empty() {
                let polled = Splice::write(&mut splice, data, |data| {
                    is_full = !is_full;
                    if is_full {
                        return Poll::Pending;
                    }
                    let before = sent.len();
                    sent.extend(data.iter().flat_map(|slice| slice.iter()).take(room));
                    Poll::Ready(Ok(sent.len() - before))
                });
                if let Poll::Ready(written) = polled {
                    assert_ne!(*written.as_ref().unwrap(), 0);
                    IoSlice::advance_slices(&mut data, written.unwrap());
                }
            }
            assert_eq!(String::from_utf8(sent).unwrap(), whole, "{room}");
        }
    }

    #[test]
    fn nothing_is_spliced_into_a_body() {
        assert!(Splice::new("a: 1\r\n", &[IoSlice::new(b"text\r\n")]).is_err());
    }
}

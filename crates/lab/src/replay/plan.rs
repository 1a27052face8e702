//! What a replay asks for: each object's URL and body.

use std::fmt::Write;

use bytes::Bytes;
use hashbrown::HashTable;
use hyper::Uri;
use twox_hash::XxHash3_64;

use super::bodies::ObjectBody;
use crate::simulate::{self, Trace, hash_of};
use forestall_logs::{Logs, Object, Summary};

/// nginx refuses a request line of 8 KiB, so a longer URL is cut, and ends in its hash.
const TARGET_BYTES_MAX: usize = 7 << 10;
const HOST_BYTES_MAX: usize = 255;

/// A log, ready to be sent.
#[derive(Debug)]
pub struct Plan {
    pub(super) trace: Trace,
    pub(super) logs: Summary,
    /// By object: its path and query, as a span of `text`.
    targets: Vec<TargetSpan>,
    text: Bytes,
    has_many_hosts: bool,
}

/// `/host/path?query`, where the path starts after `host_bytes`.
#[derive(Debug, Clone, Copy)]
struct TargetSpan {
    start: usize,
    host_bytes: u16,
    bytes: u16,
}

impl Plan {
    /// Reads all of the logs.
    pub fn read(logs: Logs) -> Result<Self, simulate::Error> {
        let mut text = String::new();
        let mut names = HashTable::<(u64, TargetSpan)>::new();
        let (trace, logs) = Trace::read_with(logs, |object| {
            let name = append(&mut text, object);
            // Identified by the text that is sent, since escaping can make two logged URLs equal.
            let id = XxHash3_64::oneshot(&text.as_bytes()[name.start..]);
            let hash = hash_of(id);
            let entry = names.entry(hash, |known| known.0 == hash, |known| known.0);
            if entry.or_insert((hash, name)).get().1.start != name.start {
                text.truncate(name.start);
            }
            id
        })?;
        let name_of = |&hash: &u64| {
            names.find(hash, |known| known.0 == hash).expect("every object was named").1
        };
        let targets: Vec<_> = trace.hashes.iter().map(name_of).collect();
        let host = |name: &TargetSpan| &text[name.start..][..name.host_bytes.into()];
        let has_many_hosts = targets.windows(2).any(|pair| host(&pair[0]) != host(&pair[1]));
        Ok(Self { trace, logs, targets, text: text.into(), has_many_hosts })
    }

    /// What was read.
    pub fn logs(&self) -> &Summary {
        &self.logs
    }

    /// The requests, by number.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// The number of requests in one run.
    pub fn requests(&self) -> u64 {
        self.trace.requests.len() as u64
    }

    /// An object's path and query.
    ///
    /// A logged host is never sent as `Host`, which a proxy might follow. Where the log has
    /// several, it becomes the path's first segment.
    pub(super) fn target(&self, object: usize) -> Uri {
        let TargetSpan { start, host_bytes, bytes } = self.targets[object];
        let skipped = if self.has_many_hosts { 0 } else { host_bytes.into() };
        let target = self.text.slice(start + skipped..start + usize::from(bytes));
        Uri::from_maybe_shared(target).expect("a target has only the bytes that a URL may have")
    }

    pub(super) fn body(&self, object: usize) -> ObjectBody {
        ObjectBody::new(self.trace.hashes[object], self.trace.sizes[object])
    }
}

fn append(text: &mut String, object: &Object<'_>) -> TargetSpan {
    let start = text.len();
    let (host, target) = match *object {
        Object::Url { host, target } => (host, target),
        Object::Id(id) => {
            let _ = write!(text, "/@/{id}");
            return TargetSpan { start, host_bytes: 2, bytes: (text.len() - start) as u16 };
        }
    };
    text.push_str("/@");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte);
    escape(text, &host[..host.len().min(HOST_BYTES_MAX)], is_plain);
    let host_bytes = (text.len() - start) as u16;
    if !target.starts_with(b"/") {
        text.push('/');
    }
    escape(text, target, |byte| is_plain(byte) || b"_~!$&'()*+,;=@/?%[]".contains(&byte));
    if text.len() - start > TARGET_BYTES_MAX {
        let hash = XxHash3_64::oneshot(&text.as_bytes()[start..]);
        text.truncate(start + TARGET_BYTES_MAX);
        // The digits also complete an escape that was cut.
        let _ = write!(text, "20{hash:016x}");
    }
    TargetSpan { start, host_bytes, bytes: (text.len() - start) as u16 }
}

fn escape(text: &mut String, bytes: &[u8], is_plain: impl Fn(u8) -> bool) {
    for &byte in bytes {
        if is_plain(byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(host: &[u8], target: &[u8]) -> String {
        let mut text = String::new();
        append(&mut text, &Object::Url { host, target });
        text
    }

    #[test]
    fn any_logged_bytes_make_a_path_and_nothing_else() {
        assert_eq!(sent(b"a.example", b"/a b?c=%41#\r\n"), "/@a.example/a%20b?c=%41%23%0D%0A");
        assert_eq!(sent(b"../x", b"http://b.example/"), "/@..%2Fx/http://b.example/");
        for byte in 0..=255 {
            let text = sent(&[byte], &[b'/', byte, b'?', byte]);
            assert_eq!(text.parse::<Uri>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn long_urls_are_cut_and_stay_distinct() {
        let [one, other] =
            [b'1', b'2'].map(|end| sent(b"", &[vec![0; 70_000], vec![end]].concat()));
        assert!(one.len() < 8000 && one != other);
    }
}

//! Generates each object's body, and verifies it.
//!
//! A body is a sequence of blocks. Each is a slice of one pool of random bytes, at an offset
//! derived from the object and the block's number. So a body is free to generate and cheap to
//! verify, no server can compress it, and another object's bytes or a reordered block are detected.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use twox_hash::XxHash3_64;

const BLOCK_BYTES: u64 = 64 << 10;
const POOL_OFFSETS: u64 = 1 << 20;

static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut pool = vec![0; (POOL_OFFSETS + BLOCK_BYTES) as usize];
    fastrand::Rng::with_seed(0).fill(&mut pool);
    pool
});

/// What is left of an object's body.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ObjectBody {
    seed: u64,
    at: u64,
    length: u64,
}

impl ObjectBody {
    pub(super) fn new(seed: u64, length: u64) -> Self {
        Self { seed, at: 0, length }
    }

    pub(super) fn remaining(&self) -> u64 {
        self.length - self.at
    }

    /// Moves past `bytes`, and says whether they were what comes next.
    pub(super) fn consume_if_equal(&mut self, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            let expected = self.take(bytes.len() as u64);
            match bytes.strip_prefix(expected) {
                Some(rest) if !expected.is_empty() => bytes = rest,
                _ => return false,
            }
        }
        true
    }

    /// The next bytes: at most `limit`, and from one block.
    fn take(&mut self, limit: u64) -> &'static [u8] {
        let block = self.at / BLOCK_BYTES;
        let within = self.at % BLOCK_BYTES;
        let offset = XxHash3_64::oneshot_with_seed(self.seed, &block.to_le_bytes()) % POOL_OFFSETS;
        let length = limit.min(BLOCK_BYTES - within).min(self.remaining());
        self.at += length;
        &POOL[(offset + within) as usize..][..length as usize]
    }
}

impl hyper::body::Body for ObjectBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = self.take(BLOCK_BYTES);
        if bytes.is_empty() {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(bytes)))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(mut body: ObjectBody) -> Vec<u8> {
        let mut bytes = Vec::new();
        while body.remaining() > 0 {
            bytes.extend(body.take(u64::MAX));
        }
        bytes
    }

    fn passes(mut body: ObjectBody, bytes: &[u8]) -> bool {
        bytes.chunks(7001).all(|chunk| body.consume_if_equal(chunk)) && body.remaining() == 0
    }

    #[test]
    fn only_the_very_body_passes() {
        let body = ObjectBody::new(7, 200_000);
        let right = bytes_of(body);
        let mut flipped = right.clone();
        flipped[150_000] ^= 1;
        let mut swapped = right.clone();
        swapped[..2 * BLOCK_BYTES as usize].rotate_left(BLOCK_BYTES as usize);

        assert!(passes(body, &right));
        assert!(!passes(body, &flipped) && !passes(body, &swapped));
        assert!(!passes(body, &right[..199_999]), "too short");
        assert!(!passes(body, &bytes_of(ObjectBody::new(7, 200_001))), "too long");
        assert!(!passes(body, &bytes_of(ObjectBody::new(8, 200_000))), "another object's");
    }
}

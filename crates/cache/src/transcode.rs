//! Compresses and decompresses streams, on threads that serve no client.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use async_compression::tokio::bufread::{
    BrotliDecoder, BrotliEncoder, GzipDecoder, GzipEncoder, ZstdDecoder, ZstdEncoder,
};
use async_compression::{Level, brotli, zstd};
use bytes::Bytes;
use forestall_policy::coding::Coding;
use futures_util::Stream;
use tokio::io::{AsyncBufRead, AsyncRead, BufReader};
use tokio::runtime::Handle;
use tokio_util::io::{ReaderStream, StreamReader};

/// A job holds a few megabytes. Past this many at once, responses go out as they are.
const JOBS_MAX: usize = 64;
const BUFFER_BYTES: usize = 32 << 10;
/// A window of 512 KiB loses little on web pages, and bounds a job's memory.
const WINDOW_BITS: u8 = 19;

type Output = ReaderStream<Pin<Box<dyn AsyncRead + Send>>>;

/// Runs transcoding jobs on a runtime of their own.
#[derive(Debug)]
pub struct Transcoder {
    pub(crate) runtime: Handle,
    /// Each running job holds a clone.
    jobs: Arc<()>,
}

/// How hard to compress.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// The result is sent many times.
    Stored,
    /// It is sent once.
    Streamed,
}

impl Transcoder {
    /// Jobs will run on `runtime`.
    pub fn new(runtime: Handle) -> Transcoder {
        Transcoder { runtime, jobs: Arc::default() }
    }

    /// Whether so many jobs are running that optional work should be skipped.
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.jobs) > JOBS_MAX
    }

    /// Runs other work that would hold up a worker.
    pub(crate) fn run(&self, work: impl FnOnce() + Send + 'static) {
        let job = Arc::clone(&self.jobs);
        self.runtime.spawn(async move {
            work();
            drop(job);
        });
    }

    /// Transcodes `source`, and runs `consume` on the output. Whenever the source pauses the output
    /// is flushed, so each piece of a slow response can be read when it is sent.
    pub fn spawn<F: Future<Output = ()> + Send>(
        &self,
        source: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        from: Coding,
        to: Coding,
        effort: Effort,
        consume: impl FnOnce(Output) -> F + Send + 'static,
    ) {
        let job = Arc::clone(&self.jobs);
        self.runtime.spawn(async move {
            let plain = decoder(StreamReader::new(source), from);
            consume(ReaderStream::with_capacity(encoder(plain, to, effort), BUFFER_BYTES)).await;
            drop(job);
        });
    }
}

fn decoder(
    input: impl AsyncBufRead + Send + 'static,
    coding: Coding,
) -> Pin<Box<dyn AsyncBufRead + Send>> {
    match coding {
        Coding::Identity => Box::pin(input),
        Coding::Gzip => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            Box::pin(BufReader::with_capacity(BUFFER_BYTES, decoder))
        }
        Coding::Zstd => {
            let mut decoder = ZstdDecoder::new_for_http(input);
            decoder.multiple_members(true);
            Box::pin(BufReader::with_capacity(BUFFER_BYTES, decoder))
        }
        Coding::Brotli => {
            Box::pin(BufReader::with_capacity(BUFFER_BYTES, BrotliDecoder::new(input)))
        }
    }
}

fn encoder(
    plain: Pin<Box<dyn AsyncBufRead + Send>>,
    coding: Coding,
    effort: Effort,
) -> Pin<Box<dyn AsyncRead + Send>> {
    let level = |stored, streamed| match effort {
        Effort::Stored => Level::Precise(stored),
        Effort::Streamed => Level::Precise(streamed),
    };
    match coding {
        Coding::Identity => Box::pin(plain),
        Coding::Gzip => Box::pin(GzipEncoder::with_quality(plain, level(6, 3))),
        Coding::Zstd => {
            let window = [zstd::CParameter::window_log(WINDOW_BITS.into())];
            Box::pin(ZstdEncoder::with_quality_and_params(plain, level(6, 3), &window))
        }
        Coding::Brotli => {
            let parameters = brotli::EncoderParams::default().window_size(WINDOW_BITS.into());
            Box::pin(BrotliEncoder::with_params(plain, parameters.quality(level(5, 3))))
        }
    }
}

//! A client's socket, plain or under TLS, which writes by whichever system call costs least.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use forestall_tcp::Tcp;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::Activity;
use super::framing::HeadWatch;
use super::splice::{Lines, Splice};
use crate::worker::Counted;

/// A stream that notes what passes.
pub(super) struct Socket {
    stream: Stream,
    activity: Arc<Activity>,
    heads: HeadWatch,
    splice: Option<Splice<Lines>>,
    /// Here, since a WebSocket outlives the task that accepted it.
    _counted: Counted,
}

pub(super) enum Stream {
    Plain(Tcp),
    Tls(Box<TlsStream<Tcp>>),
}

impl Socket {
    pub(super) fn new(stream: Stream, activity: Arc<Activity>, counted: Counted) -> Socket {
        Socket { stream, activity, heads: HeadWatch::default(), splice: None, _counted: counted }
    }

    fn write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let Socket { stream, activity, splice, .. } = self;
        if let Some(head) = activity.to_splice.0.take() {
            *splice = Some(Splice::new(Lines(head), data)?);
        }
        Splice::write(splice, data, |data| {
            let written = stream.write(activity, cx, data);
            activity.did_write(if let Poll::Ready(Ok(bytes)) = written {
                Some(bytes)
            } else {
                None
            });
            written
        })
    }

    fn tcp(&mut self) -> &mut Tcp {
        match &mut self.stream {
            Stream::Plain(stream) => stream,
            Stream::Tls(stream) => stream.get_mut().0,
        }
    }

    /// Discards what the client still sends, until it closes or the worker's patience ends.
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waste = [0; 8 << 10];
        loop {
            let mut buffer = ReadBuf::new(&mut waste);
            let read = ready!(Pin::new(self.tcp()).poll_read(cx, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                return Poll::Ready(());
            }
        }
    }
}

impl Stream {
    fn write(
        &mut self,
        activity: &Activity,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = match self {
            Stream::Plain(stream) => stream,
            Stream::Tls(stream) => return Pin::new(stream).poll_write_vectored(cx, data),
        };
        #[cfg(target_os = "linux")]
        if activity.has_sealed.load(Relaxed)
            && let Some(sent) = send_sealed(stream, activity, cx, data)
        {
            return sent;
        }
        Pin::new(stream).poll_write_vectored(cx, data)
    }
}

/// Sends the first slice that lies in a sealed file from there, once those before it are out.
/// `None` if no slice does.
#[cfg(target_os = "linux")]
fn send_sealed(
    stream: &mut Tcp,
    activity: &Activity,
    cx: &mut Context<'_>,
    data: &[IoSlice<'_>],
) -> Option<Poll<io::Result<usize>>> {
    let sealed = activity.sealed.lock().clone()?;
    let mut slices = data.iter().enumerate();
    let (at, place) = slices.find_map(|(at, slice)| Some((at, sealed.find(slice)?)))?;
    Some(match at {
        0 => stream.poll_send_file(cx, place, data[0].len()),
        // With `MSG_MORE` the head would share a packet, but under BBR that burst sets off the
        // kernel's pacing timer, which costs a fifth of a 100 KB hit.
        _ => stream.poll_write_now(cx, &data[..at]),
    })
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Only a reset tells an HTTP/1.0 client that a body of unknown length was cut short.
        if self.activity.ends_by_closing.load(Relaxed) {
            self.tcp().reset_on_close();
        }
        self.activity.close();
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Socket { stream, activity, heads, .. }, before) =
            (self.get_mut(), buffer.filled().len());
        ready!(match stream {
            Stream::Plain(stream) => Pin::new(stream).poll_read(cx, buffer),
            Stream::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        })?;
        let bytes = &buffer.filled()[before..];
        activity.did_read(bytes.len());
        if activity.is_between_requests()
            && !activity.is_http2.load(Relaxed)
            && !activity.is_tunnel.load(Relaxed)
            && heads.finds_both(bytes)
        {
            activity.is_ambiguous.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Everything has been written, so an idle connection need not keep a body alive.
        if self.activity.has_sealed.load(Relaxed) {
            self.activity.set_sealed(None);
        }
        self.activity.did_flush();
        let flushed = match &mut self.stream {
            Stream::Plain(stream) => Pin::new(stream).poll_flush(cx),
            Stream::Tls(stream) => Pin::new(stream).poll_flush(cx),
        };
        self.activity.did_write(flushed.is_ready().then_some(0));
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.activity.is_lingering.load(Relaxed) {
            let shut = match &mut self.stream {
                Stream::Plain(stream) => Pin::new(stream).poll_shutdown(cx),
                Stream::Tls(stream) => Pin::new(stream).poll_shutdown(cx),
            };
            // Until then, the response's last bytes may still be waiting for room.
            self.activity.did_write(shut.is_ready().then_some(0));
            ready!(shut)?;
            self.activity.ends_by_closing.store(false, Relaxed);
            if !self.activity.must_linger.load(Relaxed) {
                return Poll::Ready(Ok(()));
            }
            self.activity.is_lingering.store(true, Relaxed);
        }
        self.poll_linger(cx).map(Ok)
    }
}

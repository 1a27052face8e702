//! A client's socket, plain or under TLS, which writes by whichever system call costs least.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::Activity;
use super::framing::HeadWatch;
use crate::worker::Counted;

/// Up to this size, joining the slices for one `send` costs less than `writev` does.
const JOINED_BYTES_MAX: usize = 4 << 10;

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A stream that notes what passes.
pub(super) struct Socket {
    stream: Stream,
    activity: Arc<Activity>,
    heads: HeadWatch,
    /// Here, since a WebSocket outlives the task that accepted it.
    _counted: Counted,
}

pub(super) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Socket {
    pub(super) fn new(stream: Stream, activity: Arc<Activity>, counted: Counted) -> Socket {
        Socket { stream, activity, heads: HeadWatch::default(), _counted: counted }
    }

    fn write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = match &mut self.stream {
            Stream::Plain(stream) => stream,
            Stream::Tls(stream) => return Pin::new(stream).poll_write_vectored(cx, data),
        };
        #[cfg(target_os = "linux")]
        if self.activity.has_sealed.load(Relaxed)
            && let Some(sent) = send_sealed(stream, &self.activity, cx, data)
        {
            return sent;
        }
        send(stream, cx, data)
    }

    fn tcp(&mut self) -> &mut TcpStream {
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

fn send(
    stream: &mut TcpStream,
    cx: &mut Context<'_>,
    data: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let stream = Pin::new(stream);
    if data.iter().map(|slice| slice.len()).sum::<usize>() > JOINED_BYTES_MAX {
        return stream.poll_write_vectored(cx, data);
    }
    JOINED.with_borrow_mut(|joined| {
        joined.clear();
        data.iter().for_each(|slice| joined.extend_from_slice(slice));
        stream.poll_write(cx, joined)
    })
}

/// Sends the first slice that lies in a sealed file from there, once those before it are out.
/// `None` if no slice does.
#[cfg(target_os = "linux")]
fn send_sealed(
    stream: &mut TcpStream,
    activity: &Activity,
    cx: &mut Context<'_>,
    data: &[IoSlice<'_>],
) -> Option<Poll<io::Result<usize>>> {
    let sealed = activity.sealed.lock().clone()?;
    let mut slices = data.iter().enumerate();
    let (at, (file, offset)) = slices.find_map(|(at, slice)| Some((at, sealed.find(slice)?)))?;
    if at > 0 {
        // With `MSG_MORE` the head would share a packet, but under BBR that burst sets off the
        // kernel's pacing timer, which costs a fifth of a 100 KB hit.
        return Some(send(stream, cx, &data[..at]));
    }
    let send = || rustix::fs::sendfile(&*stream, file, Some(&mut { offset }), data[0].len());
    loop {
        match stream.poll_write_ready(cx) {
            Poll::Ready(Ok(())) => {}
            waiting => return Some(waiting.map_ok(|()| 0)),
        }
        match stream.try_io(tokio::io::Interest::WRITABLE, || Ok(send()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            sent => return Some(Poll::Ready(sent)),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Only a reset tells an HTTP/1.0 client that a body of unknown length was cut short.
        if self.activity.ends_by_closing.load(Relaxed) {
            let _ = socket2::SockRef::from(&*self.tcp()).set_linger(Some(Duration::ZERO));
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
        let written = self.write(cx, data);
        self.activity.did_write(if let Poll::Ready(Ok(bytes)) = written {
            Some(bytes)
        } else {
            None
        });
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Everything has been written, so an idle connection need not keep a body alive.
        if self.activity.has_sealed.load(Relaxed) {
            self.activity.set_sealed(None);
        }
        let Stream::Tls(stream) = &mut self.stream else { return Poll::Ready(Ok(())) };
        let flushed = Pin::new(stream).poll_flush(cx);
        self.activity.did_write(flushed.is_ready().then_some(0));
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.activity.is_lingering.load(Relaxed) {
            self.activity.ends_by_closing.store(false, Relaxed);
            ready!(match &mut self.stream {
                Stream::Plain(stream) => Pin::new(stream).poll_shutdown(cx),
                Stream::Tls(stream) => Pin::new(stream).poll_shutdown(cx),
            })?;
            if !self.activity.must_linger.load(Relaxed) {
                return Poll::Ready(Ok(()));
            }
            self.activity.is_lingering.store(true, Relaxed);
        }
        self.poll_linger(cx).map(Ok)
    }
}

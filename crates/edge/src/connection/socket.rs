//! A client's socket, which writes by whichever system call costs least.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Client;

/// Up to this size, joining the slices for one `send` costs less than `writev` does.
const JOINED_BYTES_MAX: usize = 4 << 10;

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A stream that notes its writes. Reads do not count, or a trickled head would never time out.
pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) client: Arc<Client>,
}

impl Socket {
    fn write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        #[cfg(target_os = "linux")]
        if self.client.has_sealed.load(Relaxed)
            && let Some(sent) = self.send_sealed(cx, data)
        {
            return sent;
        }
        self.send(cx, data)
    }

    fn send(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = Pin::new(&mut self.stream);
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
        &mut self,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Option<Poll<io::Result<usize>>> {
        let sealed = self.client.sealed.lock().clone()?;
        let mut slices = data.iter().enumerate();
        let (at, (file, offset)) =
            slices.find_map(|(at, slice)| Some((at, sealed.find(slice)?)))?;
        if at > 0 {
            // With `MSG_MORE` the head would share a packet, but under BBR that burst sets off the
            // kernel's pacing timer, which costs a fifth of a 100 KB hit.
            return Some(self.send(cx, &data[..at]));
        }
        let send =
            || rustix::fs::sendfile(&self.stream, file, Some(&mut { offset }), data[0].len());
        loop {
            match self.stream.poll_write_ready(cx) {
                Poll::Ready(Ok(())) => {}
                waiting => return Some(waiting.map_ok(|()| 0)),
            }
            match self.stream.try_io(tokio::io::Interest::WRITABLE, || Ok(send()?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Some(Poll::Ready(sent)),
            }
        }
    }
}

impl Drop for Socket {
    /// Only a reset tells an HTTP/1.0 client that a body of unknown length was cut short.
    fn drop(&mut self) {
        if self.client.ends_by_closing.load(Relaxed) {
            let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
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
        if written.is_ready() {
            self.client.moved.store(true, Relaxed);
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Everything has been written, so an idle connection need not keep a body alive.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.client.has_sealed.load(Relaxed) {
            self.client.set_sealed(None);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.ends_by_closing.store(false, Relaxed);
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

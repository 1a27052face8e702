//! A response's body on its way from the origin.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, future};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use tokio::time::{Instant, Sleep, sleep};

use super::pool::Lease;

/// Gives its connection back with its last byte, and fails if the origin pauses for too long.
#[derive(Debug)]
pub(crate) struct Download {
    incoming: Incoming,
    lease: Option<Lease>,
    pause_max: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    is_paused: bool,
    /// What has been read ahead.
    held: Bytes,
    upgrade: Option<OnUpgrade>,
}

impl Download {
    pub(super) fn new(
        incoming: Incoming,
        lease: Lease,
        pause_max: Duration,
        upgrade: Option<OnUpgrade>,
    ) -> Download {
        let (lease, held) = (Some(lease), Bytes::new());
        let mut download =
            Download { incoming, lease, pause_max, timer: None, is_paused: false, held, upgrade };
        if download.incoming.is_end_stream() && download.upgrade.is_none() {
            download.give_back();
        }
        download
    }

    /// How many bytes are left, if the origin said.
    pub(crate) fn remaining(&self) -> Option<u64> {
        Some(self.incoming.size_hint().exact()? + self.held.len() as u64)
    }

    /// The way to the connection, if the origin has switched protocols.
    pub(crate) fn take_upgrade(&mut self) -> Option<OnUpgrade> {
        self.upgrade.take()
    }

    /// Reads all of it ahead.
    pub(super) async fn hold(&mut self) -> io::Result<()> {
        let mut pieces = Vec::new();
        while let Some(frame) = self.try_next().await? {
            pieces.extend(frame.into_data());
        }
        self.held = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        Ok(())
    }

    /// Its bytes, without any trailers.
    pub(crate) fn into_bytes(self) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
        self.try_filter_map(|frame| future::ok(frame.into_data().ok()))
    }

    fn give_back(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.give_back();
        }
    }

    fn poll_pause(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.pause_max)));
        if !std::mem::replace(&mut self.is_paused, true) {
            timer.as_mut().reset(Instant::now() + self.pause_max);
        }
        let error =
            || io::Error::new(io::ErrorKind::TimedOut, "the origin's body stopped arriving");
        timer.as_mut().poll(cx).map(|()| error())
    }
}

impl Stream for Download {
    type Item = io::Result<Frame<Bytes>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.incoming.is_end_stream() {
            let held = Some(std::mem::take(&mut this.held)).filter(|held| !held.is_empty());
            return Poll::Ready(held.map(|held| Ok(Frame::data(held))));
        }
        let Poll::Ready(next) = Pin::new(&mut this.incoming).poll_frame(cx) else {
            return this.poll_pause(cx).map(|error| Some(Err(error)));
        };
        this.is_paused = false;
        match &next {
            Some(Err(_)) => this.lease = None,
            Some(Ok(_)) if !this.incoming.is_end_stream() => {}
            _ => this.give_back(),
        }
        Poll::Ready(next.map(|frame| frame.map_err(io::Error::other)))
    }
}

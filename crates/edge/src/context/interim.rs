//! Carries 1xx responses from the pipeline to the client's connection, ahead of the final one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use forestall_http1::Headers;
use http::StatusCode;

/// `upstream` limits how many one request can get.
#[derive(Default)]
pub(crate) struct InterimQueue {
    responses: RefCell<VecDeque<(StatusCode, Headers)>>,
    /// The task that sends them.
    waker: Cell<Option<Waker>>,
}

impl InterimQueue {
    pub(crate) fn push(&self, status: StatusCode, headers: Headers) {
        self.responses.borrow_mut().push_back((status, headers));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<(StatusCode, Headers)> {
        self.responses.borrow_mut().pop_front()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.responses.borrow().is_empty()
    }

    /// Drops any that came after the last request's final response.
    #[inline]
    pub(crate) fn clear(&self) {
        while self.pop().is_some() {}
    }

    /// Ready once [`Self::pop`] has something.
    #[inline]
    pub(crate) fn poll_ready(&self, cx: &Context<'_>) -> Poll<()> {
        if !self.is_empty() {
            return Poll::Ready(());
        }
        let known = self.waker.take().filter(|waker| waker.will_wake(cx.waker()));
        self.waker.set(Some(known.unwrap_or_else(|| cx.waker().clone())));
        Poll::Pending
    }
}

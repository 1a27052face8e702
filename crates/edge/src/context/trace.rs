//! What the steps of a dry run record for `explain`.

use std::cell::RefCell;
use std::fmt::Display;

use forestall_http1::Headers;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::message::{Body, Response};

/// What the edge would do with a request, and why.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Explanation {
    /// What each step found, in order.
    pub steps: Vec<Step>,
    /// What the client would get, and the one thing that decided it.
    pub verdict: String,
}

/// One step's finding.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Step {
    /// Such as `route` or `key`.
    pub name: String,
    /// In plain words.
    pub text: String,
}

/// An explanation that is being written.
#[derive(Debug, Default)]
pub(crate) struct Trace(RefCell<Explanation>);

impl Trace {
    pub(crate) fn step(&self, name: &str, text: impl Display) {
        self.0.borrow_mut().steps.push(Step { name: name.to_owned(), text: text.to_string() });
    }

    /// Says what the client would get. A later step may replace it.
    pub(crate) fn set_verdict(&self, verdict: impl Display) {
        self.0.borrow_mut().verdict = verdict.to_string();
    }

    /// Removes the verdict so far, and returns it. It is empty if there was none.
    pub(crate) fn take_verdict(&self) -> String {
        std::mem::take(&mut self.0.borrow_mut().verdict)
    }

    /// Sets the verdict, and returns an empty response in place of the one that it describes.
    pub(crate) fn conclude(&self, status: StatusCode, verdict: impl Display) -> Response {
        self.set_verdict(verdict);
        Response::new(status, Headers::new(), Body::EMPTY)
    }

    pub(crate) fn take_explanation(&self) -> Explanation {
        self.0.take()
    }
}

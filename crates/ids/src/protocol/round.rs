//! The writer's rule: one message goes to every publisher, and succeeds once all have it.
//!
//! Publishers are independent, so the readers of one that was left out would refuse the row.

use futures_util::future::join_all;

use super::rules::Rule;

/// One message on its way to a set's publishers, which are known by their indexes.
#[derive(Clone, Debug, Default)]
pub struct Round {
    awaited: Vec<usize>,
}

impl Round {
    /// A message that has yet to reach any of `publishers` publishers.
    pub fn new(publishers: usize) -> Round {
        let count = if Rule::AnnounceToAll.holds() { publishers } else { 1 };
        Round { awaited: (0..count).collect() }
    }

    /// The publishers that have not acknowledged it.
    pub fn awaited(&self) -> Vec<usize> {
        self.awaited.clone()
    }

    /// Records one publisher's receipt.
    pub fn receive(&mut self, publisher: usize) {
        self.awaited.retain(|&other| other != publisher);
    }

    /// Whether every receipt has come.
    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Sends to all at once, so that one's failure or silence keeps nothing from the others. If any
    /// publisher is still awaited, it returns the first failure.
    pub async fn run<E, F>(mut self, send: impl Fn(usize) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        let awaited = self.awaited();
        let mut failure = None;
        let sends: Vec<_> = awaited.iter().map(|&publisher| send(publisher)).collect();
        for (publisher, outcome) in awaited.into_iter().zip(join_all(sends).await) {
            match outcome {
                Ok(()) => self.receive(publisher),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match failure {
            Some(error) if !self.is_complete() => Err(error),
            _ => Ok(()),
        }
    }
}

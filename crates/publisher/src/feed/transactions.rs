//! The transactions that were open when a rebuild began. Its scan must not start before they end: a
//! commit can be in the log, and so before the rebuild's start, while no scan can see it yet.

use forestall_ids::protocol::rules::Rule;

/// Those that a scan is still waiting for, by whatever names them in their database.
#[derive(Debug)]
pub struct OpenTransactions<T>(Vec<T>);

impl<T: PartialEq> OpenTransactions<T> {
    /// Waits for those that are `open` now, and for none that begin later.
    pub fn new(open: Vec<T>) -> OpenTransactions<T> {
        OpenTransactions(if Rule::AwaitTransactions.holds() { open } else { Vec::new() })
    }

    /// Stops waiting for those that are no longer `open`.
    pub fn update(&mut self, open: &[T]) {
        self.0.retain(|transaction| open.contains(transaction));
    }

    /// One that has yet to end. If there is none, the scan may note.
    pub fn awaited(&self) -> Option<&T> {
        self.0.first()
    }
}

//! The transactions that were open when a rebuild began. Its scan must not start before they end:
//! a commit can be in the log, and so before the rebuild's note, while no scan can see it yet.

use forestall_ids::protocol::rules::Rule;

/// Those that a scan is still waiting for, by whatever names them in their database.
#[derive(Debug)]
pub struct Transactions<T>(Vec<T>);

impl<T: PartialEq> Transactions<T> {
    /// Waits for those that are `open` now, and for none that begin later.
    pub fn new(open: Vec<T>) -> Transactions<T> {
        Transactions(if Rule::AwaitTransactions.holds() { open } else { Vec::new() })
    }

    /// Takes a later look at those that are `open`.
    pub fn look(&mut self, open: &[T]) {
        self.0.retain(|transaction| open.contains(transaction));
    }

    /// One that has yet to end. If there is none, the scan may start.
    pub fn awaited(&self) -> Option<&T> {
        self.0.first()
    }
}

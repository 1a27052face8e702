//! What the operator chooses for the disk tier.

use std::fmt;

use forestall_policy::Time;

use super::Folder;

/// Where the disk tier is, and what it may use.
#[derive(Debug)]
pub struct DiskSettings {
    /// Its folder.
    pub folder: Folder,
    /// The cap on everything in the folder.
    pub bytes_max: u64,
    /// The bytes that it may write in a day.
    pub write_budget: Option<u64>,
    /// The clock by which the write budget refills.
    pub now: Now,
}

/// A function that returns the current time.
pub struct Now(pub Box<dyn Fn() -> Time + Send + Sync>);

impl fmt::Debug for Now {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Now")
    }
}

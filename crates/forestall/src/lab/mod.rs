//! The commands that work from logs, and the flags that they share.

pub(crate) mod analyze;
mod input;
mod output;
mod progress;
pub(crate) mod replay;
pub(crate) mod simulate;

use bytesize::ByteSize;
use input::{LogFlags, warn_about};
use output::OutputFlags;
use progress::Progress;

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 512MiB or 10GB")
}

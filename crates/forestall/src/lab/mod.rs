//! The commands that work from logs, and the flags that they share.

pub(crate) mod analyze;
mod input;
mod output;
mod progress;
pub(crate) mod replay;
pub(crate) mod simulate;
mod values;

use input::{LogFlags, warn_about};
use output::OutputFlags;
use progress::Progress;

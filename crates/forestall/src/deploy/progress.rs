//! Shows what a deploy is doing: warnings always, and a bar on a terminal.

use std::sync::Arc;

use forestall_site::publish::{Event, Report};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::messages::warn;

const HASHING: &str = "hashing   {wide_bar} {human_pos}/{human_len} files";
const UPLOADING: &str = "uploading {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
const COPYING: &str = "copying   {wide_bar} {human_pos}/{human_len} objects";

/// Dropping it clears the bar.
pub(super) struct Progress {
    bar: ProgressBar,
    pub(super) report: Report,
}

impl Progress {
    pub(super) fn new() -> Progress {
        let bar = ProgressBar::hidden();
        let shown = bar.clone();
        let report = move |event| {
            let (template, length) = match event {
                Event::Hashing(files) => (HASHING, files),
                Event::Uploading(bytes) => (UPLOADING, bytes),
                Event::Copying(objects) => (COPYING, objects),
                Event::Advanced(count) => return shown.inc(count),
                Event::Warning(text) => return shown.suspend(|| warn(text)),
            };
            shown.set_style(ProgressStyle::with_template(template).expect("our own template"));
            shown.set_length(length);
            shown.reset();
            if matches!(template, HASHING | COPYING) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
            }
        };
        Progress { bar, report: Arc::new(report) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

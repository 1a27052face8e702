//! What the target in `fuzz/` checks of the frames between a job's steps. It panics if a check
//! fails.

use super::frames::{Frame, FrameKind, FrameWriter};
use super::parameters::RestSum;
use super::paths::PathSum;
use super::routes::RouteSum;
use super::table::Sum;
use super::url::UrlSum;

/// Reads `bytes` as a frame, and as the payload of a valid one. No record is longer than that.
pub fn frame(bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    let _ = Frame::read(&mut &*bytes);
    let mut output = FrameWriter(Vec::new());
    output.write(FrameKind::Urls, 0, bytes).expect("a vector has room");
    let frame = &Frame::read(&mut &output.0[..]).ok().flatten().expect("we wrote it");
    let kinds = [
        key_bytes::<u64>,
        key_bytes::<UrlSum>,
        key_bytes::<PathSum>,
        key_bytes::<RouteSum>,
        key_bytes::<RestSum>,
    ];
    assert!(kinds.iter().all(|key_bytes| key_bytes(frame) < bytes.len()));
}

fn key_bytes<S: Sum>(frame: &Frame) -> usize {
    let mut bytes = 0;
    let _ = frame.records(FrameKind::Urls, |key, _: &S| {
        bytes += key.len();
        Ok(())
    });
    bytes
}

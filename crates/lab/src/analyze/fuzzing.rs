//! What the target in `fuzz/` checks of the frames between a job's steps. It panics at a fault.

use super::frames::{Frame, Kind, Output};
use super::parameters::RestSum;
use super::paths::PathSum;
use super::routes::RouteSum;
use super::table::Sum;
use super::url::UrlSum;

/// Reads `bytes` as a frame, and as the payload of a sound one. No record is longer than that.
pub fn frame(bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    let _ = Frame::read(&mut &*bytes);
    let mut output = Output(Vec::new());
    output.write(Kind::Urls, 0, bytes).expect("a vector has room");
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
    let _ = frame.records(Kind::Urls, |key, _: &S| {
        bytes += key.len();
        Ok(())
    });
    bytes
}

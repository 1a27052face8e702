//! Parsers for flag values that these commands share.

use bytesize::ByteSize;
use forestall_lab::simulate::Size;

use crate::exit::UsageError;

pub(super) fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 512MiB or 10GB")
}

/// The items without duplicates, in order.
pub(super) fn distinct<T: Copy + PartialEq>(items: &[T]) -> Vec<T> {
    let firsts = items.iter().enumerate().filter(|&(at, item)| !items[..at].contains(item));
    firsts.map(|(_, &item)| item).collect()
}

pub(super) fn check_has_tier(disk: Size, memory: Option<Size>) -> Result<(), UsageError> {
    if disk == Size::Bytes(0) && memory.is_none_or(|memory| memory == Size::Bytes(0)) {
        return Err(UsageError("--disk 0 leaves only memory; give --memory a size".to_owned()));
    }
    Ok(())
}

pub(super) fn parse_tier(text: &str) -> Result<Size, &'static str> {
    let size = match percentage(text) {
        Some(0.0) => Some(Size::Bytes(0)),
        Some(share) => Some(Size::Share(share)),
        None => parse_size(text).ok().map(Size::Bytes),
    };
    size.ok_or("give a size such as 512MiB or 10GB, or a share such as 5%")
}

pub(super) fn percentage(text: &str) -> Option<f64> {
    let percent: f64 = text.trim().strip_suffix('%')?.trim().parse().ok()?;
    if percent.is_finite() && percent >= 0.0 { Some(percent / 100.0) } else { None }
}

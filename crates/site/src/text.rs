//! Reads small text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The text of a file in UTF-8 or UTF-16, with plain line ends and no byte-order mark.
pub fn read_text(path: &Path, mebibytes_max: u64) -> Result<String, String> {
    let (mut bytes, bytes_max) = (Vec::new(), mebibytes_max << 20);
    let read = File::open(path).and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes));
    read.map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => "this is a folder; name a file".to_owned(),
        _ => format!("{error}; check the path and its permissions"),
    })?;
    if bytes.len() as u64 > bytes_max {
        return Err(format!(
            "the file is larger than {mebibytes_max} MiB; check that it is the right one"
        ));
    }
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the file in that encoding")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let units: Vec<_> = pairs.iter().copied().map(unit).collect();
    let text =
        String::from_utf16(&units).ok().filter(|text| rest.is_empty() && !text.contains('\0'));
    text.ok_or_else(|| "the file is neither UTF-8 nor UTF-16; save it in UTF-8".to_owned())
}

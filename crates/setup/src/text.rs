//! Reads small text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

const FILE_BYTES_MAX: u64 = 64 << 20;

/// The text of a file in UTF-8 or UTF-16, with plain line ends and no byte-order mark.
pub fn decode_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    read.map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => "this is a folder; name a file".to_owned(),
        _ => format!("{error}; check the path and its permissions"),
    })?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err("the file is larger than 64 MiB; check that it is the right one".to_owned());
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

/// The certificates in a PEM file, of which there is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let place = path.display();
    let text = decode_text(path).map_err(|why| format!("{place}: {why}"))?;
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()).collect();
    let found = found.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| format!("{place} holds no whole certificate; name a PEM file"))
}

/// The first private key in a PEM file.
pub fn read_private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let place = path.display();
    let text = decode_text(path).map_err(|why| format!("{place}: {why}"))?;
    if text.contains("ENCRYPTED") {
        return Err(format!("{place} has a passphrase; remove that with `openssl pkey`"));
    }
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    PrivateKeyDer::from_pem_slice(lines.join("\n").as_bytes())
        .map_err(|_| format!("{place} holds no whole private key; name the key's PEM file"))
}

//! Reads small text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use crate::TextDecoder;

const FILE_BYTES_MAX: u64 = 64 << 20;

/// Reads a file in UTF-8, or in UTF-16 with a byte-order mark. The text has `\n` line ends and no
/// mark.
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
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut decoder = TextDecoder::new(bytes, bytes, None);
    let mut decoded = Vec::new();
    decoder.read_to_end(&mut decoded).map_err(|error| error.to_string())?;

    let mut text = String::with_capacity(decoded.len());
    for (number, line) in (1..).zip(decoded.split_inclusive(|&byte| byte == b'\n')) {
        if line.contains(&0) {
            return Err(format!(
                "line {number} has a NUL character, as UTF-16 with no byte-order mark does; \
                 save the file in UTF-8"
            ));
        }
        let Some(line) = decoder.validate(line) else {
            let encoding = decoder.encoding_name();
            return Err(format!("line {number} is not {encoding}; save the file in UTF-8"));
        };
        text.push_str(line);
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The certificates in a PEM file, of which there is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let source = path.display();
    let text = decode_text(path).map_err(|why| format!("{source}: {why}"))?;
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()).collect();
    let found = found.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| format!("{source} holds no whole certificate; name a PEM file"))
}

/// The first private key in a PEM file.
pub fn read_private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let source = path.display();
    let text = decode_text(path).map_err(|why| format!("{source}: {why}"))?;
    if text.contains("ENCRYPTED") {
        return Err(format!("{source} has a passphrase; remove that with `openssl pkey`"));
    }
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    PrivateKeyDer::from_pem_slice(lines.join("\n").as_bytes())
        .map_err(|_| format!("{source} holds no whole private key; name the key's PEM file"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_byte_order_mark_and_any_line_ends_give_the_same_text() {
        let saved = "\u{feff}a = 'é'\r\nb = 2\r";
        for bytes in [saved.into(), utf16(saved, u16::to_le_bytes), utf16(saved, u16::to_be_bytes)]
        {
            assert_eq!(decode(&bytes).unwrap(), "a = 'é'\nb = 2\n");
        }
    }

    #[test]
    fn utf16_without_its_mark_is_refused_with_the_cause() {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            assert!(decode(&utf16("é = 1\n", unit)).unwrap_err().contains("byte-order mark"));
        }
    }

    #[test]
    fn malformed_text_is_refused_with_its_line() {
        let mut cut = utf16("\u{feff}a\nb", u16::to_le_bytes);
        cut.pop();
        assert!(decode(&cut).unwrap_err().contains("line 2 is not UTF-16LE"));
        assert!(decode(b"a\n\ncaf\xe9").unwrap_err().contains("line 3 is not UTF-8"));
    }
}

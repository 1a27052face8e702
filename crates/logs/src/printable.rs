//! Escapes logged text for a terminal. Any client can put control characters into a log.

use std::fmt::Write;

const EXCERPT_BYTES_MAX: usize = 200;

/// Escapes control characters, invisible characters and invalid UTF-8. Escaping twice changes
/// nothing more.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for piece in bytes.as_ref().utf8_chunks() {
        for character in piece.valid().chars() {
            match character {
                '\t' => text.push_str("\\t"),
                '\0'..' ' | '\x7f' => _ = write!(text, "\\x{:02X}", u32::from(character)),
                // C1 controls, then bidirectional marks, line separators and zero-width characters.
                '\u{80}'..='\u{9f}'
                | '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}' => text.extend(character.escape_unicode()),
                _ => text.push(character),
            }
        }
        for byte in piece.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

/// The start of some logged text, made printable.
pub fn excerpt(bytes: &[u8]) -> String {
    let bytes = bytes.trim_ascii_end();
    if bytes.len() <= EXCERPT_BYTES_MAX {
        return printable(bytes);
    }
    let starts_character = |&at: &usize| bytes[at] & 0xc0 != 0x80;
    let end = (EXCERPT_BYTES_MAX - 3..=EXCERPT_BYTES_MAX).rfind(starts_character);
    printable(&bytes[..end.unwrap_or(EXCERPT_BYTES_MAX)]) + "…"
}

//! How a column stores its ids: which types suit a key type, and how their values are spelled.

use forestall_filter::KeyType;

use super::connect::{Row, hex_literal};
use super::rows::little_endian;
use crate::source::{SourceError, not_bytewise, wrong_type};
use crate::spelling::uuid_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyStorage {
    Integer {
        bits: u32,
        is_unsigned: bool,
    },
    /// `CHAR` or `VARCHAR`.
    Characters,
    /// `BINARY` or `VARBINARY` that holds an id's text.
    Bytes,
    /// `BINARY(16)`.
    UuidBytes,
    /// MariaDB's `UUID`: text in a result, and 16 bytes in the binlog.
    Uuid,
}

impl KeyStorage {
    /// `column` is a row of `information_schema.COLUMNS`, as `Table` selects it.
    pub(super) fn of(
        column: &Row,
        key_type: KeyType,
        is_mariadb: bool,
    ) -> Result<KeyStorage, SourceError> {
        let name = column.text("name");
        let full_type = column.text("full_type");
        let integer =
            |bits| KeyStorage::Integer { bits, is_unsigned: full_type.contains("unsigned") };
        let holds_uuid_bytes = key_type == KeyType::Uuid && full_type.ends_with("binary(16)");
        let (storage, expected) = match column.text("type").as_str() {
            "tinyint" => (integer(8), KeyType::Int),
            "smallint" => (integer(16), KeyType::Int),
            "mediumint" => (integer(24), KeyType::Int),
            "int" => (integer(32), KeyType::Int),
            "bigint" => (integer(64), KeyType::Int),
            "uuid" => (KeyStorage::Uuid, KeyType::Uuid),
            "binary" | "varbinary" if holds_uuid_bytes => (KeyStorage::UuidBytes, key_type),
            "binary" => (KeyStorage::UuidBytes, KeyType::Uuid),
            "varbinary" => (KeyStorage::Bytes, key_type),
            "char" | "varchar" => (KeyStorage::Characters, key_type),
            _ => return Err(wrong_type(&name, &full_type, key_type, None)),
        };
        if storage == KeyStorage::UuidBytes && !full_type.ends_with("binary(16)") {
            return Err(not_bytewise(&name, &format!("is a padded {full_type}")));
        }
        if expected != key_type {
            return Err(wrong_type(&name, &full_type, key_type, Some(expected)));
        }
        if storage == KeyStorage::Characters {
            check_characters(column, key_type, is_mariadb)?;
        }
        Ok(storage)
    }

    /// A value from a result, as SQL that compares in the column's own order.
    pub(super) fn literal(self, value: &[u8]) -> Option<String> {
        Some(match self {
            KeyStorage::Integer { .. } => {
                str::from_utf8(value).ok()?.parse::<i128>().ok()?.to_string()
            }
            KeyStorage::Characters | KeyStorage::Uuid => format!("_utf8mb4 {}", hex_literal(value)),
            KeyStorage::Bytes | KeyStorage::UuidBytes => hex_literal(value),
        })
    }

    /// The ids that a value from a result may stand for.
    pub(super) fn scanned_ids(self, value: &[u8]) -> Vec<Vec<u8>> {
        match value.try_into() {
            Ok(bytes) if self == KeyStorage::UuidBytes => uuids_in(bytes),
            _ => vec![value.to_vec()],
        }
    }

    /// The ids that a value from the binlog may stand for, if the value is of this column's type.
    pub(super) fn streamed_ids(self, value: &[u8]) -> Option<Vec<Vec<u8>>> {
        match self {
            KeyStorage::Integer { bits, .. } if value.len() * 8 != bits as usize => None,
            KeyStorage::Integer { bits, is_unsigned } => {
                Some(vec![integer_text(little_endian(value), bits, is_unsigned)])
            }
            KeyStorage::Characters | KeyStorage::Bytes => Some(vec![value.to_vec()]),
            KeyStorage::UuidBytes | KeyStorage::Uuid => {
                // The binlog leaves out trailing zeros.
                let mut whole = [0; 16];
                whole.get_mut(..value.len())?.copy_from_slice(value);
                Some(if self == KeyStorage::Uuid {
                    vec![uuid_text(&whole).to_vec()]
                } else {
                    uuids_in(&whole)
                })
            }
        }
    }
}

/// Returns both byte orders, since nothing shows whether `UUID_TO_BIN(id, 1)` swapped the time
/// fields.
fn uuids_in(bytes: &[u8; 16]) -> Vec<Vec<u8>> {
    let mut unswapped = *bytes;
    unswapped[..8].copy_from_slice(&[4, 5, 6, 7, 2, 3, 0, 1].map(|at| bytes[at]));
    vec![uuid_text(bytes).to_vec(), uuid_text(&unswapped).to_vec()]
}

fn integer_text(raw: u64, bits: u32, is_unsigned: bool) -> Vec<u8> {
    if is_unsigned {
        return raw.to_string().into_bytes();
    }
    let spare = 64 - bits;
    ((raw << spare).cast_signed() >> spare).to_string().into_bytes()
}

fn check_characters(column: &Row, key_type: KeyType, is_mariadb: bool) -> Result<(), SourceError> {
    let name = column.text("name");
    let charset = column.text("charset");
    let collation = column.text("collation");
    let bytewise = if is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    let advice = format!("ALTER TABLE … MODIFY it to VARCHAR(…) COLLATE {bytewise}");
    if key_type != KeyType::Text {
        // The binlog has the column's own bytes, which are ASCII in any other character set.
        if matches!(charset.as_str(), "ucs2" | "utf16" | "utf16le" | "utf32") {
            return Err(SourceError::Config(format!(
                "the column {name:?} is in {charset}; {advice}"
            )));
        }
        return Ok(());
    }
    let because = if column.text("type") == "char" {
        "is a padded char(n)".to_owned()
    } else if charset != "utf8mb4" {
        format!("is in {charset}, which lacks some characters")
    } else if collation == bytewise {
        return Ok(());
    } else if collation == "utf8mb4_bin" {
        format!("has the collation {collation}, which ignores trailing spaces")
    } else {
        format!("has the collation {collation}, which takes different texts for equal")
    };
    Err(SourceError::Config(format!("{}, or {advice}", not_bytewise(&name, &because))))
}

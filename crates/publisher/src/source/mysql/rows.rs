//! Finds one column's values in a row event, stepping over the others by their lengths.
//!
//! The driver's own reader parses every value, JSON included, and panics on some valid ones.

use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use mysql_async::consts::ColumnType;

/// How much room a value takes in a row.
#[derive(Clone, Copy)]
enum Width {
    Fixed(usize),
    /// Its length comes first, in this many bytes.
    Prefixed(usize),
}

/// The columns that an event holds of each row, before or after the change.
struct RowImage {
    /// Each column's index in the table, and its width.
    columns: Vec<(usize, Width)>,
}

/// The values, other than null, that `column` has after the change. `None` if the event is
/// malformed, or has a type of unknown width.
pub(super) fn new_values<'a>(
    event: &'a RowsEventData<'a>,
    map: &TableMapEvent<'_>,
    column: usize,
) -> Option<Vec<&'a [u8]>> {
    let before = match event.columns_before_image() {
        Some(present) => Some(RowImage::new(present.iter_ones(), map)?),
        None => None,
    };
    let after = RowImage::new(event.columns_after_image()?.iter_ones(), map)?;
    let mut data = event.rows_data();
    let mut values = Vec::new();
    while !data.is_empty() {
        if let Some(before) = &before {
            before.read_row(&mut data, |_, _| ())?;
        }
        if matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) {
            skip_json_options(&mut data, map)?;
        }
        after.read_row(&mut data, |index, value| {
            if index == column {
                values.push(value);
            }
        })?;
    }
    Some(values)
}

impl RowImage {
    fn new(present: impl Iterator<Item = usize>, map: &TableMapEvent<'_>) -> Option<RowImage> {
        let column = |index| {
            let kind = map.get_column_type(index).ok()??;
            Some((index, width(kind, map.get_column_metadata(index)?)?))
        };
        let columns = present.map(column).collect::<Option<Vec<_>>>()?;
        // A row of no columns would take no bytes, and the event would never end.
        if columns.is_empty() { None } else { Some(RowImage { columns }) }
    }

    /// A row is a bit for each column that says whether it is null, and then the other values.
    fn read_row<'a>(
        &self,
        data: &mut &'a [u8],
        mut take: impl FnMut(usize, &'a [u8]),
    ) -> Option<()> {
        let nulls = data.split_off(..self.columns.len().div_ceil(8))?;
        for (position, &(index, width)) in self.columns.iter().enumerate() {
            if nulls[position / 8] >> (position % 8) & 1 == 1 {
                continue;
            }
            let length = match width {
                Width::Fixed(length) => length,
                Width::Prefixed(bytes) => {
                    little_endian(data.split_off(..bytes)?).try_into().ok()?
                }
            };
            take(index, data.split_off(..length)?);
        }
        Some(())
    }
}

/// MySQL's partial update says which JSON columns hold a difference. That has a length like a value.
fn skip_json_options(data: &mut &[u8], map: &TableMapEvent<'_>) -> Option<()> {
    match data.split_off_first()? {
        0 => Some(()),
        1 => data.split_off(..map.json_column_count().div_ceil(8)).map(drop),
        _ => None,
    }
}

fn width(kind: ColumnType, metadata: &[u8]) -> Option<Width> {
    use ColumnType::*;
    let with_fraction = |whole, digits: u8| Width::Fixed(whole + usize::from(digits.div_ceil(2)));
    Some(match (kind, metadata) {
        (MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR, _) => Width::Fixed(1),
        (MYSQL_TYPE_SHORT, _) => Width::Fixed(2),
        (MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_TIME, _) => Width::Fixed(3),
        (MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT | MYSQL_TYPE_TIMESTAMP, _) => Width::Fixed(4),
        (MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_DATETIME, _) => Width::Fixed(8),
        (MYSQL_TYPE_TIME2, &[digits]) => with_fraction(3, digits),
        (MYSQL_TYPE_TIMESTAMP2, &[digits]) => with_fraction(4, digits),
        (MYSQL_TYPE_DATETIME2, &[digits]) => with_fraction(5, digits),
        (MYSQL_TYPE_NEWDECIMAL, &[precision, scale]) => {
            Width::Fixed(decimal_bytes(precision.checked_sub(scale)?) + decimal_bytes(scale))
        }
        (MYSQL_TYPE_BIT, &[bits, bytes]) => {
            Width::Fixed(usize::from(bytes) + usize::from(bits > 0))
        }
        (MYSQL_TYPE_ENUM | MYSQL_TYPE_SET, &[_, bytes]) => Width::Fixed(bytes.into()),
        (MYSQL_TYPE_VARCHAR, &[_, high]) => Width::Prefixed(if high == 0 { 1 } else { 2 }),
        // The high bits of a CHAR's greatest length are stored inverted, in the byte of its type.
        (MYSQL_TYPE_STRING, &[kind, _]) => Width::Prefixed(if kind & 0x30 == 0x30 { 1 } else { 2 }),
        (
            MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR,
            &[bytes @ 1..=4],
        ) => Width::Prefixed(bytes.into()),
        _ => return None,
    })
}

/// Nine digits take four bytes, and two of the rest take one.
fn decimal_bytes(digits: u8) -> usize {
    usize::from(digits / 9 * 4 + (digits % 9).div_ceil(2))
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

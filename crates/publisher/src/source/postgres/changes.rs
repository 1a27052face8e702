//! Reads version 1 of `pgoutput`'s messages, as far as they tell of new keys.

use std::collections::HashMap;

use bytes::{Buf, Bytes};

/// What one message means to us.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// An inserted row's key, or an updated row's new one.
    Key(Bytes),
    /// From `pg_logical_emit_message`.
    Message {
        prefix: Bytes,
        content: Bytes,
    },
    Commit,
    Other,
}

pub(super) struct Decoder<'a> {
    relations: &'a [u32],
    column: &'a str,
    /// Partitions may order their columns differently.
    keys: HashMap<u32, KeyColumn>,
}

#[derive(Clone, Copy)]
struct KeyColumn {
    index: u16,
    /// An update that changes such a column brings the old value too.
    is_in_identity: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(relations: &'a [u32], column: &'a str) -> Decoder<'a> {
        Decoder { relations, column, keys: HashMap::new() }
    }

    /// `None` if the message is cut short, or one of our tables has lost its column.
    pub(super) fn decode(&mut self, mut message: Bytes) -> Option<Change> {
        let message = &mut message;
        match message.try_get_u8().ok()? {
            b'R' => self.relation(message).map(|()| Change::Other),
            kind @ (b'I' | b'U') => self.row(message, kind == b'U'),
            b'M' => {
                take(message, 9)?;
                let (prefix, len) = (text(message)?, message.try_get_u32().ok()?);
                Some(Change::Message { prefix, content: take(message, len as usize)? })
            }
            b'C' => Some(Change::Commit),
            _ => Some(Change::Other),
        }
    }

    fn relation(&mut self, message: &mut Bytes) -> Option<()> {
        let oid = message.try_get_u32().ok()?;
        if !self.relations.contains(&oid) {
            return Some(());
        }
        let (_schema, _name, _identity) = (text(message)?, text(message)?, take(message, 1)?);
        for index in 0..message.try_get_u16().ok()? {
            let (flags, name, _type) =
                (message.try_get_u8().ok()?, text(message)?, take(message, 8)?);
            if name == self.column {
                self.keys.insert(oid, KeyColumn { index, is_in_identity: flags & 1 == 1 });
                return Some(());
            }
        }
        None
    }

    fn row(&self, message: &mut Bytes, is_update: bool) -> Option<Change> {
        // The server describes a table before its first row, so an unknown one is not ours.
        let Some(key) = self.keys.get(&message.try_get_u32().ok()?) else {
            return Some(Change::Other);
        };
        let mut old = None;
        while message.try_get_u8().ok()? != b'N' {
            old = Some(cell(message, key.index)?);
        }
        let new = cell(message, key.index)?;
        let is_same = is_update && old.map_or(key.is_in_identity, |old| old == new);
        Some(new.filter(|_| !is_same).map_or(Change::Other, Change::Key))
    }
}

/// Reads a tuple, and returns one of its values, unless that is null or unchanged.
fn cell(message: &mut Bytes, wanted: u16) -> Option<Option<Bytes>> {
    let mut found = None;
    for index in 0..message.try_get_u16().ok()? {
        let value = match message.try_get_u8().ok()? {
            b'n' | b'u' => None,
            b't' => Some(message.try_get_u32().ok().and_then(|len| take(message, len as usize))?),
            _ => return None,
        };
        if index == wanted {
            found = Some(value);
        }
    }
    found
}

fn take(message: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= message.len()).then(|| message.split_to(len))
}

fn text(message: &mut Bytes) -> Option<Bytes> {
    let text = take(message, message.iter().position(|&byte| byte == 0)?)?;
    message.advance(1);
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELATION: &[u8] =
        b"R\0\0\0\x07s\0t\0d\0\x02\0name\0\0\0\0\0\0\0\0\0\x01id\0\0\0\0\0\0\0\0\0";
    const INSERT: &[u8] = b"I\0\0\0\x07N\0\x02nt\0\0\0\x0242";
    const SAME_KEY: &[u8] = b"U\0\0\0\x07N\0\x02ut\0\0\0\x0242";
    const NEW_KEY: &[u8] = b"U\0\0\0\x07K\0\x02nt\0\0\0\x0242N\0\x02ut\0\0\0\x0243";

    #[test]
    fn inserts_and_changed_keys_are_found_and_a_cut_message_is_never_passed_over() {
        let mut decoder = Decoder::new(&[7], "id");
        let mut decode = |message: &'static [u8]| decoder.decode(Bytes::from_static(message));
        assert_eq!(decode(RELATION), Some(Change::Other));
        assert_eq!(decode(INSERT), Some(Change::Key("42".into())));
        assert_eq!(decode(SAME_KEY), Some(Change::Other));
        assert_eq!(decode(NEW_KEY), Some(Change::Key("43".into())));
        for whole in [RELATION, INSERT, NEW_KEY] {
            assert!((0..whole.len()).all(|len| decode(&whole[..len]).is_none()));
        }
    }
}

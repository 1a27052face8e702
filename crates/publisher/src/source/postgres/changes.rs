//! Reads the lines of PostgreSQL's `test_decoding` plugin, as far as they tell of new keys.
//!
//! That plugin needs no publication. A publication that carries updates makes them fail on any
//! table that lacks a replica identity, and stays when the publisher has gone.

/// One decoded line.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change<'a> {
    /// An inserted row's key, or an updated row's new one, in the database's encoding.
    Key(Vec<u8>),
    /// From `pg_logical_emit_message`: its prefix, and its content.
    Message(&'a [u8], &'a [u8]),
    Commit,
    Other,
}

/// A followed table, or one of its partitions or children.
#[derive(Debug)]
pub(super) struct Relation {
    /// With its schema, quoted and encoded as the plugin writes it.
    pub(super) name: Vec<u8>,
    /// The key's column, likewise.
    pub(super) column: Vec<u8>,
    /// An update that changes the key then brings the old row's too.
    pub(super) has_key_in_identity: bool,
    /// Any update may then make its row count.
    pub(super) has_condition: bool,
}

/// `None` if the line is not understood, or one of `relations` has lost its column.
pub(super) fn decode<'a>(line: &'a [u8], relations: &[Relation]) -> Option<Change<'a>> {
    if line.starts_with(b"COMMIT") {
        return Some(Change::Commit);
    }
    if let Some(rest) = line.strip_prefix(b"message: transactional: 1 prefix: ") {
        let (prefix, rest) = split_at(rest, b", sz: ")?;
        return Some(Change::Message(prefix, split_at(rest, b" content:")?.1));
    }
    let Some(rest) = line.strip_prefix(b"table ") else { return Some(Change::Other) };
    let (name, rest) = until_unquoted(rest, b": ")?;
    let Ok(at) = relations.binary_search_by(|relation| relation.name[..].cmp(name)) else {
        return Some(Change::Other);
    };
    let relation = &relations[at];
    let key = if let Some(mut row) = rest.strip_prefix(b"INSERT:") {
        read_key(&mut row, &relation.column)
    } else if let Some(row) = rest.strip_prefix(b"UPDATE:") {
        updated_key(row, relation)
    } else {
        KeyColumn::Nothing
    };
    match key {
        KeyColumn::Value(key) => Some(Change::Key(key)),
        KeyColumn::Nothing => Some(Change::Other),
        KeyColumn::Unreadable => None,
    }
}

const NEW_ROW: &[u8] = b" new-tuple:";

/// What a row says of its key.
#[derive(PartialEq)]
enum KeyColumn {
    Value(Vec<u8>),
    /// There is no new key: it is null, or unchanged.
    Nothing,
    /// The row is malformed, or lacks a key that we need.
    Unreadable,
}

/// The key that an update may have added to the set.
fn updated_key(mut row: &[u8], relation: &Relation) -> KeyColumn {
    let mut old = None;
    if let Some(mut old_row) = row.strip_prefix(b" old-key:") {
        // An old row leaves out its nulls, and the columns that are not in the replica identity.
        old = Some(read_key(&mut old_row, &relation.column));
        let Some(new_row) = old_row.strip_prefix(NEW_ROW) else { return KeyColumn::Unreadable };
        row = new_row;
    }
    let may_be_unsent =
        relation.has_condition && split_at(row, b"]:unchanged-toast-datum").is_some();
    let new = read_key(&mut row, &relation.column);
    if new == KeyColumn::Unreadable {
        return new;
    }

    if relation.has_condition {
        // Any update may make the row count, so its key is needed even if that has not changed.
        // A TOASTed key is not sent again.

        return match (new, old) {
            (KeyColumn::Value(key), _) | (_, Some(KeyColumn::Value(key))) => KeyColumn::Value(key),
            _ if may_be_unsent => KeyColumn::Unreadable,
            _ => KeyColumn::Nothing,
        };
    }
    let is_unchanged = match old {
        Some(old) => old == new,
        // With the key in the replica identity, a changed key would have come with `old-key`.
        None => relation.has_key_in_identity,
    };
    if is_unchanged { KeyColumn::Nothing } else { new }
}

/// Consumes a row of ` name[type]:value`s, and finds `column` in it.
fn read_key(row: &mut &[u8], column: &[u8]) -> KeyColumn {
    let mut key = KeyColumn::Unreadable;
    while !row.is_empty() && !row.starts_with(NEW_ROW) {
        let Some((name, value)) = read_column(row) else { return KeyColumn::Unreadable };
        if name == column {
            key = unquote(value).map_or(KeyColumn::Nothing, KeyColumn::Value);
        }
    }
    key
}

/// Consumes one ` name[type]:value`.
fn read_column<'a>(row: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (name, rest) = until_unquoted(row.strip_prefix(b" ")?, b"[")?;
    let (_type, rest) = until_unquoted(rest, b"]:")?;
    let (value, rest) = rest.split_at(value_length(rest)?);
    *row = rest;
    Some((name, value))
}

/// A value ends at the first space outside single quotes.
fn value_length(text: &[u8]) -> Option<usize> {
    let mut is_quoted = false;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\'' => is_quoted = !is_quoted,
            b' ' if !is_quoted => return Some(at),
            _ => {}
        }
    }
    if is_quoted { None } else { Some(text.len()) }
}

fn unquote(value: &[u8]) -> Option<Vec<u8>> {
    match value {
        b"null" | b"unchanged-toast-datum" => None,
        [b'\'', inside @ .., b'\''] => {
            // Each quote inside is doubled.
            let pieces: Vec<_> = inside.split(|&byte| byte == b'\'').step_by(2).collect();
            Some(pieces.join(&b'\''))
        }
        number => Some(number.to_vec()),
    }
}

/// What stands before and after the first `end` that is outside double quotes.
fn until_unquoted<'a>(text: &'a [u8], end: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut is_quoted = false;
    for at in 0..text.len() {
        if text[at] == b'"' {
            is_quoted = !is_quoted;
        } else if !is_quoted && text[at..].starts_with(end) {
            return Some((&text[..at], &text[at + end.len()..]));
        }
    }
    None
}

fn split_at<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(separator.len()).position(|window| window == separator)?;
    Some((&text[..at], &text[at + separator.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(line: &str, has_key_in_identity: bool) -> Option<Option<String>> {
        let relation = Relation {
            name: b"public.t".into(),
            column: b"id".into(),
            has_key_in_identity,
            has_condition: false,
        };
        Some(match decode(line.as_bytes(), &[relation])? {
            Change::Key(key) => Some(String::from_utf8(key).unwrap()),
            _ => None,
        })
    }

    #[test]
    fn inserts_and_changed_keys_are_found() {
        for (line, expected) in [
            ("table public.t: INSERT: a[text]:null id[bigint]:42", Some("42")),
            ("table public.t: INSERT: id[character varying]:'it''s ''a'' b'", Some("it's 'a' b")),
            ("table public.t: INSERT: id[text]:'null'", Some("null")),
            ("table public.t: INSERT: id[text]:null", None),
            ("table public.t: UPDATE: id[bigint]:42", None),
            ("table public.t: UPDATE: old-key: id[bigint]:1 new-tuple: id[bigint]:2", Some("2")),
            ("table public.t: UPDATE: old-key: id[bigint]:1 new-tuple: id[bigint]:1", None),
            ("table public.t: UPDATE: old-key: n[bigint]:1 new-tuple: id[bigint]:2", Some("2")),
            ("table public.t: DELETE: id[bigint]:42", None),
            ("table public.other: INSERT: id[bigint]:42", None),
        ] {
            assert_eq!(key(line, true), Some(expected.map(str::to_owned)), "{line}");
        }
        assert_eq!(key("table public.t: UPDATE: id[bigint]:42", false), Some(Some("42".into())));
    }

    #[test]
    fn with_a_condition_every_update_gives_its_key() {
        let relations = [Relation {
            name: b"public.t".into(),
            column: b"id".into(),
            has_key_in_identity: true,
            has_condition: true,
        }];
        let key = || Some(Change::Key(b"7".into()));
        for (row, expected) in [
            (" id[bigint]:7", key()),
            (" old-key: id[bigint]:7 new-tuple: id[bigint]:7", key()),
            (" old-key: id[text]:'7' new-tuple: id[text]:unchanged-toast-datum", key()),
            (" id[text]:null", Some(Change::Other)),
            (" id[text]:unchanged-toast-datum", None),
        ] {
            let line = format!("table public.t: UPDATE:{row}");
            assert_eq!(decode(line.as_bytes(), &relations), expected, "{row}");
        }
    }

    #[test]
    fn no_name_or_value_can_pass_for_the_key_or_hide_it() {
        let row = r#" " id[a]:1"["b]:c"[]]:'{} id[x]:2 new-tuple:' bits[bit]:B'01' id[integer]:3"#;
        assert_eq!(key(&format!("table public.t: INSERT:{row}"), true), Some(Some("3".into())));
        assert_eq!(key(r#"table public."t: INSERT: id[a]:1": INSERT: a[b]:2"#, true), Some(None));
    }

    #[test]
    fn a_row_without_its_key_is_never_passed_over() {
        for row in [" (no-tuple-data)", " renamed[integer]:1", " id[text]:'cut", ""] {
            assert_eq!(key(&format!("table public.t: INSERT:{row}"), true), None, "{row}");
        }
    }
}

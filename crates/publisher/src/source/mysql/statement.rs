//! Decides whether a statement in the binlog could have brought rows into the followed table.
//!
//! Only statements that are known to be harmless pass. A wrong "harmless" is a wrong 404, and the
//! other mistake costs one scan.

/// Whether `sql`, run in `default_schema`, may have added to or altered `schema`.`table`.
pub(super) fn may_change(sql: &[u8], default_schema: &[u8], schema: &str, table: &str) -> bool {
    let sql = skip_comments(sql);
    if !sql.first().is_some_and(u8::is_ascii_alphabetic) {
        return true;
    }
    let names_table =
        || may_name(sql, table) && (may_name(default_schema, schema) || may_name(sql, schema));
    let mut words = words(sql).map(<[u8]>::to_ascii_uppercase);
    let first = words.next().unwrap_or_default();
    let second = words.next().unwrap_or_default();
    match (&first[..], &second[..]) {
        // An XA transaction's rows come when it is prepared, and scans see them from then on.
        (b"BEGIN", b"") | (b"COMMIT" | b"ROLLBACK" | b"SAVEPOINT" | b"RELEASE" | b"XA", _) => false,
        (b"GRANT" | b"REVOKE" | b"FLUSH", _) | (b"ANALYZE", b"TABLE" | b"TABLES") => false,
        // One that fills its table may call a function, which may write anywhere.
        (b"CREATE", _) if may_name(sql, "select") || may_name(sql, "values") => true,
        (b"CREATE" | b"ALTER" | b"DROP" | b"RENAME" | b"TRUNCATE" | b"OPTIMIZE" | b"REPAIR", _) => {
            names_table()
        }
        // A write to any table may reach ours through a trigger, a view or a function.
        _ => true,
    }
}

/// Whether `name` may be among the words of `sql`, in any case, quoting or character set.
pub(super) fn may_name(sql: &[u8], name: &str) -> bool {
    if !name.bytes().all(is_in_word) {
        return true;
    }
    words(sql).any(|word| {
        // `/*!50000name*/` has a version right before the name.
        let Some(start) = word.len().checked_sub(name.len()) else { return false };
        let (version, rest) = word.split_at(start);
        rest.eq_ignore_ascii_case(name.as_bytes()) && version.iter().all(u8::is_ascii_digit)
    })
}

fn words(sql: &[u8]) -> impl Iterator<Item = &[u8]> {
    sql.split(|&byte| !is_in_word(byte)).filter(|word| !word.is_empty())
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Skips the comments that tools put first. One that the server runs, `/*! … */`, stays.
fn skip_comments(mut sql: &[u8]) -> &[u8] {
    loop {
        sql = sql.trim_ascii_start();
        let (rest, closing): (_, &[u8]) = match sql {
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => return sql,
            [b'/', b'*', rest @ ..] => (rest, b"*/"),
            [b'-', b'-', b' ', rest @ ..] | [b'#', rest @ ..] => (rest, b"\n"),
            _ => return sql,
        };
        match rest.windows(closing.len()).position(|window| window == closing) {
            Some(at) => sql = &rest[at + closing.len()..],
            None => return sql,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_that_cannot_reach_the_table_pass() {
        for (default_schema, sql) in [
            ("shop", "BEGIN"),
            ("shop", "SAVEPOINT `items`"),
            ("shop", "XA COMMIT X'61',X'',1"),
            ("shop", "ANALYZE TABLE items"),
            ("shop", "/* a tool */ -- a note\n alter table order_items add items_count int"),
            ("blog", "DROP TABLE items"),
        ] {
            assert!(
                !may_change(sql.as_bytes(), default_schema.as_bytes(), "shop", "items"),
                "{sql}"
            );
        }
    }

    #[test]
    fn any_other_statement_may_change_it() {
        for (default_schema, sql) in [
            ("shop", "ALTER TABLE other EXCHANGE PARTITION p WITH TABLE `Items`"),
            ("", "RENAME TABLE blog.new TO shop.items"),
            ("shop", "ALTER TABLE /*!50000items*/ FORCE"),
            ("blog", "INSERT INTO has_trigger VALUES (1)"),
            ("blog", "CREATE TABLE other AS SELECT writes()"),
            ("blog", "ANALYZE UPDATE other SET a = 1"),
            ("blog", "/*!50000 INSERT INTO other */ COMMIT"),
            ("blog", "/* COMMIT"),
            ("blog", ""),
        ] {
            assert!(
                may_change(sql.as_bytes(), default_schema.as_bytes(), "shop", "items"),
                "{sql}"
            );
        }
        assert!(may_change(b"DROP TABLE caf\xe9", b"shop", "shop", "café"));
    }
}

//! SQLite as a source.

use forestall_ids::{KeyType, Mode};
use forestall_publisher::SetSettings;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::changes::reads_its_writes;
use crate::support::*;

struct Sqlite(Connection, TempDir);

impl Sqlite {
    fn with(sql: &str) -> Sqlite {
        let folder = tempfile::tempdir().unwrap();
        let connection = Connection::open(folder.path().join("my shop.db")).unwrap();
        connection.execute_batch(&format!("PRAGMA journal_mode = WAL; {sql}")).unwrap();
        Sqlite(connection, folder)
    }

    fn set(&self, table: &str, key_type: KeyType) -> SetSettings {
        let url = format!("sqlite://{}/my%20shop.db", self.1.path().display());
        database(&url, table, key_type, Mode::Scan, None)
    }
}

#[test]
fn rows_come_and_go_with_the_scans() {
    let sqlite = Sqlite::with(
        r#"CREATE TABLE "odd ""name" (id); INSERT INTO "odd ""name" VALUES
           (9007199254740993), (-7), (NULL), ('042'), (5.0)"#,
    );
    let mut running = Running::start(sqlite.set("odd \"name", KeyType::Int));
    let reader = running.reader();
    settles(&reader, &["9007199254740993", "-7", "42", "5"], &["9007199254740992", "0"]);
    sqlite.0.execute_batch(r#"UPDATE "odd ""name" SET id = 8 WHERE id = -7"#).unwrap();
    settles(&reader, &["8"], &["-7"]);
}

#[test]
fn a_uuid_is_found_however_it_is_stored() {
    let sqlite = Sqlite::with(
        "CREATE TABLE t (id); INSERT INTO t VALUES (x'00112233445566778899aabbccddeeff'),
         ('10112233445566778899AABBCCDDEEFF'), ('20112233-4455-6677-8899-AABBCCDDEEFF')",
    );
    let ids =
        ["0", "1", "2", "3"].map(|first| format!("{first}0112233-4455-6677-8899-aabbccddeeff"));
    let ids = ids.each_ref().map(String::as_str);
    settles(&Running::start(sqlite.set("t", KeyType::Uuid)).reader(), &ids[..3], &ids[3..]);
}

#[test]
fn text_is_taken_only_from_a_column_that_compares_bytes() {
    let sqlite = Sqlite::with(
        "CREATE TABLE t (id VARCHAR(9), a TEXT COLLATE NOCASE, b TEXT COLLATE RTRIM, c INTEGER, d STRING);
         CREATE VIEW v AS SELECT a AS id FROM t; INSERT INTO t (id) VALUES ('Café'), ('商品')",
    );
    settles(&Running::start(sqlite.set("t", KeyType::Text)).reader(), &["Café", "商品"], &["café"]);
    for (column, words) in [
        ("t:a", "collation other than BINARY"),
        ("t:b", "collation other than BINARY"),
        ("v", "collation other than BINARY"),
        ("t:c", "`key` must be int"),
        ("t:d", "turns text into numbers"),
    ] {
        assert_says(&Running::fatal_error(sqlite.set(column, KeyType::Text)), words);
    }
}

#[test]
fn a_wrong_path_table_column_or_key_type_is_named() {
    let sqlite =
        Sqlite::with("CREATE TABLE products (id, name); INSERT INTO products VALUES (1, 'lime')");
    for (column, words) in [
        ("product", "set `table` to one of products"),
        ("products:ident", "set `column` to one of id, name"),
        ("products:name", "\"lime\" is not of the key type int"),
    ] {
        assert_says(&Running::fatal_error(sqlite.set(column, KeyType::Int)), words);
    }
    let missing = database("sqlite://missing.db", "t", KeyType::Int, Mode::Scan, None);
    assert_says(&Running::fatal_error(missing), "check the path");
}

#[test]
fn rows_are_known_when_a_sync_returns_in_every_journal_mode() {
    for (mode, stays_open) in
        [("WAL", true), ("WAL", false), ("DELETE", false), ("PERSIST", true), ("MEMORY", true)]
    {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let open = || {
            let connection = Connection::open(&path).unwrap();
            connection.execute_batch(&format!("PRAGMA journal_mode = {mode}")).unwrap();
            // No scan may keep a writer out even for a moment.
            connection.busy_timeout(if mode == "WAL" { TIMEOUT } else { ms(0) }).unwrap();
            connection
        };
        open().execute_batch("CREATE TABLE t (id)").unwrap();
        let kept = if stays_open { Some(open()) } else { None };
        let url = format!("sqlite://{}", path.display());
        let mut running = Running::start(database(&url, "t", KeyType::Int, Mode::Scan, None));
        reads_its_writes(&mut running, |id| {
            let insert = |it: &Connection| it.execute("INSERT INTO t VALUES (?1)", [id]).unwrap();
            kept.as_ref().map_or_else(|| insert(&open()), insert);
        });
    }
}

#[test]
fn a_database_that_nobody_has_open_gets_no_files_beside_it() {
    let Sqlite(connection, folder) = Sqlite::with("CREATE TABLE t (id); INSERT INTO t VALUES (1)");
    drop(connection);
    let url = format!("sqlite://{}/my%20shop.db", folder.path().display());
    let mut running = Running::start(database(&url, "t", KeyType::Int, Mode::Scan, None));
    settles(&running.reader(), &["1"], &["2"]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn rows_count_only_while_they_meet_the_condition() {
    let sqlite =
        Sqlite::with("CREATE TABLE t (id, gone); INSERT INTO t VALUES (1, NULL), (2, 'x')");
    let mut running = Running::start(sqlite.set("t WHERE gone IS NULL", KeyType::Int));
    let reader = running.reader();
    settles(&reader, &["1"], &["2"]);
    sqlite.0.execute_batch("UPDATE t SET gone = iif(id = 1, 'x', NULL)").unwrap();
    settles(&reader, &["2"], &["1"]);
    assert_says(&Running::fatal_error(sqlite.set("t WHERE \"gon\" IS NULL", KeyType::Int)), "gon");
}

#[test]
fn a_writer_that_has_the_database_to_itself_is_noticed() {
    let Sqlite(connection, folder) = Sqlite::with("CREATE TABLE t (id); INSERT INTO t VALUES (1)");
    // Copies of the files of an open database are what a crash leaves.
    for suffix in ["", "-wal", "-shm"] {
        let [from, to] =
            ["my shop.db", "db"].map(|name| folder.path().join(name.to_owned() + suffix));
        std::fs::copy(from, to).unwrap();
    }
    drop(connection);
    let path = folder.path().join("db");
    let mut set =
        database(&format!("sqlite://{}", path.display()), "t", KeyType::Int, Mode::Scan, None);
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    let reader = running.reader();
    let writer = Connection::open(path).unwrap();
    writer.execute_batch("PRAGMA locking_mode = EXCLUSIVE; INSERT INTO t VALUES (2)").unwrap();
    block_on(running.writer().sync()).unwrap();
    assert!(reader.may_contain("2"));
}

#[test]
fn a_view_needs_its_delay_accepted() {
    let sqlite = Sqlite::with(
        "CREATE TABLE t (id); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT * FROM t",
    );
    assert_says(&Running::fatal_error(sqlite.set("V", KeyType::Int)), "set `staleness`");
    let mut set = sqlite.set("v", KeyType::Int);
    set.terms.staleness = Some(TIMEOUT);
    settles(&Running::start(set).reader(), &["1"], &["2"]);
}

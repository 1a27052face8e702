//! Following the binlog, and each of the ways in which it can hide a row.

use std::process::Command;

use forestall_ids::{KeyType, Mode, Reader};

use crate::changes::reads_its_writes;
use crate::mysql::{Mysql, Session, TABLE};
use crate::support::*;

fn follow(mysql: &Mysql, table: &str, key_type: KeyType) -> (Running, Reader) {
    let mut running = Running::start(mysql.set(table, key_type, Mode::Follow));
    let reader = running.reader();
    (running, reader)
}

/// The id is never absent after a sync, and claims come back.
#[track_caller]
fn assert_known(running: &Running, reader: &Reader, id: &str) {
    block_on(running.writer().sync()).unwrap();
    assert!(reader.may_contain(id), "{id} is called absent");
    settles(reader, &[id], &["999999"]);
}

#[track_caller]
fn assert_stream_was_kept(running: &Running) {
    assert_eq!(running.metric("source_failures"), 0.0);
}

#[test]
#[ignore = "needs MariaDB"]
fn rows_and_changed_keys_are_known_when_a_sync_returns() {
    let mysql = Mysql::with(TABLE);
    let mut running = Running::start(mysql.set("t", KeyType::Int, Mode::Follow));
    reads_its_writes(&mut running, |id| match id % 2 {
        0 => mysql.run(&format!("INSERT INTO t (id) VALUES ({id})")),
        _ => mysql.run(&format!("UPDATE t SET id = {id} WHERE id = {id} - 1")),
    });
    assert_stream_was_kept(&running);
}

#[test]
#[ignore = "needs MariaDB"]
fn rows_from_the_client_reach_two_publishers_across_other_work() {
    let mysql = Mysql::with(TABLE);
    let publishers = [follow(&mysql, "t", KeyType::Int), follow(&mysql, "t", KeyType::Int)];
    let sql = "CREATE TABLE other (id text); INSERT INTO other VALUES ('3'); FLUSH BINARY LOGS;
               BEGIN; INSERT INTO t VALUES (REPEAT('x', 60000), 2); SAVEPOINT a; COMMIT;
               DROP TABLE other; FLUSH BINARY LOGS";
    let client = Command::new(variable("TEST_MYSQL_CLIENT"))
        .args(["--no-defaults", "--user=admin", "--socket", &variable("TEST_MYSQL_SOCKET")])
        .args(["--execute", sql, &mysql.name])
        .env("MYSQL_PWD", variable("TEST_MYSQL_PASSWORD"))
        .status();
    assert!(client.unwrap().success());
    for (running, reader) in &publishers {
        settles(reader, &["1", "2"], &["3"]);
        // Heartbeats go on in the new, empty file, so claims outlast the staleness bound.
        std::thread::sleep(ms(700));
        settles(reader, &["1", "2"], &["3"]);
        assert_stream_was_kept(running);
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn the_stream_spells_every_type_of_key_as_readers_do() {
    const UUID: &str = "00112233-4455-1677-8899-aabbccdd0000";
    const UUID_V7: &str = "00112233-4455-7677-8899-aabbccddeeff";
    let mysql = Mysql::with("");
    let quoted_v7 = format!("'{UUID_V7}'");
    let quoted = format!("'{UUID}'");
    let digits = UUID.replace('-', "");
    let undashed = format!("'{digits}'");
    let bytes = format!("X'{digits}'");
    let mut cases = vec![
        ("tinyint unsigned", KeyType::Int, "255", "255"),
        ("smallint", KeyType::Int, "-32768", "-32768"),
        ("mediumint", KeyType::Int, "-2", "-2"),
        ("mediumint unsigned", KeyType::Int, "16777215", "16777215"),
        ("int unsigned", KeyType::Int, "4294967295", "4294967295"),
        ("bigint", KeyType::Int, "-9223372036854775808", "-9223372036854775808"),
        ("bigint unsigned", KeyType::Int, "18446744073709551615", "18446744073709551615"),
        ("char(36)", KeyType::Uuid, &quoted, UUID),
        ("char(32)", KeyType::Uuid, &undashed, UUID),
        ("binary(16)", KeyType::Uuid, &bytes, UUID),
        // The example of `UUID_TO_BIN(id, 1)` in MySQL's manual.
        (
            "binary(16)",
            KeyType::Uuid,
            "X'1026BABA6CCD780C95645B8C656024DB'",
            "6ccd780c-baba-1026-9564-5b8c656024db",
        ),
        ("varchar(200) COLLATE BYTEWISE", KeyType::Text, "'Café 😀 '", "Café 😀 "),
        ("varbinary(9)", KeyType::Text, "'Café'", "Café"),
    ];
    if mysql.is_mariadb {
        cases.push(("uuid", KeyType::Uuid, &quoted, UUID));
        // The server stores this version in another order.
        cases.push(("uuid", KeyType::Uuid, &quoted_v7, UUID_V7));
    }
    for (kind, key_type, value, id) in cases {
        mysql.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {kind}, KEY (id))"));
        let (running, reader) = follow(&mysql, "t", key_type);
        mysql.run(&format!("INSERT INTO t VALUES (NULL), ({value})"));
        settles(&reader, &[id], &[]);
        assert_eq!(running.metric("source_failures"), 0.0, "{kind}");
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_key_is_found_behind_columns_of_every_type() {
    let columns = [
        ("decimal(30, 7)", "-1.5"),
        ("decimal(9, 9)", "0.5"),
        ("float", "1.5"),
        ("double", "1.5"),
        ("bit(8)", "5"),
        ("bit(9)", "5"),
        ("year", "2020"),
        ("date", "'2020-01-02'"),
        ("time(2)", "'-1:02:03.45'"),
        ("datetime", "NOW()"),
        ("datetime(5)", "NOW()"),
        ("timestamp(3) NULL", "NOW()"),
        ("enum('x')", "'x'"),
        ("set('1', '2', '3', '4', '5', '6', '7', '8', 'x')", "'x'"),
        ("char(63)", "'é'"),
        ("char(64)", "'é'"),
        ("varbinary(255)", "'x'"),
        ("varbinary(256)", "'x'"),
        ("tinytext", "'x'"),
        ("mediumblob", "REPEAT('x', 70000)"),
        ("point", "POINT(1, 2)"),
        ("int AS (c2 + 1) VIRTUAL", "DEFAULT"),
        ("int", "NULL"),
    ];
    let numbered = columns.iter().enumerate();
    let kinds: String = numbered.map(|(at, (kind, _))| format!("c{at} {kind}, ")).collect();
    let values: String = columns.iter().map(|(_, value)| format!("{value}, ")).collect();
    let mysql = Mysql::with(&format!("CREATE TABLE t ({kinds} doc json, id int PRIMARY KEY)"));
    let (running, reader) = follow(&mysql, "t", KeyType::Int);
    let row = |id| format!("({values} JSON_ARRAY(1, REPEAT('x', 500)), {id})");
    mysql.run(&format!("INSERT INTO t VALUES {}, {}", row(1), row(2)));
    if !mysql.is_mariadb {
        mysql.run("SET binlog_row_value_options = PARTIAL_JSON");
    }
    mysql.run("UPDATE t SET id = id + 10, doc = JSON_SET(doc, '$[0]', 2)");
    settles(&reader, &["1", "2", "11", "12"], &["3"]);
    assert_stream_was_kept(&running);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_row_that_comes_to_meet_the_condition_is_known() {
    let mysql = Mysql::with(&format!("{TABLE} INSERT INTO t VALUES ('deleted', 2)"));
    let (running, reader) = follow(&mysql, "t WHERE name IS NULL", KeyType::Int);
    settles(&reader, &["1"], &["2"]);
    mysql.run("UPDATE t SET name = NULL WHERE id = 2");
    assert_known(&running, &reader, "2");
    assert_stream_was_kept(&running);
}

#[test]
#[ignore = "needs MariaDB"]
fn rows_that_come_without_readable_row_events_are_never_absent() {
    let mysql = Mysql::with(TABLE);
    let (running, reader) = follow(&mysql, "t", KeyType::Int);
    let compression = if mysql.is_mariadb {
        "GLOBAL log_bin_compress"
    } else {
        "SESSION binlog_transaction_compression"
    };
    let compressed = format!(
        "SET {compression} = ON; INSERT INTO t VALUES (8, REPEAT('x', 9000), 80);
         SET {compression} = OFF"
    );
    mysql.run(
        "CREATE TABLE new LIKE t; INSERT INTO new (id) VALUES (2);
         CREATE TABLE parts (name text, id bigint PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 1;
         INSERT INTO parts (id) VALUES (3); CREATE TABLE other (id int)",
    );
    for (id, sql) in [
        ("2", "RENAME TABLE t TO old, new TO t"),
        ("3", "ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE t"),
        (
            "4",
            "ALTER TABLE t RENAME COLUMN id TO was; ALTER TABLE t ADD id int DEFAULT 4 UNIQUE FIRST",
        ),
        ("5", "SET binlog_format = STATEMENT; UPDATE t SET id = 5"),
        ("5", "CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW UPDATE t SET id = NEW.id"),
        ("6", "INSERT INTO other VALUES (6); SET binlog_format = ROW"),
        ("4", "SET binlog_row_image = MINIMAL; INSERT INTO t (was) VALUES (70)"),
        ("7", "UPDATE t SET id = 7 WHERE was = 70; SET binlog_row_image = FULL"),
        ("8", &compressed),
    ] {
        mysql.run(sql);
        assert_known(&running, &reader, id);
    }
    let reset = if mysql.is_mariadb { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    mysql.run(reset);
    mysql.run("UPDATE t SET id = 9 WHERE id = 8");
    assert_known(&running, &reader, "9");
}

#[test]
#[ignore = "needs MariaDB"]
fn a_scan_finds_what_is_in_the_binlog_but_not_yet_visible() {
    let mysql = Mysql::with(TABLE);
    let prepared = Session::open(&mysql.name);
    prepared.run("XA START 'a'; INSERT INTO t (id) VALUES (2); XA END 'a'; XA PREPARE 'a'");
    // A delete that is rolled back never reaches the binlog.
    mysql.run("BEGIN; DELETE FROM t WHERE id = 1");
    let (running, reader) = follow(&mysql, "t", KeyType::Int);
    mysql.run("ROLLBACK");
    prepared.run("XA COMMIT 'a'");
    assert_known(&running, &reader, "1");
    assert_known(&running, &reader, "2");

    prepared.run("XA START 'b'; INSERT INTO t (id) VALUES (3); XA END 'b'; XA PREPARE 'b'");
    prepared.run("XA COMMIT 'b'");
    assert_known(&running, &reader, "3");
    assert_stream_was_kept(&running);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_table_whose_ids_can_change_outside_the_binlog_is_not_followed() {
    let mysql = Mysql::with(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE t (id int PRIMARY KEY, copy int AS (id + 1) VIRTUAL, KEY (copy));
         CREATE TABLE child (id int PRIMARY KEY, moved int, orphaned int,
             FOREIGN KEY (moved) REFERENCES parent (id) ON UPDATE CASCADE,
             FOREIGN KEY (orphaned) REFERENCES parent (id) ON DELETE SET NULL)",
    );
    for (table, words) in [
        ("t:copy", "is virtual"),
        ("child:moved", "ON UPDATE CASCADE"),
        ("child WHERE orphaned IS NULL", "ON DELETE SET NULL"),
    ] {
        assert_says(&Running::fatal_error(mysql.set(table, KeyType::Int, Mode::Follow)), words);
    }
    settles(&follow(&mysql, "child WHERE id > 0", KeyType::Int).1, &[], &["1"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_binlog_setting_that_hides_rows_is_named() {
    let mysql = Mysql::with(TABLE);
    let compression =
        if mysql.is_mariadb { "log_bin_compress" } else { "binlog_transaction_compression" };
    for (name, wrong, needed) in [
        ("binlog_format", "MIXED", "ROW"),
        ("binlog_row_image", "MINIMAL", "FULL"),
        (compression, "ON", "OFF"),
    ] {
        mysql.run(&format!("SET GLOBAL {name} = {wrong}"));
        let refusal = Running::fatal_error(mysql.set("t", KeyType::Int, Mode::Follow));
        mysql.run(&format!("SET GLOBAL {name} = {needed}"));
        assert_says(&refusal, &format!("needs {name} = {needed}"));
    }
}

//! The application never notices a publisher on MySQL or MariaDB.

use forestall_ids::{KeyType, Mode};

use crate::mysql::{Mysql, Session, TABLE, double, settles_on};
use crate::support::*;

const STEPS_PER_PHASE: u32 = 40;

#[test]
#[ignore = "needs MariaDB"]
fn an_alter_table_ends_while_a_scan_goes_on() {
    let mysql = Mysql::with(TABLE);
    double(&mysql, 14);
    let mut set = mysql.set("t", KeyType::Int, Mode::Follow);
    set.throttle = Some(200.try_into().unwrap());
    let running = Running::start(set);
    eventually("the scan has begun", || running.metric("read_rows") > 0.0);
    mysql.run("ALTER TABLE t ADD more int");
    assert!(running.metric("read_rows") < 16_384.0);
}

#[test]
#[ignore = "needs MariaDB"]
fn random_statements_end_alike_on_a_followed_table_and_its_twin() {
    let mut random = forestall_testing::random();
    let table = format!("{TABLE} ALTER TABLE t ADD KEY by_id (id)");
    let mysql = Mysql::with(&format!("{table}; CREATE DATABASE MYSELF_twin"));
    let twin = Session::open(&format!("{}_twin", mysql.name));
    twin.run(&table);
    let mut step = || {
        let sql = statement(&mut random);
        let outcome =
            |session: &Session| session.try_run(&sql).map_err(|it| it.replace("_twin", ""));
        assert_eq!(outcome(&mysql.admin), outcome(&twin), "{sql}");
        let ids = "SELECT id FROM t ORDER BY id";
        assert_eq!(mysql.admin.column(ids), twin.column(ids), "{sql}");
        twin.column(ids)
    };

    let mut running = Running::start(mysql.set("t", KeyType::Int, Mode::Follow));
    let reader = running.reader();
    let writer = running.writer();
    for _ in 0..STEPS_PER_PHASE {
        let ids = step();
        block_on(writer.sync()).unwrap();
        assert!(ids.iter().all(|id| reader.may_contain(id)), "{ids:?}");
        settles_on(&reader, &ids, &["999999"]);
    }
    drop(running);
    for _ in 0..STEPS_PER_PHASE {
        step();
    }
}

/// Ids are few, so that some statements fail, and no scan is held back for losing most of them.
fn statement(random: &mut fastrand::Rng) -> String {
    let id = random.u32(1..10);
    let other = random.u32(1..10);
    match random.u32(0..16) {
        0 => "ALTER TABLE t ADD extra int DEFAULT 7 FIRST".to_owned(),
        1 => "ALTER TABLE t DROP extra".to_owned(),
        2 => "ALTER TABLE t DROP PRIMARY KEY".to_owned(),
        3 => "ALTER TABLE t MODIFY id smallint unsigned NOT NULL".to_owned(),
        4 => "TRUNCATE t".to_owned(),
        5 => format!(
            "CREATE TABLE new LIKE t; INSERT INTO new (id) VALUES ({id});
             RENAME TABLE t TO old, new TO t; DROP TABLE old"
        ),
        6..=7 => format!("DELETE FROM t WHERE id = {id}"),
        8..=10 => format!("UPDATE t SET id = {other} WHERE id <= {id} ORDER BY id LIMIT 1"),
        11 => format!("REPLACE INTO t (id) VALUES ({id}), ({other})"),
        _ => format!("INSERT INTO t (id) VALUES ({id})"),
    }
}

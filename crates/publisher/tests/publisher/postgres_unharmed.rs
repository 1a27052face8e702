//! Nothing that the publisher does or leaves behind changes what an application's statements do.

use std::net::SocketAddr;

use forestall_ids::{KeyType, Mode};

use crate::postgres::{PASSWORD, Postgres, Session, TABLE, server};
use crate::relay::Relay;
use crate::support::*;

const LARGE: &str = "
    CREATE TABLE t (id bigint PRIMARY KEY, name text);
    INSERT INTO t SELECT n, 'x' FROM generate_series(1, 20000) n; CREATE VIEW v AS SELECT id FROM t;";

/// `@` is the table's name, and `#` a small number.
const STATEMENTS: [&str; 22] = [
    "INSERT INTO @ (id) VALUES (#)",
    "INSERT INTO @ (id) VALUES (# + 100)",
    "UPDATE @ SET id = id + 1 WHERE id = #",
    "UPDATE @ SET name = 'x#'",
    "UPDATE @ SET name = 'y#'",
    "DELETE FROM @ WHERE id = #",
    "TRUNCATE @",
    "ALTER TABLE @ ADD CONSTRAINT @_key PRIMARY KEY (id)",
    "ALTER TABLE @ DROP CONSTRAINT @_key",
    "ALTER TABLE @_low REPLICA IDENTITY NOTHING",
    "ALTER TABLE @_low REPLICA IDENTITY FULL",
    "ALTER TABLE @_low REPLICA IDENTITY DEFAULT",
    "ALTER TABLE @ ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
    "ALTER TABLE @ DROP twice",
    "ALTER TABLE @_low SET UNLOGGED",
    "ALTER TABLE @_low SET LOGGED",
    "CREATE TABLE @_high PARTITION OF @ FOR VALUES FROM (100) TO (200)",
    "DROP TABLE @_high",
    "ALTER TABLE @ ALTER name TYPE varchar(#9)",
    "ALTER TABLE @ RENAME name TO title; ALTER TABLE @ RENAME title TO name",
    "ALTER TABLE @ RENAME TO @_old; ALTER TABLE @_old RENAME TO @",
    "VACUUM FULL @",
];

/// The error's code, or else what the table then holds.
fn outcome(session: &Session, statement: &str, table: &str) -> String {
    let all =
        format!("SELECT coalesce(string_agg(it::text, ' ' ORDER BY it::text), '') FROM {table} it");
    match block_on(session.0.batch_execute(&statement.replace('@', table))) {
        Ok(()) => block_on(session.0.query_one(&all, &[])).unwrap().get(0),
        Err(error) => error.code().unwrap().code().to_owned(),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_statement_does_the_same_on_a_followed_table_as_on_its_twin() {
    let mut random = forestall_testing::random();
    let create = "
        CREATE TABLE @ (id int, name text, CONSTRAINT @_key PRIMARY KEY (id)) PARTITION BY RANGE (id);
        CREATE TABLE @_low PARTITION OF @ FOR VALUES FROM (0) TO (100);";
    let postgres = Postgres::with(&(create.replace('@', "t") + &create.replace('@', "twin")));
    let relay = Relay::to(server());
    let mut running =
        Running::start(postgres.set_at(relay.address, "t", KeyType::Int, Mode::Follow));
    running.reader();
    let mut compare = |stage: &str| {
        for _ in 0..200 {
            let statement = STATEMENTS[random.usize(..STATEMENTS.len())];
            let statement = statement.replace('#', &random.u8(1..10).to_string());
            let [followed, twin] = ["t", "twin"].map(|it| outcome(&postgres.admin, &statement, it));
            assert_eq!(followed, twin, "{statement}, with the publisher {stage}");
        }
    };

    compare("running");
    relay.point_at(None);
    compare("cut off");
    drop(running);
    compare("gone");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_scan_frees_the_table_between_its_pages_and_still_reads_one_snapshot() {
    // By blocks, by a view's keys, and by the keys of a role that may read only those.
    for (table, is_role) in [("t", false), ("v", false), ("t", true)] {
        let postgres = Postgres::with(&format!("{LARGE} GRANT SELECT (id) ON t TO ME"));
        let mut set = match is_role {
            true => postgres.set_as_role("", Mode::Scan, PASSWORD),
            false => postgres.set(table, KeyType::Int, Mode::Scan),
        };
        set.throttle = 10_000.try_into().ok();
        set.terms.every = NEVER;
        set.terms.staleness = Some(2 * NEVER);
        let mut running = Running::start(set);
        eventually("the second pass is under way", || running.metric("read_rows") > 21_000.0);

        // It would fail behind a scan that held its lock. The update moves every row.
        postgres
            .run("SET lock_timeout = '1s'; ALTER TABLE t ADD note text; UPDATE t SET name = 'y'");

        settles(&running.reader(), &["1", "10000", "20000"], &["20001"]);
        assert_eq!((running.metric("rows"), running.metric("source_failures")), (20_000.0, 0.0));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_servers_time_outs_end_no_scan() {
    let postgres = Postgres::with(LARGE);
    // PostgreSQL 17 added the last.
    postgres.run(&format!(
        "DO $$ DECLARE it text; BEGIN
         FOR it IN SELECT name FROM pg_settings
                   WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout') LOOP
             EXECUTE format('ALTER DATABASE {} SET %I = 1000', it);
         END LOOP; END $$",
        postgres.name
    ));
    let mut set = postgres.set("t", KeyType::Int, Mode::Follow);
    set.throttle = 10_000.try_into().ok();
    let mut running = Running::start(set);

    settles(&running.reader(), &["20000"], &["20001"]);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_scan_through_a_pooler_leaves_nothing_on_the_applications_connection() {
    const STATE: &str = "
        SELECT (SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings)
            || (SELECT count(*) FROM pg_prepared_statements)";
    let pooler =
        SocketAddr::from(([127, 0, 0, 1], variable("TEST_PGBOUNCER_PORT").parse().unwrap()));
    let postgres = Postgres::with(LARGE);
    // The pool has one connection, so the application gets the very one that the scan had.
    let application = Session::open_at(pooler, &postgres.name);
    let state = || {
        let row = block_on(application.0.query_typed(STATE, &[])).unwrap().remove(0);
        row.get::<_, String>(0).replace("application_name=forestall", "application_name=")
    };
    let before = state();

    let mut running = Running::start(postgres.set_at(pooler, "t", KeyType::Int, Mode::Scan));
    settles(&running.reader(), &["1", "20000"], &["20001"]);

    assert_eq!(state(), before);
    assert_eq!(running.metric("source_failures"), 0.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_publications_of_the_first_release_are_dropped_and_nobody_elses() {
    let postgres = Postgres::with(&format!(
        "{TABLE} CREATE TABLE u (id int); GRANT SELECT ON t TO ME;
         CREATE PUBLICATION forestall_public_t FOR TABLE t WITH (publish = 'insert, update');
         CREATE PUBLICATION forestall_public_u FOR TABLE u WITH (publish = 'insert, update');
         CREATE PUBLICATION forestall_replica FOR TABLE t; CREATE PUBLICATION other FOR TABLE t"
    ));
    let without_rights = postgres.set_as_role("", Mode::Scan, PASSWORD);
    assert_says(
        &block_on(without_rights.source.clean_up()).unwrap_err(),
        "have its owner run: DROP",
    );
    settles(&Running::start(without_rights).reader(), &["1"], &["2"]);

    drop(postgres.follow());
    assert_eq!(postgres.admin.count("pg_publication"), 3);
    let removed = block_on(postgres.set("t", KeyType::Int, Mode::Scan).source.clean_up());

    assert_eq!(removed.unwrap(), ["the publication forestall_public_u"]);
    postgres.run("UPDATE u SET id = 1");
}

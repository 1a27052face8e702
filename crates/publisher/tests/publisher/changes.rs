//! How soon a set sees its source change, and what it does when most ids go.

use forestall_ids::{Answer, KeyType, Mode, Reader, Ticket};

use crate::postgres::{PASSWORD, Postgres, TABLE, server};
use crate::support::*;

/// Commits each id by `insert`, syncs, and looks it up at once.
#[track_caller]
pub(crate) fn reads_its_writes(running: &mut Running, insert: impl Fn(u32)) {
    let reader = running.reader();
    let writer = running.writer();
    let mut ids = 100..;
    let mut under_claim = 0;
    eventually("thirty rows were read back under a claim", || {
        let id = ids.next().unwrap();
        insert(id);
        block_on(writer.sync()).unwrap();
        let answer = reader.check(id.to_string());
        assert_ne!(answer, Answer::Absent, "{id}");
        under_claim += u32::from(answer == Answer::Passes);
        under_claim == 30
    });
}

fn trouble(running: &Running) -> String {
    let response = running.send("GET /healthz", "", "");
    if response.status == 503 { response.text().to_owned() } else { String::new() }
}

#[track_caller]
fn lapses(running: &Running, reader: &Reader, words: &str) {
    eventually(words, || trouble(running).contains(words) && reader.may_contain("999999"));
}

#[test]
fn a_file_is_scanned_when_it_changes_and_only_then() {
    let file = IdFile::new([1]);
    let mut set = file.set(Mode::Scan);
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    let reader = running.reader();
    let writer = running.writer();
    for _ in 0..20 {
        block_on(writer.sync()).unwrap();
    }
    assert_eq!(running.metric("scans"), 1.0);

    file.replace([1, 2]);
    block_on(writer.sync()).unwrap();
    assert!(reader.may_contain("2"));
    file.replace([2, 3]);
    settles(&reader, &["2", "3"], &["1"]);
}

#[test]
fn a_source_that_loses_most_ids_refuses_none_until_it_is_restored_or_confirmed() {
    let file = IdFile::new(1..=100);
    let mut running = Running::start(file.set(Mode::Scan));
    let reader = running.reader();
    file.replace([]);
    lapses(&running, &reader, "lost most of its ids");
    file.replace(2..=100);
    settles(&reader, &["100"], &["1"]);

    // A restart is no confirmation.
    let Running { publisher, folder } = running;
    drop(publisher);
    file.replace([2]);
    let mut running = Running::start_in(folder, file.set(Mode::Scan), |_| ());
    eventually("it has lapsed", || trouble(&running).contains("forestall ids confirm"));
    block_on(running.writer().confirm()).unwrap();
    settles(&running.reader(), &["2"], &["100"]);
    assert_eq!(trouble(&running), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_rows_are_known_when_a_sync_returns() {
    let postgres = Postgres::with(TABLE);
    let mut running = Running::start(postgres.set("t", KeyType::Int, Mode::Follow));
    reads_its_writes(&mut running, |id| match id % 2 {
        0 => postgres.run(&format!("INSERT INTO t VALUES ({id})")),
        _ => postgres.run(&format!("UPDATE t SET id = {id} WHERE id = {id} - 1")),
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_that_is_only_scanned_gives_no_claims_unless_the_delay_is_accepted() {
    let postgres = Postgres::with(&format!("{TABLE} GRANT SELECT ON t TO ME"));
    let mut scanned = postgres.set("t", KeyType::Int, Mode::Scan);
    scanned.terms.staleness = None;
    let running = Running::start(scanned);
    running.await_scan();
    assert_says(&trouble(&running), "set `staleness`");

    let mut by_default = postgres.set_as_role("", Mode::Follow, PASSWORD);
    by_default.is_following_optional = true;
    let mut running = Running::start(by_default);
    running.await_scan();
    assert_says(&trouble(&running), "the change stream");
    postgres.run("ALTER ROLE ME REPLICATION");
    settles(&running.reader(), &["1"], &["2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_rows_count_only_while_they_meet_the_condition() {
    let postgres = Postgres::with(
        "CREATE TABLE t (id int PRIMARY KEY, is_deleted bool);
         INSERT INTO t VALUES (1, false), (2, true), (3, true), (4, NULL), (5, true);
         CREATE VIEW v AS SELECT * FROM t",
    );
    let of_view = postgres.set("v WHERE NOT is_deleted", KeyType::Int, Mode::Scan);
    settles(&Running::start(of_view).reader(), &["1"], &["2", "4"]);

    let mut running =
        Running::start(postgres.set("t WHERE NOT is_deleted", KeyType::Int, Mode::Follow));
    let reader = running.reader();
    let writer = running.writer();
    settles(&reader, &["1"], &["2", "3", "4", "5"]);
    for (id, statement) in [
        ("2", "UPDATE t SET is_deleted = false WHERE id = 2"),
        ("3", "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET is_deleted = false WHERE id = 3"),
        ("5", "DROP VIEW v; ALTER TABLE t DROP is_deleted, ADD is_deleted bool DEFAULT false"),
    ] {
        settles(&reader, &["1"], &[id]);
        postgres.run(statement);
        block_on(writer.sync()).unwrap();
        assert!(reader.may_contain(id), "{statement}");
    }
    let misspelled = postgres.set("t WHERE NOT deleted", KeyType::Int, Mode::Follow);
    assert_says(&Running::fatal_error(misspelled), "`where`: column \"deleted\" does not exist");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_takes_the_urls_that_psql_takes() {
    let postgres = Postgres::with(
        "CREATE SCHEMA shop; CREATE TABLE shop.t (id int); INSERT INTO shop.t VALUES (1)",
    );
    let port = server().port();
    let ca = variable("TEST_POSTGRES_CA");
    let closed = forestall_testing::free_address();
    for (hosts, query, has_tls) in [
        (format!("{closed},127.0.0.1:{port}"), "connect_timeout=10".to_owned(), false),
        (server().to_string(), "sslmode=prefer&target_session_attrs=read-write".to_owned(), true),
        (server().to_string(), "sslmode=require".to_owned(), true),
        (
            format!("other.invalid:{port}"),
            format!("hostaddr=127.0.0.1&sslmode=verify-ca&sslrootcert={ca}"),
            true,
        ),
    ] {
        let database_name = &postgres.name;
        let name = format!("app{}", fastrand::u32(..));
        let url = format!(
            "postgresql://postgres@{hosts}/{database_name}?{query}&application_name={name}\
             &options=-c%20search_path%3Dshop"
        );
        let password = variable("TEST_POSTGRES_PASSWORD");
        let mut running =
            Running::start(database(&url, "t", KeyType::Int, Mode::Follow, Some(&password)));
        settles(&running.reader(), &["1"], &["2"]);
        let ours = format!("application_name = '{name}' AND ssl = {has_tls}");
        let sessions = format!("pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE {ours}");
        assert!(postgres.admin.count(&sessions) > 0, "{url}");
    }
    let url = format!(
        "postgres://postgres@other.invalid:{port}/postgres?hostaddr=127.0.0.1&sslrootcert={ca}"
    );
    assert_says(
        &Running::fatal_error(database(&url, "t", KeyType::Int, Mode::Scan, None)),
        "check the host",
    );
}

#[test]
fn deletions_make_readers_download_a_large_filter_only_when_they_add_up() {
    let file = IdFile::new(0..40_000);
    let mut set = file.set(Mode::Scan);
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    let reader = running.reader();
    let replace = |ids: std::ops::Range<u64>| {
        let last = (ids.end - 1).to_string();
        file.replace(ids);
        settles(&reader, &[&last], &[]);
    };
    replace(40..40_001);
    replace(3000..40_002);
    assert_eq!((reader.status().downloads, running.metric("downloads")), (1, 1.0));
    replace(8000..40_003);
    settles(&reader, &["8000"], &["0", "7999"]);
}

#[test]
fn a_ticket_ends_by_itself_only_in_a_live_set() {
    let file = IdFile::new([1]);
    let start = |mode| {
        let mut set = file.set(mode);
        set.terms.limits.ticket_ttl = ms(300);
        let running = Running::start(set);
        block_on(running.writer().announce(&Ticket::new(), [7])).unwrap();
        running
    };
    let strict = start(Mode::Strict);
    let mut live = start(Mode::Scan);
    settles(&live.reader(), &["1"], &["7"]);
    assert_eq!([&live, &strict].map(|running| running.metric("ticket_ids")), [0.0, 1.0]);
}

//! PostgreSQL as a source, and each of the ways in which it can hide a row.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use forestall_ids::{Answer, KeyType, Mode, Reader};
use forestall_publisher::SetSettings;
use tokio_postgres::{Client, Config, NoTls};

use crate::relay::Relay;
use crate::support::*;

pub(crate) const TABLE: &str =
    "CREATE TABLE t (id bigint PRIMARY KEY, name text); INSERT INTO t VALUES (1);";
const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); INSERT INTO t VALUES (1);
    CREATE TABLE high (name text, id int PRIMARY KEY); INSERT INTO high VALUES ('x', 100);";
const ATTACH: &str = "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (100) TO (200);";
const STALENESS: Duration = Duration::from_secs(1);

/// A database of the test's own, and a role with the same name and no rights.
pub(crate) struct Postgres {
    pub(crate) name: String,
    pub(crate) admin: Session,
}

#[derive(Clone)]
pub(crate) struct Session(pub(crate) Arc<Client>);

pub(crate) fn server() -> SocketAddr {
    ([127, 0, 0, 1], variable("TEST_POSTGRES_PORT").parse().unwrap()).into()
}

impl Session {
    pub(crate) fn open(database: &str) -> Session {
        Session::open_at(server(), database)
    }

    pub(crate) fn open_at(address: SocketAddr, database: &str) -> Session {
        let mut config = Config::new();
        config.user("postgres").password(variable("TEST_POSTGRES_PASSWORD")).dbname(database);
        block_on(async {
            let socket = tokio::net::TcpStream::connect(address).await.unwrap();
            let (client, connection) = config.connect_raw(socket, NoTls).await.unwrap();
            tokio::spawn(connection);
            Session(Arc::new(client))
        })
    }

    #[track_caller]
    pub(crate) fn run(&self, sql: &str) {
        block_on(self.0.batch_execute(sql)).unwrap();
    }

    pub(crate) fn count(&self, from: &str) -> i64 {
        block_on(self.0.query_one(&format!("SELECT count(*) FROM {from}"), &[])).unwrap().get(0)
    }
}

impl Postgres {
    /// `sql` calls the role `ME`.
    pub(crate) fn with(sql: &str) -> Postgres {
        Postgres::encoded("UTF8", sql)
    }

    fn encoded(encoding: &str, sql: &str) -> Postgres {
        let name = format!("test_{:x}", fastrand::u64(..));
        let first = Session::open("postgres");
        first.run(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding}"));
        first.run(&format!("CREATE ROLE {name} LOGIN PASSWORD 'p@ss: wörd'"));
        let postgres = Postgres { admin: Session::open(&name), name };
        postgres.run(sql);
        postgres
    }

    #[track_caller]
    pub(crate) fn run(&self, sql: &str) {
        self.admin.run(&sql.replace(" ME", &format!(" {}", self.name)));
    }

    pub(crate) fn set_at(
        &self,
        address: SocketAddr,
        table: &str,
        key_type: KeyType,
        mode: Mode,
    ) -> SetSettings {
        let url = format!("postgres://postgres@{address}/{}", self.name);
        let mut set =
            database(&url, table, key_type, mode, Some(&variable("TEST_POSTGRES_PASSWORD")));
        if mode == Mode::Follow {
            // What a test then sees came by the stream, or by a rescan that a change set off.
            set.terms.every = NEVER;
            set.terms.staleness = Some(STALENESS);
        }
        set
    }

    pub(crate) fn set(&self, table: &str, key_type: KeyType, mode: Mode) -> SetSettings {
        self.set_at(server(), table, key_type, mode)
    }

    pub(crate) fn set_as_role(
        &self,
        query: &str,
        mode: Mode,
        password: Option<&str>,
    ) -> SetSettings {
        let url = format!("postgres://{0}@{1}/{0}{query}", self.name, server());
        database(&url, "t", KeyType::Int, mode, password)
    }

    pub(crate) fn follow(&self) -> (Running, Reader) {
        let mut running = Running::start(self.set("t", KeyType::Int, Mode::Follow));
        let reader = running.reader();
        (running, reader)
    }
}

pub(crate) const PASSWORD: Option<&str> = Some("p@ss: wörd");

/// For an id that was committed just now: it is never absent past the bound, and passes in the end.
#[track_caller]
fn is_never_refused_late(reader: &Reader, id: &str) {
    let committed = Instant::now();
    eventually(&format!("{id} passes under a claim"), || {
        let is_late = committed.elapsed() > STALENESS;
        let answer = reader.check(id);
        assert!(answer != Answer::Absent || !is_late, "{id} is absent past the bound");
        answer == Answer::Passes && !reader.may_contain("999999")
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commits_out_of_order_are_all_streamed() {
    let postgres = Postgres::with(TABLE);
    let (running, reader) = postgres.follow();
    let late = Session::open(&postgres.name);
    late.run("BEGIN; INSERT INTO t VALUES (100)");
    postgres.run("INSERT INTO t VALUES (101)");
    is_never_refused_late(&reader, "101");
    late.run("COMMIT");
    is_never_refused_late(&reader, "100");
    postgres.run("INSERT INTO t SELECT generate_series(1000, 1900)");
    settles(&reader, &["1000", "1900"], &["1901"]);
    assert_eq!(running.metric("scans"), 1.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_update_of_the_key_adds_the_new_key() {
    let other_key =
        "CREATE TABLE t (n serial PRIMARY KEY, id int, name text); INSERT INTO t (id) VALUES (1);";
    let full = format!("{other_key} ALTER TABLE t REPLICA IDENTITY FULL");
    for sql in [TABLE, other_key, &full] {
        let postgres = Postgres::with(sql);
        let (running, reader) = postgres.follow();
        postgres.run("UPDATE t SET name = 'x'; UPDATE t SET id = 2");
        is_never_refused_late(&reader, "2");
        assert_eq!(running.metric("scans"), 1.0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_attached_partition_is_rescanned_and_then_followed() {
    let postgres = Postgres::with(PARTITIONED);
    let (_running, reader) = postgres.follow();
    postgres.run(ATTACH);
    is_never_refused_late(&reader, "100");
    postgres.run("INSERT INTO t VALUES (101)");
    is_never_refused_late(&reader, "101");
    // The same partitions as before, with a row that came in while one was away.
    postgres.run(&format!(
        "ALTER TABLE t DETACH PARTITION high; INSERT INTO high VALUES ('', 102); {ATTACH}"
    ));
    is_never_refused_late(&reader, "102");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_that_an_alter_rewrites_are_rescanned() {
    let postgres = Postgres::with(TABLE);
    let (_running, reader) = postgres.follow();
    postgres.run("ALTER TABLE t ALTER id TYPE bigint USING id + 1000");
    is_never_refused_late(&reader, "1001");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_swapped_in_by_rename_is_rescanned_and_then_followed() {
    let postgres = Postgres::with(&format!(
        "{TABLE} CREATE TABLE next (id int PRIMARY KEY); INSERT INTO next VALUES (2)"
    ));
    let (_running, reader) = postgres.follow();
    postgres.run("ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t");
    is_never_refused_late(&reader, "2");
    postgres.run("INSERT INTO t VALUES (3); INSERT INTO old VALUES (4)");
    settles(&reader, &["3"], &["1", "4"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_comes_in_while_the_table_has_another_name_or_identity_is_found() {
    let postgres = Postgres::with(TABLE);
    let (_running, reader) = postgres.follow();
    postgres.run("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (2); ALTER TABLE u RENAME TO t");
    is_never_refused_late(&reader, "2");
    postgres.run("ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = 3 WHERE id = 2; ALTER TABLE t ADD PRIMARY KEY (id)");
    is_never_refused_late(&reader, "3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_rewritten_after_the_snapshot_is_not_published_as_empty() {
    let postgres = Postgres::with(TABLE);
    let relay = Relay::to(server());
    let admin = postgres.admin.clone();
    relay.before("SAVEPOINT page", move || admin.run("ALTER TABLE t ALTER id TYPE int"));
    let mut set = postgres.set_at(relay.address, "t", KeyType::Int, Mode::Follow);
    // Heartbeats are then a second apart, so it is the scan that must notice.
    set.terms.staleness = Some(NEVER);
    let mut running = Running::start(set);
    eventually("a scan is published", || {
        let health = running.health();
        let is_published = health["snapshot_bytes"] != 0;
        assert!(!is_published || health["rows"] == 1, "{health}");
        is_published
    });
    assert!(running.metric("source_failures") > 0.0);
    settles(&running.reader(), &["1"], &["2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn row_level_security_is_an_error_and_not_a_short_scan() {
    let postgres = Postgres::with(&format!(
        "{TABLE} GRANT SELECT ON t TO ME; ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    ));
    assert_says(&Running::fatal_error(postgres.set_as_role("", Mode::Scan, PASSWORD)), "BYPASSRLS");
    postgres.run("ALTER ROLE ME BYPASSRLS");
    settles(
        &Running::start(postgres.set_as_role("", Mode::Scan, PASSWORD)).reader(),
        &["1"],
        &["2"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_is_not_streamed_can_be_scanned_but_not_followed() {
    let postgres = Postgres::with(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE VIEW v AS SELECT id FROM t;
         CREATE UNLOGGED TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)",
    );
    for (table, words) in [("v", "streams nothing"), ("u", "streams nothing")] {
        assert_says(&Running::fatal_error(postgres.set(table, KeyType::Int, Mode::Follow)), words);
        settles(
            &Running::start(postgres.set(table, KeyType::Int, Mode::Scan)).reader(),
            &["1"],
            &["0"],
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_generated_key_in_a_table_without_a_replica_identity_is_followed() {
    let postgres =
        Postgres::with("CREATE TABLE t (n int, id int GENERATED ALWAYS AS (n + 1) STORED)");
    let (running, reader) = postgres.follow();
    postgres.run("INSERT INTO t VALUES (1); UPDATE t SET n = 2");
    is_never_refused_late(&reader, "3");
    assert_eq!(running.metric("scans"), 1.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_is_followed_in_a_database_that_is_not_in_utf_8() {
    let postgres = Postgres::encoded("LATIN1", "CREATE TABLE \"café\" (id text PRIMARY KEY)");
    let mut running = Running::start(postgres.set("café", KeyType::Text, Mode::Follow));
    let reader = running.reader();
    postgres.run("INSERT INTO \"café\" VALUES ('crème d''or')");
    settles(&reader, &["crème d'or"], &["creme"]);
    assert_eq!(running.metric("scans"), 1.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_waits_for_a_standby_is_not_lost_by_a_rebuild() {
    let postgres = Postgres::with(TABLE);
    let mut set = postgres.set("t", KeyType::Int, Mode::Follow);
    set.terms.every = ms(100);
    let mut running = Running::start(set);
    let reader = running.reader();
    let writer = Session::open(&postgres.name);
    writer.run("SET synchronous_commit = on");
    let commit = std::thread::spawn(move || writer.run("INSERT INTO t VALUES (2)"));
    settles(&reader, &["2"], &["3"]);
    assert_eq!(postgres.admin.count("t"), 1, "the row is streamed, but not visible");

    // Rebuilds that did not see the row would drop it now.
    let start = Instant::now();
    while start.elapsed() < ms(1500) {
        assert!(reader.may_contain("2"));
        std::thread::sleep(ms(2));
    }
    postgres.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = current_database()");
    commit.join().unwrap();
    running.await_scan();
    settles(&running.reader(), &["1", "2"], &["3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_scan_waits_for_the_tables_open_transactions() {
    let postgres = Postgres::with(TABLE);
    let relay = Relay::to(server());
    let open = Session::open(&postgres.name);
    let (waiting, waits) = mpsc::channel();
    open.run("BEGIN; INSERT INTO t VALUES (2)");
    relay.before("FROM pg_locks", move || waiting.send(()).unwrap());
    let mut set = postgres.set_at(relay.address, "t", KeyType::Int, Mode::Strict);
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    waits.recv_timeout(TIMEOUT).unwrap();
    std::thread::sleep(ms(300));
    open.run("COMMIT");
    settles(&running.reader(), &["1", "2"], &["3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn claims_lapse_while_the_database_is_away_and_no_slot_outlives_the_publisher() {
    for mode in [Mode::Follow, Mode::Scan] {
        let postgres = Postgres::with(TABLE);
        let relay = Relay::to(server());
        relay.point_at(None);
        let mut running = Running::start(postgres.set_at(relay.address, "t", KeyType::Int, mode));
        eventually("it has tried", || running.metric("source_failures") > 0.0);
        relay.point_at(Some(server()));
        let reader = running.reader();

        relay.point_at(None);
        postgres.run("INSERT INTO t VALUES (2)");
        eventually("the claim ends", || reader.check("3") == Answer::NoClaim);
        relay.point_at(Some(server()));
        settles(&reader, &["1", "2"], &["3"]);

        drop(running);
        let slots = "pg_replication_slots WHERE database = current_database()";
        eventually("the slots are gone", || postgres.admin.count(slots) == 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn uuids_and_text_are_scanned_and_streamed_alike() {
    let [old, new, other] =
        ["a", "b", "c"].map(|first| format!("{first}0112233-4455-6677-8899-aabbccddeeff"));
    let postgres = Postgres::with(&format!(
        r#"CREATE DOMAIN sku AS varchar(20); CREATE SCHEMA shop;
           CREATE TABLE shop."Item" (id uuid PRIMARY KEY, "Sku" sku);
           INSERT INTO shop."Item" VALUES ('{old}', 'Café')"#
    ));
    let mut uuids = Running::start(postgres.set("shop.\"Item\"", KeyType::Uuid, Mode::Follow));
    let mut texts = Running::start(postgres.set("shop.\"Item\":Sku", KeyType::Text, Mode::Follow));
    let by_uuid = uuids.reader();
    let by_text = texts.reader();
    postgres.run(&format!(r#"INSERT INTO shop."Item" VALUES ('{new}', '商品 🙂')"#));
    settles(&by_uuid, &[&old, &new.to_uppercase()], &[&other]);
    settles(&by_text, &["Café", "商品 🙂"], &["café"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_table_column_or_type_is_named() {
    let postgres = Postgres::with(
        "CREATE EXTENSION citext;
         CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE t (id int, a citext, b char(9), c text COLLATE loose, d date)",
    );
    for (column, words) in [
        ("no such", "set `table` to one of t"),
        ("t:ident", "set `column` to one of id, a, b, c, d"),
        ("t", "`key` must be int, not text"),
        ("t:a", "is citext"),
        ("t:b", "padded"),
        ("t:c", "non-deterministic"),
        ("t:d", "is of type date"),
    ] {
        assert_says(&Running::fatal_error(postgres.set(column, KeyType::Text, Mode::Scan)), words);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_missing_right_is_named_until_a_plain_role_follows_over_tls() {
    let postgres = Postgres::with(TABLE);
    let tls = format!("?sslmode=verify-full&sslrootcert={}", variable("TEST_POSTGRES_CA"));
    let fault = |query: &str, password| {
        Running::fatal_error(postgres.set_as_role(query, Mode::Follow, password))
    };
    assert_says(&fault("?sslmode=verify-full", PASSWORD), "?sslrootcert=");
    assert_says(&fault(&tls, None), "FORESTALL_SOURCE_PASSWORD");
    let wrong = fault(&tls, Some("hunter2"));
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hunter2"));

    assert_says(&fault(&tls, PASSWORD), "REPLICATION");
    postgres.run("ALTER ROLE ME REPLICATION");
    assert_says(&fault(&tls, PASSWORD), "GRANT");
    postgres.run("GRANT SELECT (id) ON t TO ME");

    let mut running = Running::start(postgres.set_as_role(&tls, Mode::Follow, PASSWORD));
    settles(&running.reader(), &["1"], &["2"]);
    let ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = current_database()";
    assert!(postgres.admin.count(&format!("{ours} AND ssl")) >= 2);
    assert_eq!(postgres.admin.count(&format!("{ours} AND NOT ssl")), 0);
}

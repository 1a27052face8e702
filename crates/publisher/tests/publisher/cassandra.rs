//! Cassandra as a source.

use forestall_ids::{KeyType, Mode};
use forestall_publisher::{Condition, Database, SetSettings, Source};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use crate::support::*;

/// A keyspace of the test's own.
struct Cassandra {
    keyspace: String,
    session: Session,
}

fn node() -> String {
    format!("127.0.0.1:{}", variable("TEST_CASSANDRA_PORT"))
}

impl Cassandra {
    fn with(copies: u8, statements: &[&str]) -> Cassandra {
        let builder = SessionBuilder::new().known_node(node()).user("cassandra", "cassandra");
        let session = block_on(builder.fetch_schema_metadata(false).build()).unwrap();
        let cassandra = Cassandra { keyspace: format!("test_{:x}", fastrand::u64(..)), session };
        let copies = format!("{{'class': 'SimpleStrategy', 'replication_factor': {copies}}}");
        cassandra.run(&format!("CREATE KEYSPACE KS WITH replication = {copies}"));
        statements.iter().for_each(|statement| cassandra.run(statement));
        cassandra
    }

    /// `cql` calls the keyspace `KS`.
    fn run(&self, cql: &str) {
        block_on(self.session.query_unpaged(cql.replace("KS", &self.keyspace), ())).unwrap();
    }

    fn set_as(
        &self,
        user: &str,
        password: &str,
        query: &str,
        table: &str,
        key: KeyType,
    ) -> SetSettings {
        let url = format!("cassandra://{user}@{}/{}{query}", node(), self.keyspace);
        let mut set = database(&url, table, key, Mode::Scan, Some(password));
        set.terms.staleness = Some(NEVER);
        set
    }

    fn set(&self, query: &str, table: &str, key: KeyType) -> SetSettings {
        self.set_as("cassandra", "cassandra", query, table, key)
    }
}

#[test]
fn a_condition_is_refused() {
    let condition = Condition::parse("state = 'live'").unwrap();
    let database = Database {
        url: "cassandra://127.0.0.1/shop",
        table: "t",
        column: "id",
        condition: Some(&condition),
        key_type: KeyType::Int,
        password_file: None,
        base: std::path::Path::new("."),
    };
    assert_says(&Source::database(database).unwrap_err(), "cannot scan with a `where`");
}

#[test]
#[ignore = "needs Cassandra"]
fn every_range_and_every_page_is_read() {
    let cassandra = Cassandra::with(
        1,
        &["CREATE TABLE KS.t (a int, b int, id bigint, PRIMARY KEY ((a, b), id))"],
    );
    // One partition is longer than two pages, and the others lie all round the ring.
    let rows: Vec<_> = (0..13_000).map(|id| (if id < 11_000 { 0 } else { id }, id)).collect();
    for batch in rows.chunks(200) {
        let insert =
            |(a, id): &(i32, i32)| format!("INSERT INTO KS.t (a, b, id) VALUES ({a}, 0, {id});");
        cassandra.run(&format!(
            "BEGIN UNLOGGED BATCH {} APPLY BATCH",
            batch.iter().map(insert).collect::<String>()
        ));
    }
    let mut running = Running::start(cassandra.set("", "t", KeyType::Int));
    let reader = running.reader();
    assert_eq!(running.metric("rows"), 13_000.0);
    let all: Vec<_> = (0..13_000).map(|id| id.to_string()).collect();
    settles(&reader, &all.iter().map(String::as_str).collect::<Vec<_>>(), &["13000", "-1"]);
}

#[test]
#[ignore = "needs Cassandra"]
fn uuids_and_text_come_and_go_over_tls() {
    let [old, new] = ["a", "b"].map(|first| format!("{first}0112233-4455-6677-8899-aabbccddeeff"));
    let cassandra = Cassandra::with(
        1,
        &[
            "CREATE TABLE KS.t (id uuid PRIMARY KEY, name text)",
            &format!("INSERT INTO KS.t (id, name) VALUES ({old}, 'Café')"),
        ],
    );
    let tls = format!(
        "?parallel=2&consistency=local_quorum&datacenter=datacenter1&sslrootcert={}",
        variable("TEST_CASSANDRA_CA")
    );
    settles(
        &Running::start(cassandra.set(&tls, "T:name", KeyType::Text)).reader(),
        &["Café"],
        &["café"],
    );
    let mut running = Running::start(cassandra.set(&tls, "t", KeyType::Uuid));
    let reader = running.reader();
    settles(&reader, &[&old], &[&new]);
    cassandra.run(&format!("INSERT INTO KS.t (id) VALUES ({new})"));
    cassandra.run(&format!("DELETE FROM KS.t WHERE id = {old}"));
    settles(&reader, &[&new], &[&old]);
}

#[test]
#[ignore = "needs Cassandra"]
fn a_scan_that_cannot_reach_enough_copies_is_not_published() {
    let cassandra = Cassandra::with(3, &["CREATE TABLE KS.t (id int PRIMARY KEY)"]);
    let running = Running::start(cassandra.set("?consistency=quorum", "t", KeyType::Int));
    eventually("a scan has failed", || running.metric("source_failures") > 0.0);
    assert_eq!(running.metric("scans"), 0.0);
    settles(
        &Running::start(cassandra.set("?consistency=one", "t", KeyType::Int)).reader(),
        &[],
        &["1"],
    );
}

#[test]
#[ignore = "needs Cassandra"]
fn a_wrong_table_column_type_password_right_or_authority_is_named() {
    let cassandra = Cassandra::with(
        1,
        &[
            "CREATE TABLE KS.t (id uuid PRIMARY KEY, made date)",
            "CREATE ROLE KS WITH LOGIN = true AND PASSWORD = 'secret'",
        ],
    );
    let role = |password| cassandra.set_as(&cassandra.keyspace, password, "", "t", KeyType::Uuid);
    for (set, words) in [
        (cassandra.set("", "other.t", KeyType::Uuid), "there is no keyspace \"other\""),
        (cassandra.set("", "u", KeyType::Uuid), "set `table` to one of t"),
        (cassandra.set("", "t:ident", KeyType::Uuid), "set `column` to one of"),
        (cassandra.set("", "t", KeyType::Int), "`key` must be uuid"),
        (cassandra.set("", "t:made", KeyType::Int), "is of type date"),
        (cassandra.set("?sslmode=require", "t", KeyType::Uuid), "?sslrootcert="),
        (
            cassandra.set("?datacenter=moon", "t", KeyType::Uuid),
            "no datacenter \"moon\"; set ?datacenter= to one of datacenter1",
        ),
        (role("hunter2"), "FORESTALL_SOURCE_PASSWORD"),
        (role("secret"), "GRANT SELECT"),
    ] {
        assert_says(&Running::fatal_error(set), words);
    }
}

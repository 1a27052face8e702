//! MySQL and MariaDB as a source: connections, key types and scans.

use forestall_ids::{KeyType, Mode, Reader};
use forestall_publisher::SetSettings;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use parking_lot::{Mutex, MutexGuard};

use crate::support::*;

pub(crate) const TABLE: &str =
    "CREATE TABLE t (name text, id bigint PRIMARY KEY); INSERT INTO t (id) VALUES (1);";
const PASSWORD: &str = "p@ss: word";

/// Tests share the server's binlog and global variables, so they take turns.
static SERVER: Mutex<()> = Mutex::new(());

/// A database of the test's own, and a user with the same name and no rights.
pub(crate) struct Mysql {
    pub(crate) name: String,
    pub(crate) admin: Session,
    pub(crate) is_mariadb: bool,
    _turn: MutexGuard<'static, ()>,
}

pub(crate) struct Session(Mutex<Conn>);

impl Session {
    pub(crate) fn open(database: &str) -> Session {
        let options = OptsBuilder::default()
            .socket(Some(variable("TEST_MYSQL_SOCKET")))
            .user(Some("admin"))
            .pass(Some(variable("TEST_MYSQL_PASSWORD")))
            .db_name(Some(database));
        Session(Mutex::new(block_on(Conn::new(options)).unwrap()))
    }

    /// Runs statements that end with `;`. The error is the server's code and message.
    pub(crate) fn try_run(&self, sql: &str) -> Result<(), String> {
        for statement in sql.split(';').filter(|statement| !statement.trim().is_empty()) {
            block_on(self.0.lock().query_drop(statement)).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    #[track_caller]
    pub(crate) fn run(&self, sql: &str) {
        assert_eq!(self.try_run(sql), Ok(()), "{sql}");
    }

    pub(crate) fn column(&self, sql: &str) -> Vec<String> {
        block_on(self.0.lock().query(sql)).unwrap()
    }
}

impl Mysql {
    pub(crate) fn with(sql: &str) -> Mysql {
        let turn = SERVER.lock();
        let name = format!("test_{:x}", fastrand::u64(..));
        let admin = Session::open("mysql");
        admin.run(&format!(
            "CREATE DATABASE {name}; USE {name}; CREATE USER {name} IDENTIFIED BY '{PASSWORD}'"
        ));
        let is_mariadb = admin.column("SELECT VERSION()")[0].contains("MariaDB");
        let mysql = Mysql { name, admin, is_mariadb, _turn: turn };
        mysql.run(sql);
        mysql
    }

    /// `sql` calls the user `MYSELF`, and the collation that compares bytes `BYTEWISE`.
    #[track_caller]
    pub(crate) fn run(&self, sql: &str) {
        let bytewise = if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        self.admin.run(&sql.replace("MYSELF", &self.name).replace("BYTEWISE", bytewise));
    }

    fn url(&self, user: &str, query: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}/{}{query}", variable("TEST_MYSQL_PORT"), self.name)
    }

    pub(crate) fn set(&self, table: &str, key_type: KeyType, mode: Mode) -> SetSettings {
        let password = variable("TEST_MYSQL_PASSWORD");
        let mut set = database(&self.url("admin", ""), table, key_type, mode, Some(&password));
        if mode == Mode::Follow {
            // What a test then sees came by the stream, or by a rescan that a change set off.
            set.terms.every = NEVER;
            set.terms.staleness = Some(ms(1000));
            set.terms.lease = ms(300);
        }
        set
    }

    pub(crate) fn set_as_user(&self, query: &str, mode: Mode) -> SetSettings {
        database(&self.url(&self.name, query), "t", KeyType::Int, mode, Some(PASSWORD))
    }

    /// Lets the user see whether the server is a replica.
    pub(crate) fn grant_monitoring(&self) {
        let right = if self.is_mariadb { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
        self.run(&format!("GRANT {right} ON *.* TO MYSELF"));
    }
}

#[track_caller]
pub(crate) fn settles_on(reader: &Reader, present: &[String], absent: &[&str]) {
    settles(reader, &present.iter().map(String::as_str).collect::<Vec<_>>(), absent);
}

/// Fills `t` with the ids from 1 to 2 to the power of `doublings`. It starts with 1 alone.
pub(crate) fn double(mysql: &Mysql, doublings: u32) {
    for step in 0..doublings {
        mysql.run(&format!("INSERT INTO t (id) SELECT id + {} FROM t", 1 << step));
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn every_page_is_read_whatever_the_servers_defaults() {
    let mysql = Mysql::with(TABLE);
    double(&mysql, 13);
    mysql.run("SET GLOBAL sql_select_limit = 1, GLOBAL autocommit = 0");
    let mut running = Running::start(mysql.set("t", KeyType::Int, Mode::Scan));
    let reader = running.reader();
    mysql.run("SET GLOBAL sql_select_limit = DEFAULT, GLOBAL autocommit = 1");
    assert_eq!(running.metric("rows"), 8192.0);
    let all: Vec<_> = (1..=8192).map(|id| id.to_string()).collect();
    settles_on(&reader, &all, &["0", "8193"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn pages_of_text_and_uuids_leave_no_gap() {
    let mysql = Mysql::with(TABLE);
    double(&mysql, 11);
    let uuid =
        "INSERT(INSERT(INSERT(INSERT(MD5(id), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')";
    let uuid = if mysql.is_mariadb {
        // Both kinds that MariaDB sorts differently.
        format!("INSERT(INSERT({uuid}, 15, 1, IF(id % 2, '1', '7')), 20, 1, '8')")
    } else {
        "UUID()".to_owned()
    };
    mysql.run(&format!("UPDATE t SET name = {uuid}"));
    let text = "CONCAT(ELT(id % 4 + 1, 'é', 'E', '''', '😀'), id DIV 8, REPEAT(' ', id % 8 DIV 4))";
    let mut cases = vec![
        ("varchar(40) COLLATE BYTEWISE", KeyType::Text, text, text),
        ("varbinary(40)", KeyType::Text, text, text),
        ("varchar(40) CHARSET latin1", KeyType::Int, "id", "id"),
        ("char(36)", KeyType::Uuid, "IF(id % 3, name, UPPER(name))", "name"),
        ("binary(16)", KeyType::Uuid, "UNHEX(REPLACE(name, '-', ''))", "name"),
    ];
    if mysql.is_mariadb {
        cases.push(("uuid", KeyType::Uuid, "name", "name"));
    }
    for (kind, key_type, stored, canonical) in cases {
        mysql.run(&format!(
            "DROP TABLE IF EXISTS u; CREATE TABLE u (id {kind}, KEY (id DESC));
             INSERT INTO u SELECT {stored} FROM t; INSERT INTO u VALUES (NULL)"
        ));
        let all = mysql.admin.column(&format!("SELECT {canonical} FROM t"));
        let mut running = Running::start(mysql.set("u", key_type, Mode::Scan));
        settles_on(&running.reader(), &all, &[]);
        let byte_orders = if kind == "binary(16)" { 2.0 } else { 1.0 };
        assert_eq!(running.metric("rows"), 2048.0 * byte_orders, "{kind}");
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_condition_counts_an_id_if_any_of_its_rows_meets_it() {
    let mysql = Mysql::with(TABLE);
    double(&mysql, 12);
    mysql.run(
        "CREATE TABLE u (id int, state int, KEY (id));
         INSERT INTO u SELECT id DIV 8, id % 8 FROM t WHERE id < 4096; INSERT INTO u VALUES (900, 0)",
    );
    let mut running = Running::start(mysql.set("u WHERE \"state\" = 7", KeyType::Int, Mode::Scan));
    let all: Vec<_> = (0..512).map(|id| id.to_string()).collect();
    settles_on(&running.reader(), &all, &["900"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_column_or_table_that_could_hide_an_id_is_refused() {
    let mysql = Mysql::with(
        "CREATE TABLE t (id int PRIMARY KEY, made date, bare int, folded varchar(9),
             padded varchar(9) COLLATE utf8mb4_bin, fixed char(9) COLLATE BYTEWISE,
             narrow varchar(9) COLLATE latin1_bin, wide char(36) CHARSET utf16, zeros binary(9),
             part varbinary(99), KEY (part(9)), KEY (id, bare));
         CREATE VIEW v AS SELECT id FROM t; CREATE TABLE m (id int PRIMARY KEY) ENGINE = MyISAM",
    );
    for (table, key_type, words) in [
        ("u", KeyType::Int, "set `table` to one of"),
        ("nowhere.t", KeyType::Int, "sees no table"),
        ("v", KeyType::Int, "name a plain table"),
        ("m", KeyType::Int, "ENGINE = InnoDB"),
        ("t:ident", KeyType::Int, "set `column` to one of id, made"),
        ("t", KeyType::Uuid, "`key` must be int"),
        ("t:made", KeyType::Int, "is of type date"),
        ("t:bare", KeyType::Int, "CREATE INDEX"),
        ("t:part", KeyType::Text, "CREATE INDEX"),
        ("t:folded", KeyType::Text, "takes different texts for equal"),
        ("t:padded", KeyType::Text, "ignores trailing spaces"),
        ("t:fixed", KeyType::Text, "padded char(n)"),
        ("t:zeros", KeyType::Text, "padded binary(9)"),
        ("t:narrow", KeyType::Text, "is in latin1"),
        ("t:wide", KeyType::Uuid, "is in utf16"),
        ("t WHERE gone IS NULL", KeyType::Int, "check `where`"),
    ] {
        assert_says(&Running::fatal_error(mysql.set(table, key_type, Mode::Scan)), words);
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn each_missing_right_is_named_until_the_least_are_granted() {
    let mysql = Mysql::with(TABLE);
    let fault = |mode| Running::fatal_error(mysql.set_as_user("", mode));
    let url = mysql.url(&mysql.name, "");
    let refusal =
        Running::fatal_error(database(&url, "t", KeyType::Int, Mode::Scan, Some("hunter2")));
    assert_says(&refusal, "FORESTALL_SOURCE_PASSWORD");
    assert!(!refusal.contains("hunter2"));

    assert_says(&fault(Mode::Scan), "GRANT that to this user");
    mysql.grant_monitoring();
    assert_says(&fault(Mode::Scan), "GRANT SELECT");
    mysql.run("GRANT SELECT ON t TO MYSELF");
    settles(&Running::start(mysql.set_as_user("", Mode::Scan)).reader(), &["1"], &["2"]);

    if mysql.is_mariadb {
        assert_says(&fault(Mode::Follow), "BINLOG MONITOR");
        mysql.run("GRANT BINLOG MONITOR ON *.* TO MYSELF");
    }
    assert_says(&fault(Mode::Follow), "GRANT REPLICATION SLAVE");
    mysql.run("GRANT REPLICATION SLAVE ON *.* TO MYSELF");
    settles(&Running::start(mysql.set_as_user("", Mode::Follow)).reader(), &["1"], &["2"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn the_url_chooses_a_socket_or_tls() {
    let mysql = Mysql::with(&format!("{TABLE} GRANT SELECT ON t TO MYSELF"));
    mysql.grant_monitoring();
    let set = |query: &str| mysql.set_as_user(query, Mode::Scan);
    let socket = format!("?socket={}", variable("TEST_MYSQL_SOCKET"));
    let url = format!("mariadb://{0}@/{0}{socket}", mysql.name);
    let by_socket = database(&url, "t", KeyType::Int, Mode::Scan, Some(PASSWORD));
    settles(&Running::start(by_socket).reader(), &["1"], &["2"]);

    mysql.run("ALTER USER MYSELF REQUIRE SSL");
    assert_says(&Running::fatal_error(set("?ssl-mode=DISABLED")), "Access denied");
    assert_says(&Running::fatal_error(set("?ssl-mode=VERIFY_IDENTITY")), "?ssl-ca=");
    let verified = format!("?ssl-ca={}", variable("TEST_MYSQL_CA"));
    for query in [&verified, "?ssl-mode=required", "?ssl-mode=PREFERRED"] {
        settles(&Running::start(set(query)).reader(), &["1"], &["2"]);
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_replica_is_refused_and_a_primary_that_becomes_one_lapses() {
    let mysql = Mysql::with(TABLE);
    let fault = || Running::fatal_error(mysql.set("t", KeyType::Int, Mode::Scan));
    mysql.run("SET GLOBAL read_only = ON");
    let refusal = fault();
    mysql.run("SET GLOBAL read_only = OFF");
    assert_says(&refusal, "read-only");

    let mut running = Running::start(mysql.set("t", KeyType::Int, Mode::Follow));
    let reader = running.reader();
    // Replication is set up, and never started.
    mysql.run(if mysql.is_mariadb {
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'"
    } else {
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'"
    });
    let refusal = fault();
    eventually("the stream has ended", || running.metric("source_failures") > 0.0);
    eventually("nothing is called absent", || reader.may_contain("2"));
    mysql.run("RESET REPLICA ALL");
    assert_says(&refusal, "is a replica");
    settles(&reader, &["1"], &["2"]);
}

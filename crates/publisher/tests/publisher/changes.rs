//! How soon a set sees its source change, and what it does when most ids go.

use forestall_ids::{Answer, KeyType, Mode, Reader};

use crate::postgres::{PASSWORD, Postgres, TABLE};
use crate::support::*;

/// Commits each id by `insert`, syncs, and looks it up at once.
#[track_caller]
pub(crate) fn reads_its_writes(running: &mut Running, insert: impl Fn(u32)) {
    let (reader, writer) = (running.reader(), running.writer());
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
    let (reader, writer) = (running.reader(), running.writer());
    for _ in 0..20 {
        block_on(writer.sync()).unwrap();
    }
    assert_eq!(running.figure("scans"), 1.0);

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

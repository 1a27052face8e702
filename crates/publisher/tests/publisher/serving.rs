//! Scans, announces and restarts, as readers and writers see them.

use std::io::Write;
use std::num::NonZeroU64;
use std::time::Instant;

use forestall_ids::protocol::wire::TICKETS_LISTED_MAX;
use forestall_ids::{Answer, KeyType, Mode, Options, Reader, Ticket, Writer};
use futures_util::{StreamExt, stream};

use crate::relay::Relay;
use crate::support::*;

#[test]
fn a_growing_set_is_downloaded_once_and_a_delete_brings_a_new_snapshot() {
    let file = IdFile::new(1..=100);
    let mut running = Running::start(file.set(Mode::Scan));
    let reader = running.reader();
    settles(&reader, &["1", "100"], &["0", "101", "-1"]);
    assert_eq!(reader.check("0101"), Answer::OddSpelling);
    assert_eq!(reader.status().key_type, Some(KeyType::Int));

    file.replace(1..=200);
    settles(&reader, &["101", "200"], &["201"]);
    running.await_scan();
    assert_eq!(reader.status().downloads, 1);

    file.replace(2..=200);
    settles(&reader, &["2", "200"], &["1"]);
    assert_eq!(reader.status().downloads, 2);
}

#[test]
fn a_set_that_outgrows_its_filter_gets_a_larger_one_at_once() {
    let file = IdFile::new(1..=10);
    let mut set = file.set(Mode::Strict);
    set.terms.every = NEVER;
    set.terms.rate = 0.001;
    let mut running = Running::start(set);
    let reader = running.reader();
    let before = running.metric("snapshot_bytes");

    file.replace(1..=30_000);
    block_on(running.writer().announce_committed(1..=30_000)).unwrap();
    eventually("the reader has the larger filter", || {
        assert!((1..=30_000).step_by(97).all(|id| reader.may_contain(id.to_string())));
        let passed = (100_000..110_000).filter(|id| reader.may_contain(id.to_string())).count();
        reader.status().filter_bytes as f64 > 5.0 * before && passed < 20
    });
    // The list was sent in parts, so one rebuild may not have been enough.
    eventually("it is within its rate", || running.metric("false_positive_rate") < 0.001);
    assert!((0.2..0.5).contains(&running.metric("fill")));
}

#[test]
fn an_announced_id_passes_at_once_and_through_rebuilds_until_its_ticket_is_closed() {
    let file = IdFile::new([1]);
    let mut running = Running::start(file.set(Mode::Strict));
    let readers = [running.reader(), running.reader()];
    let writer = running.writer();
    let tickets: Vec<_> = (100..200).map(|id| (Ticket::new(), id.to_string())).collect();
    for (ticket, id) in &tickets {
        block_on(writer.announce(ticket, [id])).unwrap();
        assert!(readers.iter().all(|reader| reader.may_contain(id)));
    }
    running.await_scan();
    settles(&running.reader(), &["100", "199"], &["200"]);
    assert_eq!(block_on(writer.open_tickets()).unwrap()[0], tickets[0].0);

    block_on(writer.done(tickets.iter().skip(1).map(|(ticket, _)| ticket))).unwrap();
    settles(&readers[0], &["1", "100"], &["101", "199"]);
}

#[test]
fn a_ticket_outlasts_a_restart_and_announces_then_wait_out_the_old_claims() {
    let file = IdFile::new([1]);
    let first = Running::start(file.set(Mode::Strict));
    let relay = Relay::to(first.address());
    let reader = Reader::start(&url_at(relay.address), &Options::new().register("far")).unwrap();
    block_on(first.writer().announce(&Ticket::new(), [7])).unwrap();
    settles(&reader, &["7"], &["8"]);

    // The reader keeps its claim, and the new publisher has never heard of it.
    relay.point_at(None);
    let Running { publisher, folder } = first;
    drop(publisher);
    let mut set = file.set(Mode::Strict);
    set.terms.lease = ms(100);
    let second = Running::start_in(folder, set, |_| ());
    block_on(second.writer().announce_committed([8])).unwrap();
    assert_eq!(reader.check("8"), Answer::NoClaim);

    relay.point_at(Some(second.address()));
    settles(&reader, &["1", "7"], &["9"]);
}

#[test]
fn writers_wait_out_a_silent_reader_but_not_one_that_left_or_never_registered() {
    let file = IdFile::new([1]);
    let mut running = Running::start(file.set(Mode::Strict));
    let writer = running.writer();
    block_on(writer.announce_committed([2])).unwrap();
    let relay = Relay::to(running.address());
    let far = Reader::start(&url_at(relay.address), &Options::new().register("far")).unwrap();
    let unregistered = Reader::start(&running.url(), &Options::new()).unwrap();
    assert!(far.wait_for_claim(TIMEOUT) && unregistered.wait_for_claim(TIMEOUT));
    drop(running.reader());
    eventually("only one reader is waited for", || running.metric("readers") == 1.0);

    relay.point_at(None);
    block_on(writer.announce_committed([3])).unwrap();
    assert_eq!(far.check("3"), Answer::NoClaim);
    assert_says(&far.status().trouble.unwrap(), "does not answer");
}

#[test]
fn readers_past_the_cap_get_no_claim_until_a_place_is_free() {
    let file = IdFile::new([1]);
    let mut set = file.set(Mode::Strict);
    set.terms.limits.readers = 1;
    set.terms.lease = NEVER;
    let mut running = Running::start(set);
    let first = running.reader();
    let second = Reader::start(&running.url(), &Options::new().register("second")).unwrap();
    eventually("it is told why", || {
        second.status().trouble.is_some_and(|why| why.contains("max_readers"))
    });
    assert!(second.may_contain("2"));
    drop(first);
    settles(&second, &["1"], &["2"]);
}

#[test]
fn past_the_cap_on_tickets_claims_stop_until_the_writer_is_done() {
    let file = IdFile::new([1]);
    let mut set = file.set(Mode::Strict);
    set.terms.limits.tickets = 2;
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    let reader = running.reader();
    let writer = running.writer();
    // The second write is past twice the cap, so its ids are forgotten.
    for (ids, last) in [(10..13, "12"), (20..90, "89")] {
        let ticket = Ticket::new();
        block_on(writer.announce(&ticket, ids.clone())).unwrap();
        assert!(running.metric("ticket_ids") <= 4.0);
        eventually("the claim ends", || reader.check("2") == Answer::NoClaim);
        file.replace(ids);
        block_on(writer.done([&ticket])).unwrap();
        settles(&reader, &[last], &["2"]);
    }
}

#[test]
fn no_number_of_leaked_tickets_stops_a_write_and_the_forgotten_stop_claims_across_a_restart() {
    let file = IdFile::new([1]);
    let set = || {
        let mut set = file.set(Mode::Strict);
        set.terms.limits.tickets = 4;
        set
    };
    let first = Running::start(set());
    let writer = first.writer();
    let tickets = [(); 30].map(|()| Ticket::new());
    for (ticket, id) in tickets.iter().zip(10..) {
        block_on(writer.announce(ticket, [id])).unwrap();
        assert!(first.metric("ticket_ids") <= 8.0);
    }
    block_on(writer.done(&tickets[1..])).unwrap();
    let Running { publisher, folder } = first;
    drop(publisher);

    let mut second = Running::start_in(folder, set(), |_| ());
    assert_says(second.send("GET /healthz", "", "").text(), "tickets were left open");
    let open = block_on(second.writer().open_tickets()).unwrap();
    assert!(open.iter().all(|ticket| ticket.to_string().starts_with("forgotten-")), "{open:?}");
    file.replace([1, 10]);
    block_on(second.writer().done(&open)).unwrap();
    let reader = second.reader();
    assert!(reader.may_contain("10"));
    settles(&reader, &["1", "10"], &["11"]);
}

#[test]
fn more_tickets_than_fit_in_one_message_are_all_listed() {
    let file = IdFile::new([1]);
    let mut set = file.set(Mode::Strict);
    set.terms.lease = ms(50);
    let running = Running::start(set);
    let writer = running.writer();
    let count = TICKETS_LISTED_MAX + 1;
    let announce = |id| {
        let writer = writer.clone();
        async move { writer.announce(&Ticket::new(), [id]).await.unwrap() }
    };
    block_on(stream::iter(0..count).for_each_concurrent(100, announce));
    assert_eq!(block_on(writer.open_tickets()).unwrap().len(), count);
}

#[test]
fn a_writer_reaches_every_publisher_and_fails_if_one_is_away() {
    let file = IdFile::new([1]);
    let mut both = [Mode::Strict; 2].map(|mode| Running::start(file.set(mode)));
    let readers = both.each_mut().map(Running::reader);
    let relay = Relay::to(both[1].address());
    let urls = [both[0].url(), url_at(relay.address)];
    let writer = Writer::new(urls, &Options::new().token(TOKEN)).unwrap();
    block_on(writer.announce(&Ticket::new(), ["+05"])).unwrap();
    assert!(readers.iter().all(|reader| reader.may_contain("5")));

    relay.point_at(None);
    assert!(block_on(writer.announce(&Ticket::new(), [6])).unwrap_err().is_temporary());

    // The one that is there gets every part of a long list.
    let writer = Writer::new([url_at(relay.address), both[0].url()], &Options::new().token(TOKEN));
    let before = both[0].metric("announces");
    assert!(block_on(writer.unwrap().announce_committed(100_000..120_000)).is_err());
    assert_eq!(both[0].metric("announces"), before + 2.0);
}

#[test]
fn claims_lapse_while_the_source_is_gone_or_unsound_and_return_with_it() {
    for mode in [Mode::Scan, Mode::Strict] {
        let file = IdFile::new([1]);
        let mut running = Running::start(file.set(mode));
        let reader = running.reader();
        std::fs::remove_file(file.path()).unwrap();
        eventually("the claim ends", || reader.check("2") == Answer::NoClaim);
        eventually("it is unwell", || running.send("GET /healthz", "", "").status == 503);

        file.replace([1, 3]);
        settles(&reader, &["1", "3"], &["2"]);
    }
}

#[test]
fn a_throttled_scan_keeps_its_pace_and_one_of_a_changing_file_is_not_published() {
    let file = IdFile::new(1..=100);
    let mut set = file.set(Mode::Scan);
    set.throttle = NonZeroU64::new(100);
    set.terms.every = NEVER;
    let start = Instant::now();
    let mut running = Running::start(set);
    eventually("the scan has begun", || running.metric("read_rows") > 0.0);
    writeln!(std::fs::File::options().append(true).open(file.path()).unwrap(), "101").unwrap();

    settles(&running.reader(), &["1", "101"], &["102"]);
    assert_eq!(running.metric("source_failures"), 1.0);
    // The failed count, the second count, and the scan.
    assert!(start.elapsed() >= ms(3000));
}

#[test]
fn an_id_that_only_the_reader_knows_outlasts_a_new_snapshot() {
    let file = IdFile::new([1, 2]);
    let mut running = Running::start(file.set(Mode::Scan));
    let reader = running.reader();
    reader.insert("50");
    file.replace([1]);
    settles(&reader, &["1", "50"], &["2"]);
}

#[test]
fn a_url_or_a_name_that_cannot_work_is_refused_at_the_start() {
    for url in [
        "",
        "127.0.0.1:1/sets/a",
        "http://127.0.0.1:1",
        "ftp://127.0.0.1/sets/a",
        "http://127.0.0.1:x/sets/a",
    ] {
        assert_says(&Reader::start(url, &Options::new()).unwrap_err().to_string(), "set's URL");
    }
    let secret = Writer::new(["http://u:hunter2@127.0.0.1/sets/a"], &Options::new()).unwrap_err();
    assert!(!secret.to_string().contains("hunter2"));
    assert!(Reader::start("http://127.0.0.1:1/sets/a", &Options::new().register("a b")).is_err());
    assert!(!format!("{:?}", Options::new().token("hunter2")).contains("hunter2"));
}

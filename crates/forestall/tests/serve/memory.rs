//! The memory cap, as the operating system sees it.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::running::{Running, forestall};

const URLS: usize = 2_000_000;
const CLIENTS: usize = 8;

/// Answers with no body, by turns cacheable and not.
fn empty_answers(stream: &TcpStream) {
    let ends = BufReader::new(stream).lines().map_while(Result::ok).filter(String::is_empty);
    for (_, caching) in ends.zip(["max-age=600", "no-store"].into_iter().cycle()) {
        let answer =
            format!("HTTP/1.1 200 OK\r\ncache-control: {caching}\r\ncontent-length: 0\r\n\r\n");
        (&*stream).write_all(answer.as_bytes()).unwrap();
    }
}

/// Sends this client's share of the URLs, and counts the 200s.
fn ask(address: &str, client: usize) -> usize {
    let stream = TcpStream::connect(address).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut output, padding) = (BufWriter::new(&stream), "x".repeat(2000));
            for n in 0..URLS / CLIENTS {
                write!(output, "GET /{client}/{n}/{padding} HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
            }
        });
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let statuses = lines.filter(|line| line.starts_with("HTTP/")).take(URLS / CLIENTS);
        statuses.filter(|line| line.contains("200")).count()
    })
}

#[test]
#[ignore = "takes minutes; `make test-long` runs it"]
fn two_million_long_urls_with_empty_answers_stay_within_the_cap() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            thread::spawn(|| empty_answers(&stream.unwrap()));
        }
    });
    let home = tempfile::tempdir().unwrap();
    let arguments = ["serve", "--origin", &origin, "--memory", "256MiB", "--workers", "2"];
    let edge = Running::start(&mut forestall(home.path(), &arguments));

    let answered: usize = thread::scope(|scope| {
        let address = &edge.address;
        let clients: Vec<_> = (0..CLIENTS).map(|n| scope.spawn(move || ask(address, n))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });

    let peak_mib = edge.peak_bytes() >> 20;
    println!("the process peaked at {peak_mib} MiB with a cap of 256 MiB");
    assert_eq!(answered, URLS);
    // The program and its connections come on top of the cache.
    assert!(peak_mib < 256 + 64);
}

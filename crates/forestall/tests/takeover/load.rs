//! Takeovers under load, with downloads, WebSockets, writes and purges going on.
//!
//! `FORESTALL_ROUNDS` sets how many. `make test-takeovers` runs 50 on the release build.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use forestall_testing::{env_number, eventually, random};

use crate::client::{Answer, Connection};
use crate::origin::file;
use crate::scene::{Process, Scene};

/// Memory holds the pages and few of the files.
const SETTINGS: &str = "cache = { memory = '32MiB', max_object = '1MiB', admit = 'always' }";
const PAGES: usize = 500;
const FILES: usize = 200;
const FILE_BYTES: usize = 300_000;
const DOWNLOAD_BYTES: usize = 20_000_000;
/// One page is changed for every so many requests, and nothing else needs the origin.
const REQUESTS_PER_CHANGE: u64 = 100;

struct Load<'a> {
    scene: &'a Scene,
    /// For each page, the newest version whose purge has been confirmed.
    published: Vec<AtomicU64>,
    requests: AtomicU64,
    changes: AtomicU64,
    downloads: AtomicU64,
    sockets: AtomicU64,
    failures: Mutex<Vec<Failure>>,
    is_over: AtomicBool,
}

/// Makes one exchange, or several on one connection.
type Client<'a> = fn(&Load<'a>, &mut Rng) -> io::Result<()>;

/// When an exchange began and failed, and how.
type Failure = (Range<Instant>, io::Error);

/// What a run did.
struct Totals {
    requests: u64,
    changes: u64,
    origin_requests: u64,
    origin_bytes: u64,
    failures: Vec<Failure>,
}

impl Load<'_> {
    /// Keeps the load up while `act` runs.
    fn run(scene: &Scene, random: &mut Rng, act: impl FnOnce(&Load<'_>)) -> Totals {
        let load = Load {
            scene,
            published: (0..PAGES).map(|_| 0.into()).collect(),
            requests: 0.into(),
            changes: 0.into(),
            downloads: 0.into(),
            sockets: 0.into(),
            failures: Mutex::default(),
            is_over: false.into(),
        };
        load.warm_up();
        let reads_before = scene.origin.reads();
        let bytes_before = scene.origin.body_bytes();
        let clients: [Client<'_>; 9] = [
            Load::browse,
            Load::browse,
            Load::browse,
            Load::browse,
            Load::ask_once,
            Load::change_a_page,
            Load::download,
            Load::download,
            Load::chat,
        ];
        thread::scope(|scope| {
            for client in clients {
                let mut random = random.fork();
                let load = &load;
                scope.spawn(move || load.repeat(|| client(load, &mut random)));
            }
            let _ending = EndLoad(&load.is_over);
            act(&load);
        });
        load.warm_up();
        let totals = Totals {
            requests: load.requests.into_inner(),
            changes: load.changes.into_inner(),
            origin_requests: scene.origin.reads() - reads_before,
            origin_bytes: scene.origin.body_bytes() - bytes_before,
            failures: load.failures.into_inner().unwrap(),
        };
        println!(
            "{} requests, {} changes, {:?} downloads, {:?} WebSockets; {} failed; the origin sent {} \
             responses with {} bytes",
            totals.requests,
            totals.changes,
            load.downloads,
            load.sockets,
            totals.failures.len(),
            totals.origin_requests,
            totals.origin_bytes
        );
        totals
    }

    /// Afterwards everything is cached, so each change costs the origin exactly one response.
    fn warm_up(&self) {
        let mut client = self.scene.connect();
        for page in 0..PAGES {
            self.read_page(&mut client, page).unwrap();
        }
        let files = (0..FILES).map(|number| format!("/file/{FILE_BYTES}/{number}"));
        for target in files.chain([format!("/file/{DOWNLOAD_BYTES}/large")]) {
            eventually("it is cached", || {
                client.get(&target).unwrap().outcome().starts_with("hit")
            });
            self.scene.has_written(0);
        }
    }

    fn repeat(&self, mut exchange: impl FnMut() -> io::Result<()>) {
        while !self.is_over.load(SeqCst) {
            let began = Instant::now();
            if let Err(error) = exchange() {
                self.failures.lock().unwrap().push((began..Instant::now(), error));
            }
        }
    }

    /// Waits until the clients have made so many more requests.
    fn advance(&self, requests: u64) {
        let before = self.requests.load(SeqCst);
        eventually("the clients are served", || self.requests.load(SeqCst) >= before + requests);
    }

    fn read_page(&self, client: &mut Connection, page: usize) -> io::Result<Answer> {
        let published = self.published[page].load(SeqCst);
        let answer = client.get(&format!("/page/{page}"))?;
        assert!(
            answer.version() >= published,
            "a purge of page {page} was undone: {}",
            answer.head
        );
        Ok(answer)
    }

    fn ask(&self, client: &mut Connection, random: &mut Rng) -> io::Result<Answer> {
        sleep(Duration::from_millis(1));
        self.requests.fetch_add(1, SeqCst);
        if random.u8(..10) > 0 {
            return self.read_page(client, popular_page(random));
        }
        let answer = client.get(&format!("/file/{FILE_BYTES}/{}", random.usize(..FILES)))?;
        assert!(answer.body == file(FILE_BYTES), "{}", answer.head);
        Ok(answer)
    }

    /// Uses one connection for as long as the edge allows.
    fn browse(&self, random: &mut Rng) -> io::Result<()> {
        let mut client = Connection::open(self.scene.address)?;
        while !self.is_over.load(SeqCst) {
            if self.ask(&mut client, random)?.is_last() {
                break;
            }
        }
        Ok(())
    }

    fn ask_once(&self, random: &mut Rng) -> io::Result<()> {
        sleep(Duration::from_millis(5));
        self.ask(&mut Connection::open(self.scene.address)?, random).map(drop)
    }

    /// By a write or by a purge, and then reads it back.
    fn change_a_page(&self, random: &mut Rng) -> io::Result<()> {
        if self.changes.load(SeqCst) * REQUESTS_PER_CHANGE > self.requests.load(SeqCst) {
            sleep(Duration::from_millis(1));
            return Ok(());
        }
        self.changes.fetch_add(1, SeqCst);
        let page = popular_page(random);
        let path = format!("/page/{page}");
        let version = if random.bool() {
            Connection::open(self.scene.address)?.post(&path, "x")?.version()
        } else {
            let version = self.scene.origin.edit(&path);
            let answer = self.scene.try_purge(&path)?;
            assert_eq!(answer.status(), 200, "{}", answer.text());
            version
        };
        self.published[page].store(version, SeqCst);
        self.read_page(&mut Connection::open(self.scene.address)?, page).map(drop)
    }

    /// Takes up to ten seconds, which spans several takeovers.
    fn download(&self, random: &mut Rng) -> io::Result<()> {
        let mut client = Connection::open(self.scene.address)?;
        client.begin("GET", &format!("/file/{DOWNLOAD_BYTES}/large"), "")?;
        client.head()?;
        let pause = Duration::from_millis(random.u64(10..100));
        for expected in file(DOWNLOAD_BYTES).chunks(DOWNLOAD_BYTES / 100) {
            assert!(client.bytes(expected.len())? == expected);
            if !self.is_over.load(SeqCst) {
                sleep(pause);
            }
        }
        self.downloads.fetch_add(1, SeqCst);
        Ok(())
    }

    fn chat(&self, random: &mut Rng) -> io::Result<()> {
        let mut socket = Connection::open_web_socket(self.scene.address)?;
        for number in (0..random.u32(50..500)).take_while(|_| !self.is_over.load(SeqCst)) {
            socket.echo(&format!("message {number}"))?;
            sleep(Duration::from_millis(20));
        }
        self.sockets.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// Ends the load, also when the test fails.
struct EndLoad<'a>(&'a AtomicBool);

impl Drop for EndLoad<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// A few pages get most of the requests and the changes, so that the two meet.
fn popular_page(random: &mut Rng) -> usize {
    (random.f64().powi(4) * PAGES as f64) as usize
}

/// Without takeovers, the origin would send one page for each change.
fn assert_origin_was_spared(totals: &Totals) {
    let extra = totals.origin_requests.saturating_sub(totals.changes);
    println!("the origin's requests rose by {:.2}%", 100.0 * extra as f64 / totals.changes as f64);
    // In a short run, a few requests are many per cent.
    assert!(extra <= (totals.changes / 20).max(10), "{extra} for {}", totals.changes);
}

#[test]
fn takeovers_under_load_fail_no_request_undo_no_purge_and_spare_the_origin() {
    let scene = Scene::new(SETTINGS);
    let mut processes = vec![scene.start()];

    let totals = Load::run(&scene, &mut random(), |load| {
        for _ in 0..env_number("FORESTALL_ROUNDS").unwrap_or(3) {
            load.advance(500);
            processes.push(scene.take_over());
        }
    });

    assert!(totals.failures.is_empty(), "{:?}", totals.failures);
    assert_origin_was_spared(&totals);
    let _serving = processes.pop();
    processes.iter_mut().for_each(|process| process.exits(0));
}

#[test]
fn a_new_process_that_is_killed_at_any_moment_costs_only_the_connections_that_it_had() {
    let scene = Scene::new(SETTINGS);
    let old = scene.start();
    let mut random = random();
    let mut delays = random.fork();
    // When each process that had accepted connections was started, and when it was dead.
    let mut served = Vec::new();

    let totals = Load::run(&scene, &mut random, |load| {
        // The first attempt shows how long a process takes to get as far as serving.
        let mut time_to_serve: Option<Duration> = None;
        for _ in 0..env_number("FORESTALL_ROUNDS").unwrap_or(8) {
            load.advance(200);
            let trials_before = trials(&old);
            let began = Instant::now();
            let mut new = scene.begin_takeover();
            match time_to_serve {
                Some(time) => {
                    sleep(time.mul_f64(delays.f64() * 1.3).min(time + Duration::from_millis(500)))
                }
                None => new.says("admin on"),
            }
            new.kill();
            let ended = Instant::now();
            time_to_serve.get_or_insert(ended - began);
            assert_eq!(scene.reload(&[]).1, "reloaded\n");
            if trials(&old) > trials_before {
                served.push(began..ended);
            }
        }
    });

    let attempts = old.log().matches("not taken over").count();
    println!("{attempts} had reached the old process, and {} had begun to serve", served.len());
    for (exchange, error) in &totals.failures {
        assert_ne!(error.kind(), io::ErrorKind::ConnectionRefused);
        let overlaps = |it: &Range<Instant>| it.start < exchange.end && exchange.start < it.end;
        assert!(served.iter().any(overlaps), "{error}");
    }
}

fn trials(old: &Process) -> usize {
    old.log().matches("after it had begun to serve").count()
}

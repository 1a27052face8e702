//! An origin that answers as the test tells it to, and one that keeps its things in SQLite.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use rusqlite::Connection;

use crate::support::{Home, read_head};

/// The flags that publish [`Api::on_sqlite`]'s table.
pub(crate) const SQLITE: &str = "--source sqlite://api.db --table things --column id --key int";

pub(crate) struct Api {
    pub(crate) address: String,
    requests: Arc<AtomicU64>,
}

/// A status, and a `Location` unless that is empty.
pub(crate) type ApiResponse = (u16, String);

impl Api {
    /// `answer` is given each request's method and target.
    pub(crate) fn new(answer: impl Fn(&str, &str) -> ApiResponse + Send + Sync + 'static) -> Api {
        Api::start(move |method, target, _| answer(method, target))
    }

    /// Its `Location` tells how long the request's body was.
    pub(crate) fn reading_bodies() -> Api {
        Api::start(|_, _, body| (200, format!("/bytes/{}", body.len())))
    }

    fn start(answer: impl Fn(&str, &str, &[u8]) -> ApiResponse + Send + Sync + 'static) -> Api {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api =
            Api { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = Arc::clone(&api.requests);
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = Arc::clone(&requests);
                let answer = Arc::clone(&answer);
                thread::spawn(move || serve(stream, &requests, &*answer));
            }
        });
        api
    }

    pub(crate) fn always(status: u16) -> Api {
        Api::new(move |_, _| (status, String::new()))
    }

    /// `POST /things` picks a negative id, and `/things/ID` takes `PUT`, `GET` and `DELETE`.
    pub(crate) fn on_sqlite(home: &Home) -> Api {
        let database = Connection::open(home.path("api.db")).unwrap();
        let sql = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE things (id INTEGER PRIMARY KEY)";
        database.execute_batch(sql).unwrap();
        let state = Mutex::new((database, 0));
        Api::new(move |method, target| {
            let (database, picked) = &mut *state.lock().unwrap();
            let id = target.rsplit('/').next().unwrap().parse::<i64>().unwrap_or_else(|_| {
                *picked -= 1;
                *picked
            });
            let status = match method {
                "PUT" | "POST" => {
                    database.execute("REPLACE INTO things VALUES (?1)", [id]).map(|_| 201)
                }
                "DELETE" => database.execute("DELETE FROM things WHERE id = ?1", [id]).map(|_| 200),
                _ => database
                    .query_row("SELECT 1 FROM things WHERE id = ?1", [id], |_| Ok(200))
                    .or(Ok(404)),
            };
            (
                status.unwrap(),
                if method == "POST" { format!("/things/{id}") } else { String::new() },
            )
        })
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}

fn serve(
    stream: TcpStream,
    requests: &AtomicU64,
    answer: &dyn Fn(&str, &str, &[u8]) -> ApiResponse,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = read_head(&mut stream)?;
        requests.fetch_add(1, Relaxed);
        let lowercase = head.to_ascii_lowercase();
        let length = lowercase.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |text| text.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        let mut words = head.split(' ');
        let (status, location) = answer(words.next()?, words.next()?, &body);
        let location =
            if location.is_empty() { location } else { format!("Location: {location}\r\n") };
        let text = format!(
            "HTTP/1.1 {status} X\r\n{location}Cache-Control: no-store\r\nContent-Length: 0\r\n\r\n"
        );
        stream.get_mut().write_all(text.as_bytes()).ok()?;
    }
}

//! Helpers that the tests of several crates share. Only a dev-dependency may name this crate.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

#[cfg(feature = "programs")]
mod files;
#[cfg(feature = "programs")]
mod process;

use std::io::BufRead;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

#[cfg(feature = "programs")]
pub use files::{Certificate, Scratch, gzip, utf16le};
#[cfg(feature = "programs")]
pub use process::{Finished, ServerProcess, Signal, run, send_signal};
#[cfg(all(feature = "programs", target_os = "linux"))]
pub use process::{open_files, peak_memory_bytes};

/// Generous, since only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A number from the environment, such as `FORESTALL_ROUNDS`.
pub fn env_number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// A generator with a fresh seed, or the one in `FORESTALL_SEED`. A failing test prints the seed.
pub fn random() -> fastrand::Rng {
    let seed = env_number("FORESTALL_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("FORESTALL_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Polls until the condition holds, and fails the test after [`TIMEOUT`].
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(TIMEOUT, what, holds);
}

/// Like [`eventually`], with another timeout.
#[track_caller]
pub fn eventually_within(timeout: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < timeout, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Checks that a message contains `words`.
#[track_caller]
pub fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{words:?} is not in: {message:.2000}");
}

/// A loopback address on which nothing listens.
///
/// A closed connection stays in `TIME_WAIT` on it, so for a minute no other test is given its port.
pub fn free_address() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let _closes_last = TcpStream::connect(address).unwrap();
    drop(listener.accept().unwrap());
    address
}

/// An HTTP/1 head with its blank line, or `None` if the connection ends first.
pub fn read_head(input: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if input.read_line(&mut head).ok()? == 0 {
            return None;
        }
    }
    Some(head)
}

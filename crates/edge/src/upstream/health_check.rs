//! Requests a server's `health_path` at intervals, and marks the server as up or down.

use std::future::poll_fn;
use std::io;

use bytes::Buf;
use forestall_http1::name::{CONNECTION, HOST, USER_AGENT};
use forestall_http1::{HeadParser, Headers, encode_request};
use forestall_policy::Time;
use http::Method;
use tokio::time::{sleep, timeout};

use super::server::Server;
use super::status::ProblemKind;
use super::transport::h1::HEAD_BYTES_MAX;
use crate::config::origins::HealthCheck;
use crate::wire::Connection;

/// So many checks in a row change a server's state.
const CHECKS_TO_CHANGE: u32 = 2;

/// Runs until it is dropped.
pub(super) async fn run(server: &Server, check: &HealthCheck, host: String) {
    let mut disagreeing = 0;
    loop {
        let result = timeout(check.timeout, check_once(server, check, &host)).await;
        let result = result.unwrap_or_else(|_| Err(io::Error::other("it took too long")));
        disagreeing = if result.is_ok() == server.health.is_up() { 0 } else { disagreeing + 1 };
        if disagreeing == CHECKS_TO_CHANGE {
            disagreeing = 0;
            match result {
                Ok(()) => server.health.mark_up(),
                Err(_) => server.health.mark_down(Time(0)),
            }
        }
        match result {
            Ok(()) if server.health.is_up() => server.status.clear_problem(),
            Err(why) if !server.health.is_up() => {
                let cause = format!("its health check failed: {why}");
                server.status.record_problem(ProblemKind::Failing, cause);
            }
            _ => {}
        }
        sleep(check.every).await;
    }
}

async fn check_once(server: &Server, check: &HealthCheck, host: &str) -> io::Result<()> {
    let fields = [(HOST, host), (USER_AGENT, "forestall health check"), (CONNECTION, "close")];
    let mut request = Vec::new();
    let target = check.path.as_str().as_bytes();
    encode_request(&mut request, &Method::GET, target, &mut Headers::from_iter(fields), Some(0));

    let connection = Connection::new(server.connect().await?);
    connection.write_all([&request]).await?;
    let mut parser = HeadParser::new(HEAD_BYTES_MAX);
    loop {
        let parsed = parser.response(&connection.input()).map_err(io::Error::other)?;
        match parsed {
            Some(head) if head.status.is_informational() => connection.input().advance(head.length),
            Some(head) if head.status.is_success() || head.status.is_redirection() => return Ok(()),
            Some(head) => return Err(io::Error::other(format!("it answered {}", head.status))),
            None if poll_fn(|cx| connection.poll_read_more(cx)).await? => {}
            None => return Err(io::Error::other("it closed the connection without a response")),
        }
    }
}

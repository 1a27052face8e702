//! Listening ports, and how connections reach the workers.

use std::collections::HashMap;
use std::net::TcpListener;

use forestall_edge::config::{Address, Flags, Settings, Source};
use forestall_edge::{Clock, Server, StartError};
use forestall_testing::free_address;

use crate::support::*;

#[tokio::test]
async fn connections_spread_over_both_workers() {
    let origin = Origin::counting(&[]);
    for edge in Edge::on_both_drivers(&(route_to(&origin) + "cache = false")) {
        let earlier_requests = origin.count();
        let mut clients = Vec::new();
        for _ in 0..40 {
            let mut client = ClientConnection::open(edge.0).await;
            client.get("/", &[]).await;
            clients.push(client);
        }

        // Each worker has its own pool, and needs one origin connection for requests in turn.
        let mut clients_by_worker = HashMap::<_, usize>::new();
        for request in &origin.requests()[earlier_requests..] {
            *clients_by_worker.entry(request.connection).or_default() += 1;
        }
        assert_eq!(clients_by_worker.len(), 2, "{clients_by_worker:?}");
        assert!(clients_by_worker.values().all(|&count| count >= 15), "{clients_by_worker:?}");
    }
}

#[tokio::test]
async fn a_second_edge_on_the_same_port_is_refused() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);
    let flags = Flags {
        listen: vec![Address(edge.0)],
        admin: "127.0.0.1:0".parse().ok(),
        token_file: Some(edge.file("token")),
        cache_dir: Some(edge.file("second-cache")),
        ..Flags::default()
    };
    let settings = Settings::new(&Source::File(edge.file("forestall.toml")), &flags).unwrap();

    let refusal = Server::start(settings, Clock::default()).unwrap_err();

    let StartError::Bind { address, error, .. } = refusal else { panic!("{refusal}") };
    assert_eq!(address, edge.0);
    assert_eq!(error.kind(), std::io::ErrorKind::AddrInUse);
    assert_eq!(edge.get("/").await.status, 200);
}

#[tokio::test]
async fn a_port_is_free_as_soon_as_the_edge_has_stopped() {
    let origin = Origin::counting(&[]);
    for mut edge in Edge::on_both_drivers(&route_to(&origin)) {
        for _ in 0..5 {
            // The edge closes this first, and its `TIME_WAIT` keeps other tests off the port.
            let mut client = ClientConnection::open(edge.0).await;
            client.get("/", &[]).await;

            edge.stop().await;

            TcpListener::bind(edge.0).unwrap();
            edge.restart().await;
        }
    }
}

#[tokio::test]
async fn a_port_that_a_reload_drops_is_freed_and_its_connections_go_on() {
    let origin = Origin::counting(&[]);
    for driver in ["on", "off"] {
        let address = free_address();
        let without_port = format!("io_uring = '{driver}'\n{}", route_to(&origin));
        let port = format!("[purge]\nallow = ['127.0.0.1']\nlisten = '{address}'");
        let mut edge = Edge::configured(&format!("{without_port}{port}"));
        let mut client = ClientConnection::open(address).await;
        client.get("/", &[]).await;
        assert!(TcpListener::bind(address).is_err());

        edge.reload(&without_port).unwrap();

        // Each worker lets go of it on its own thread. No connection is needed to wake them.
        until(async || TcpListener::bind(address).is_ok()).await;
        assert_eq!(client.get("/", &[]).await.status, 200);
    }
}

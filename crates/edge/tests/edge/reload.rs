//! New settings, with the old connections and the old cache.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn a_kept_connection_takes_new_settings_and_the_cache_stays() {
    let origin = Origin::counting(&[FRESH]);
    let mut edge = Edge::before(&origin);
    let stream = tokio::net::TcpStream::connect(edge.0).await.unwrap();
    let mut clients =
        [ClientConnection::open(edge.0).await, ClientConnection::over(stream, true).await];
    for client in &mut clients {
        client.get("/", &[]).await;
    }

    let first = "[[site]]\n[[site.route]]\npath = '/new'\nrespond = 'new'\n";
    let then = route_to(&origin).replace("[[site]]\n", first) + "headers.set_response.X = 'y'";
    assert_eq!(edge.reload(&then), Ok(vec![]));

    for client in &mut clients {
        assert_eq!(client.get("/new", &[]).await.text(), "new");
        let seen = client.get("/", &[]).await;
        assert!(seen.is_hit() && seen.header("x") == "y");
    }
    edge.send("POST", "/other", &[], "").await;
    assert_eq!(edge.metric("requests_total").await, 7);
    assert_eq!(edge.metric("reloads_total").await, 1);
}

#[tokio::test]
async fn a_request_under_way_ends_under_the_settings_that_it_began_with() {
    let gate = Gate::closed();
    let (old, new) =
        (Origin::behind(&gate, |_| ok(&[FRESH], "old")), Origin::new(|_| ok(&[FRESH], "new")));
    let mut edge = Edge::before(&old);
    let under_way = edge.spawn("/", &[]);
    old.has_received(1).await;

    edge.reload(&route_to(&new)).unwrap();
    assert_eq!(edge.get("/").await.text(), "new");
    gate.set_open(true);

    assert_eq!(under_way.await.unwrap().text(), "old");
    assert_eq!(edge.get("/").await.text(), "new");
}

#[tokio::test]
async fn a_named_origin_keeps_its_cache_when_its_servers_change() {
    let (old, new) = (Origin::counting(&[FRESH]), Origin::counting(&[FRESH]));
    let config = |origin: &Origin| {
        let route = "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'app'";
        format!("{route}\n[origins.app]\nservers = '{}'", origin.url())
    };
    let mut edge = Edge::configured(&config(&old));
    edge.get("/kept").await;

    edge.reload(&config(&new)).unwrap();

    assert!(edge.get("/kept").await.is_hit());
    edge.get("/other").await;
    assert_eq!((old.count(), new.count()), (1, 1));
}

#[tokio::test]
async fn one_folders_files_are_never_served_for_another() {
    let folders = ["blue", "green"].map(|name| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("index.html"), name).unwrap();
        (name, folder)
    });
    let config = |at: usize| {
        format!("[[site]]\n[[site.route]]\npath = '/*'\ndir = {:?}", folders[at].1.path())
    };
    let mut edge = Edge::configured(&config(0));

    for at in [0, 1, 1, 0] {
        edge.reload(&config(at)).unwrap();
        assert_eq!(edge.get("/").await.text(), folders[at].0);
    }
}

#[tokio::test]
async fn settings_that_are_wrong_or_cannot_be_had_change_nothing() {
    let (origin, authority) = (Origin::counting(&[]), Authority::new());
    let mut edge = Edge::before(&origin);
    authority.issue("shop", "shop.test");
    let fixed = "[[site]]\n[[site.route]]\npath = '/*'\nrespond = 'new'\n";
    let taken = format!("[tls]\nlisten = '{}'\n{}", origin.address, authority.table("shop"));

    for (rest, advice) in [
        ("colour = 'red'", "forestall.toml:5"),
        ("[log]\naccess = 'no/such/folder'", "cannot open the access log"),
        (&taken, "cannot listen"),
    ] {
        let error = edge.reload(&format!("{fixed}{rest}")).unwrap_err();
        assert!(error.contains(advice), "{error}");
        assert_eq!(edge.get("/").await.text(), origin.count().to_string());
    }
    assert_eq!(edge.metric("reload_failures_total").await, 3);
    assert_eq!(edge.metric("last_reload_failed").await, 1);

    edge.reload(fixed).unwrap();
    assert_eq!(edge.metric("last_reload_failed").await, 0);
}

#[tokio::test]
async fn ports_open_and_close_and_what_needs_a_restart_is_named() {
    let (origin, authority) = (Origin::counting(&[]), Authority::new());
    let mut edge = Edge::before(&origin);
    authority.issue("shop", "shop.test");

    let tls = format!("[tls]\nlisten = '127.0.0.1:0'\n{}", authority.table("shop"));
    let later = edge.reload(&format!("{}{tls}[cache]\nmemory = '9MiB'", route_to(&origin)));
    assert_eq!(later, Ok(vec!["the cache's memory"]));
    let address = edge.tls();
    let open = async || tls_handshake(address, authority.root(), "shop.test", &[]).await;
    let mut client = ClientConnection::over(open().await.unwrap(), false).await;

    edge.reload(&route_to(&origin)).unwrap();
    until(async || tokio::net::TcpStream::connect(address).await.is_err()).await;
    assert_eq!(client.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn what_a_header_shaped_is_not_reused_once_that_header_is_removed() {
    let origin = Origin::new(|asked| ok(&[FRESH], asked.header("x-poison")));
    let mut edge = Edge::before(&origin);
    edge.get_with("/", &["x-poison: yes"]).await;

    edge.reload(&(route_to(&origin) + "strip = 'x-poison'")).unwrap();

    assert_eq!(edge.get("/").await.text(), "");
}

#[tokio::test]
async fn a_reload_drops_only_the_responses_that_it_could_have_changed() {
    let origin = Origin::new(|asked| match asked.target.as_str() {
        "/no-lifetime" => ok(&[], ""),
        _ => ok(&[FRESH], ""),
    });
    let requests = [("/", "x: y"), ("/no-lifetime", "x: y"), ("/with-cookie", "cookie: cart=1")];
    for (keys, hits) in [
        ("ttl = '1m'\nbypass_cookies = ['id']\nstale_if_error = '1d'", [true, true, true]),
        ("ttl = '1m'\nbypass_cookies = ['id', 'cart']", [true, true, false]),
        ("ttl = '2m'\nbypass_cookies = ['id']", [true, false, true]),
        ("ttl = '1m'\nbypass_cookies = ['id']\nbypass_headers = ['preview']", [false; 3]),
    ] {
        let mut edge = Edge::with_route(&origin, "ttl = '1m'\nbypass_cookies = ['id']");
        for (target, header) in requests {
            edge.get_with(target, &[header]).await;
        }

        edge.reload(&(route_to(&origin) + keys)).unwrap();

        for ((target, _), is_hit) in requests.into_iter().zip(hits) {
            assert_eq!(edge.get(target).await.is_hit(), is_hit, "{target} after {keys}");
        }
    }
}

#[tokio::test]
async fn a_new_stale_window_holds_for_what_is_stored_already() {
    let origin =
        Origin::new(|asked| status(if asked.number == 1 { 200 } else { 503 }, &[FRESH], ""));
    let mut edge = Edge::before(&origin);
    edge.get("/").await;

    edge.reload(&(route_to(&origin) + "stale_if_error = '1d'")).unwrap();
    edge.advance(3600);

    assert_eq!(edge.get("/").await.status, 200);
}

#[tokio::test]
async fn a_new_token_replaces_the_old_one() {
    let origin = Origin::counting(&[]);
    let mut edge = Edge::before(&origin);
    let admin = edge.admin;
    let purge = async |token: &str| {
        let bearer = format!("authorization: Bearer {token}");
        admin.send("POST", "/purge", &["host: localhost", &bearer], r#"{"all": true}"#).await.status
    };

    std::fs::write(edge.file("token"), "another-token").unwrap();
    assert_eq!(edge.reload(&route_to(&origin)), Ok(vec![]));

    until(async || purge("another-token").await == 200).await;
    assert_eq!(purge(TOKEN).await, 401);
}

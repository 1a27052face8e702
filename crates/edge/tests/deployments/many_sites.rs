//! Sites that are chosen by host name.

use crate::store::*;
use crate::support::*;

async fn host(edge: &Edge, name: &str) -> String {
    seen(edge, "/", &[&format!("host: {name}")]).await
}

async fn deploy_named(store: &Store, name: &str) -> String {
    store.deploy_folder(name, folder(&[("index.html", name)]).path()).await.id.to_string()
}

#[tokio::test]
async fn a_host_gets_the_site_of_its_name_and_a_new_site_needs_no_configuration() {
    let store = Store::new().await;
    for name in ["a.example", "b"] {
        deploy_named(&store, name).await;
    }
    let (edge, by_label) =
        (store.edge_with("", "", ""), store.edge_with("", "site = '{subdomain}'", ""));

    assert_eq!(host(&edge, "A.Example.:8080").await, "200 a.example");
    assert_eq!(host(&by_label, "b.pages.example").await, "200 b");
    for name in ["c.example", "..", "[::1]", "b.pages.example"] {
        assert!(host(&edge, name).await.starts_with("404"), "{name}");
    }

    deploy_named(&store, "c.example").await;
    store.remove("a.example/live.json").await;
    edge.advance(2);
    until(async || {
        edge.advance(1);
        host(&edge, "c.example").await == "200 c.example"
    })
    .await;
    assert!(host(&edge, "a.example").await.starts_with("404"));
}

#[tokio::test]
async fn unknown_hosts_share_one_listing_and_leave_nothing_behind() {
    let store = Store::new().await;
    deploy_named(&store, "a.example").await;
    let edge = store.edge_with("", "", "");

    let requests: Vec<_> =
        (0..300).map(|n| edge.spawn("/", &[&format!("host: {n}.example")])).collect();
    for request in requests {
        assert_eq!(request.await.unwrap().status, 404);
    }

    assert_eq!(edge.metric("site_listings_total").await, 1);
    for name in ["deployment_looks_total", "storage_reads_total", "sites"] {
        assert_eq!(edge.metric(name).await, 0, "{name}");
    }
}

#[tokio::test]
async fn filters_are_loaded_on_demand_into_a_bounded_cache() {
    let store = Store::new().await;
    let names: Vec<_> = (0..24).map(|n| format!("s{n}.example")).collect();
    futures_util::future::join_all(names.iter().map(|name| deploy_named(&store, name))).await;
    let edge = store.edge_with("deployments.memory = '64KiB'", "", "");

    for name in names.iter().chain(&names) {
        assert_eq!(host(&edge, name).await, format!("200 {name}"));
        assert_eq!(host(&edge, &names[0]).await, format!("200 {}", names[0]));
        assert!(edge.metric("sites_bytes").await <= 64 << 10);
    }

    assert!((2..12).contains(&edge.metric("sites").await));
    assert!(edge.metric("deployment_loads_total").await > 24);
    // The files and the index outlive their site's stay.
    assert_eq!(edge.metric("storage_reads_total").await, 2 * 24);
}

#[tokio::test]
async fn a_filter_that_would_fill_the_cache_is_done_without() {
    let (store, root) = (Store::new().await, folder(&[("index.html", "heavy")]));
    (0..7000).for_each(|n| write(root.path(), &format!("{n}"), ""));
    store.deploy_folder("heavy", root.path()).await;
    let edge = store.edge_with("deployments.memory = '64KiB'", "", "");

    assert_eq!(host(&edge, "heavy").await, "200 heavy");
    assert_eq!(edge.metric("filters_unavailable").await, 1);
}

#[tokio::test]
async fn loads_under_way_count_against_the_bound_and_a_filter_without_room_comes_later() {
    let (store, rules) = (Store::new().await, "/old /new");
    let root = folder(&[("index.html", "heavy"), ("_redirects", rules)]);
    // Its filter has 28 KB, and a light site's 5 KB.
    (0..5000).for_each(|n| write(root.path(), &format!("{n}"), ""));
    for name in ["shop", "second"] {
        store.deploy_folder(name, root.path()).await;
    }
    let edge = store.edge_with("deployments.memory = '64KiB'", "", "");
    let names: Vec<_> = (0..8).map(|n| format!("s{n}")).collect();
    futures_util::future::join_all(names.iter().map(|name| deploy_named(&store, name))).await;
    for name in &names {
        host(&edge, name).await;
    }
    assert_eq!(edge.metric("sites").await, 8);

    store.stall(&key_of(rules));
    let slow = edge.spawn("/", &["host: shop"]);
    until(async || edge.metric("sites").await < 8).await;
    assert_eq!(host(&edge, "second").await, "200 heavy");
    assert_eq!(edge.metric("filters_unavailable").await, 1);
    assert!((56 << 10..=64 << 10).contains(&edge.metric("sites_bytes").await));

    store.release(&key_of(rules));
    slow.await.unwrap();
    edge.advance(2);
    assert_eq!(edge.get_with("/x", &["host: second"]).await.outcome(), "detail=path-filter");
}

#[tokio::test]
async fn a_site_that_is_slow_to_load_delays_no_other() {
    let store = Store::new().await;
    let filter = format!("heavy/deployments/{}.filter", deploy_named(&store, "heavy").await);
    deploy_named(&store, "light").await;
    store.stall(&filter);
    let edge = store.edge_with("", "", "");
    let waiting: Vec<_> = (0..20).map(|_| edge.spawn("/", &["host: heavy"])).collect();
    until(async || edge.metric("deployment_loads_total").await == 1).await;

    assert_eq!(host(&edge, "light").await, "200 light");

    assert!(waiting.iter().all(|request| !request.is_finished()));
    store.release(&filter);
    for request in waiting {
        assert_eq!(request.await.unwrap().text(), "heavy");
    }
}

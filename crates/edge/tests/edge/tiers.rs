//! Child edges before parent edges.

use crate::support::*;

const CHILDREN: &str = "[clients]\nchild_edges = '127.0.0.1'";

fn child_of(parents: &[&Edge], keys: &str) -> String {
    let urls: Vec<_> = parents.iter().map(|parent| format!("http://{}", parent.0)).collect();
    let route = "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'up'";
    format!("{route}\n[origins.up]\nservers = {urls:?}\nparents = true\n{keys}")
}

#[tokio::test]
async fn the_origin_sees_one_fetch_for_each_url_whichever_child_is_asked() {
    let origin = Origin::new(|asked| ok(&[FRESH], asked.target));
    let mut parents = [(); 2].map(|()| Edge::with_route(&origin, CHILDREN));
    let children = [(); 3].map(|()| Edge::configured(&child_of(&parents.each_ref(), "")));

    for target in (0..40).map(|number| format!("/{number}")) {
        for request in children.each_ref().map(|child| child.spawn(&target, &[])) {
            assert_eq!(request.await.unwrap().text(), target);
        }
    }
    assert_eq!(origin.count(), 40);
    for parent in &parents {
        assert!(parent.metric("origin_requests_total").await > 0);
    }

    parents[0].stop().await;
    for target in (40..60).map(|number| format!("/{number}")) {
        for child in &children {
            assert_eq!(child.get(&target).await.text(), target);
        }
    }
    assert_eq!(origin.count(), 60);
}

#[tokio::test]
async fn a_child_learns_the_tags_and_the_age_and_the_origin_learns_the_client() {
    let origin = Origin::counting(&["surrogate-control: max-age=60", "cache-tag: shoes"]);
    let parent = Edge::with_route(&origin, CHILDREN);
    let child = Edge::configured(&child_of(&[&parent], "[clients]\ntrusted_proxies = '127.0.0.1'"));
    let client = ["x-forwarded-for: 192.0.2.1", "x-forwarded-proto: https"];
    parent.get_with("/", &client).await;
    parent.advance(20);

    child.get_with("/", &client).await;
    let seen = child.get_with("/", &client).await;
    assert!(seen.is_hit() && seen.header("age") == "20");
    assert_eq!(seen.header("cache-tag") + &seen.header("surrogate-control"), "");
    child.purge(r#"{"tags": ["shoes"]}"#).await;
    assert!(!child.get_with("/", &client).await.is_hit());

    child.get_with("/other", &client).await;
    assert_eq!(origin.count(), 2);
    assert_eq!(origin.last().header("x-forwarded-for"), "192.0.2.1");
    assert_eq!(origin.last().header("x-forwarded-proto"), "https");
}

#[tokio::test]
async fn a_parent_keeps_the_tags_from_all_but_its_children() {
    let origin = Origin::counting(&[FRESH, "cache-tag: shoes"]);
    let parent = Edge::with_route(&origin, "[clients]\nchild_edges = '10.0.0.0/8'");

    for _ in ["a miss", "a hit"] {
        assert_eq!(parent.get_with("/", &["forestall-position: 1"]).await.header("cache-tag"), "");
    }
    assert_eq!(origin.last().header("forestall-position"), "");
}

#[tokio::test]
async fn a_softly_purged_response_is_never_passed_off_to_a_child_as_fresh() {
    let origin = Origin::counting(&["cache-control: max-age=60, stale-while-revalidate=60"]);
    let parent = Edge::with_route(&origin, CHILDREN);
    parent.get("/").await;

    parent.purge(r#"{"all": true, "soft": true}"#).await;

    assert_eq!(Edge::configured(&child_of(&[&parent], "")).get("/").await.text(), "2");
}

#[tokio::test]
async fn edges_that_lead_to_each_other_refuse_at_once() {
    let origin = Origin::counting(&[]);
    let mut first = Edge::before(&origin);
    let second = Edge::configured(&child_of(&[&first], CHILDREN));
    first.reload(&child_of(&[&second], CHILDREN)).unwrap();

    for _ in ["as a shared fetch", "when known to be uncacheable"] {
        assert_eq!(first.get("/").await.status, 508);
    }
    assert_eq!(first.send("POST", "/", &[], "x").await.status, 508);
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_parents_header_rules_cannot_make_a_child_share_a_private_page() {
    let origin = Origin::new(|asked| match asked.target.as_str() {
        "/private" => ok(&["cache-control: private"], ""),
        _ => ok(&[FRESH, "set-cookie: a=b", "x-internal: 1"], ""),
    });
    let rules = "headers.set_response.Cache-Control = 'max-age=60'\n\
                 headers.remove_response = ['set-*', 'x-internal']\n";
    let parent = Edge::with_route(&origin, &format!("{rules}{CHILDREN}"));
    let child = Edge::configured(&child_of(&[&parent], ""));

    for target in ["/private", "/private", "/cookie", "/cookie"] {
        assert_eq!(child.get(target).await.header("x-internal"), "");
    }

    assert_eq!(origin.count(), 4);
}

#[tokio::test]
async fn two_tiers_do_not_add_their_lifetimes_together() {
    for key in ["ttl = '60s'", "override_ttl = '60s'"] {
        let origin = Origin::counting(&[]);
        let parent = Edge::with_route(&origin, &format!("{key}\n{CHILDREN}"));
        let child =
            Edge::configured(&child_of(&[&parent], "").replace("'up'", &format!("'up'\n{key}")));
        let advance = |seconds| [&parent, &child].map(|edge| edge.advance(seconds));
        parent.get("/").await;

        advance(50);
        assert_eq!(child.get("/").await.text(), "1");
        advance(9);
        assert!(child.get("/").await.is_hit());
        advance(1);
        assert_eq!(child.get("/").await.text(), "2", "{key}");
    }
}

#[tokio::test]
async fn a_purge_of_a_child_alone_says_that_its_parents_were_not_told() {
    let parent = Edge::with_route(&Origin::counting(&[FRESH]), CHILDREN);
    let child = Edge::configured(&child_of(&[&parent], "[purge]\nallow = ['127.0.0.1']"));

    let answer = child.send("PURGE", "/", &[], "").await.text();

    assert!(answer.contains("the parent edges were not told"), "{answer}");
}

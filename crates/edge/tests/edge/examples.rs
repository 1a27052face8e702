//! The configurations in `examples/`, before origins that answer as those applications do.

use crate::support::*;

fn example(text: &str, origin: &Origin) -> Edge {
    let url = origin.url();
    Edge::configured(
        &text.replace("http://127.0.0.1:3000", &url).replace("http://127.0.0.1:4000", &url),
    )
}

#[tokio::test]
async fn wordpress_caches_for_visitors_and_never_for_users() {
    let origin = Origin::new(|asked| ok(&[], asked.header("cookie")));
    let edge = example(include_str!("../../../../examples/wordpress.toml"), &origin);
    let user = "cookie: _ga=1; wordpress_logged_in_abc=me";

    edge.get_with("/post/?fbclid=1", &["cookie: _ga=1"]).await;
    let visitor = edge.get_with("/post/", &["cookie: _ga=2"]).await;
    assert_eq!((visitor.is_hit(), visitor.text()), (true, String::new()));
    assert_eq!(edge.get_with("/post/", &[user]).await.text(), user[8..]);

    edge.get("/wp-content/uploads/a.jpg").await;
    assert!(edge.get_with("/wp-content/uploads/a.jpg", &[user]).await.is_hit());
    for target in
        ["/wp-login.php", "/wp-admin", "/wp-admin/edit.php", "/wp-content/plugins/a/b.php"]
    {
        let seen = edge.get_with(target, &["cookie: wordpress_test_cookie=1"]).await;
        assert_eq!(
            (seen.outcome(), seen.text()),
            ("fwd=bypass".into(), "wordpress_test_cookie=1".into())
        );
    }

    edge.send("PURGE", "/post/", &["x-purge-method: default"], "").await;
    assert!(!edge.get("/post/").await.is_hit());
}

#[tokio::test]
async fn drupal_caches_for_visitors_and_bans_by_tag() {
    let origin = Origin::new(|asked| {
        let tags = format!("cache-tags: config:system.site node:{}", &asked.target[6..]);
        ok(&["cache-control: max-age=3600, public", "vary: Cookie", &tags], "")
    });
    let edge = example(include_str!("../../../../examples/drupal.toml"), &origin);

    assert_eq!(edge.get_with("/node/1", &["cookie: _ga=1"]).await.header("cache-tags"), "");
    edge.get("/node/12").await;
    assert!(edge.get_with("/node/1", &["cookie: _ga=2"]).await.is_hit());
    assert_eq!(edge.get_with("/node/1", &["cookie: SSESS1a=me"]).await.outcome(), "fwd=bypass");

    edge.send("BAN", "/", &["cache-tags: node:1|node_list"], "").await;
    assert_eq!(
        [edge.get("/node/1").await.is_hit(), edge.get("/node/12").await.is_hit()],
        [false, true]
    );
    edge.send("BAN", "/", &["cache-tags: config:system.site"], "").await;
    assert!(!edge.get("/node/12").await.is_hit());
}

#[tokio::test]
async fn mastodon_caches_a_post_in_each_form_and_never_for_users() {
    let origin = Origin::new(|asked| {
        ok(
            &["cache-control: max-age=180, public", "vary: Accept, Accept-Language, Cookie"],
            asked.header("accept"),
        )
    });
    let edge = example(include_str!("../../../../examples/mastodon.toml"), &origin);

    for is_hit in [false, true] {
        for form in ["text/html", "application/activity+json"] {
            let seen = edge.get_with("/@a/1", &[&format!("accept: {form}")]).await;
            assert_eq!((seen.is_hit(), seen.text()), (is_hit, form.into()));
        }
    }
    for (target, header) in [
        ("/@a/1", "cookie: _session_id=me"),
        ("/api/v1/timelines/home", "authorization: Bearer me"),
        ("/api/v1/streaming/public", "x: y"),
    ] {
        assert_eq!(edge.get_with(target, &[header]).await.outcome(), "fwd=bypass");
    }
}

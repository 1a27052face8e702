//! The configurations in `examples/`, before origins that answer as those applications do.

use crate::support::*;

const WORDPRESS: &str = include_str!("../../../../examples/wordpress.toml");
const DRUPAL: &str = include_str!("../../../../examples/drupal.toml");
const MASTODON: &str = include_str!("../../../../examples/mastodon.toml");

fn example(text: &str, origin: &Origin) -> Edge {
    let url = origin.url();
    let text = text.replace("http://127.0.0.1:3000", &url).replace("http://127.0.0.1:4000", &url);
    Edge::configured(&text.replace("127.0.0.1:8081", "127.0.0.1:0"))
}

#[tokio::test]
async fn wordpress_caches_for_visitors_and_never_for_users() {
    let origin = Origin::new(|asked| ok(&[], asked.header("cookie")));
    let edge = example(WORDPRESS, &origin);
    let user = "cookie: _ga=1; wordpress_logged_in_abc=me";

    edge.get_with("/post/?fbclid=1", &["cookie: _ga=1"]).await;
    let visitor = edge.get_with("/post/", &["cookie: _ga=2"]).await;
    assert_eq!((visitor.is_hit(), visitor.text()), (true, String::new()));
    assert_eq!(edge.get_with("/post/", &[user]).await.text(), user[8..]);

    edge.get("/wp-content/uploads/a.jpg").await;
    assert!(edge.get_with("/wp-content/uploads/a.jpg", &["cookie: _ga=1"]).await.is_hit());
    assert_eq!(edge.get_with("/wp-content/uploads/a.jpg", &[user]).await.text(), user[8..]);
    for target in
        ["/wp-login.php", "/wp-admin", "/wp-admin/edit.php", "/wp-content/plugins/a/b.php"]
    {
        let seen = edge.get_with(target, &["cookie: wordpress_test_cookie=1"]).await;
        assert_eq!(
            (seen.outcome(), seen.text()),
            ("fwd=bypass".into(), "wordpress_test_cookie=1".into())
        );
    }
}

#[tokio::test]
async fn wordpress_gets_the_cookie_of_a_password_reset() {
    let origin = Origin::new(|asked| ok(&[], asked.header("cookie")));
    let edge = example(WORDPRESS, &origin);
    edge.get("/my-account/lost-password/").await;

    let seen = edge.get_with("/my-account/lost-password/", &["cookie: wp-resetpass-a1=me"]).await;

    assert_eq!(seen.text(), "wp-resetpass-a1=me");
}

#[tokio::test]
async fn wordpress_keeps_a_404_for_ten_seconds_and_never_a_page_that_says_no_cache() {
    let origin = Origin::new(|asked| {
        let code = if asked.target == "/cart/" { 200 } else { 404 };
        status(code, &["cache-control: no-cache, must-revalidate, max-age=0"], "")
    });
    let edge = example(WORDPRESS, &origin);

    for (target, is_kept) in [("/cart/", false), ("/none/", true), ("/wp-content/none.jpg", true)] {
        edge.get(target).await;
        assert_eq!(edge.get(target).await.is_hit(), is_kept, "{target}");
    }
    edge.advance(11);
    assert!(!edge.get("/wp-content/none.jpg").await.is_hit());
}

#[tokio::test]
async fn wordpress_shows_an_edited_post_once_its_plugin_has_purged() {
    let origin = Origin::counting(&[]);
    let edge = example(WORDPRESS, &origin);

    for (target, method) in
        [("/post/", "x-purge-method: default"), ("/.*", "x-purge-method: regex")]
    {
        edge.get("/post/").await;
        let headers = [method, "user-agent: WordPress/6.1; http://shop.test", "content-length: 0"];
        assert_eq!(edge.purge_port().send("PURGE", target, &headers, "").await.status, 200);
        assert!(!edge.get("/post/").await.is_hit());
    }
}

#[tokio::test]
async fn a_visitor_can_neither_purge_through_a_silent_proxy_nor_force_a_fetch() {
    for text in [WORDPRESS, DRUPAL, MASTODON] {
        let origin = Origin::counting(&[FRESH]);
        let edge = example(text, &origin);
        edge.get("/page").await;

        assert_eq!(edge.send("PURGE", "/.*", &[], "").await.status, 405);

        for header in ["cache-control: no-cache", "cache-control: max-age=0", "pragma: no-cache"] {
            assert!(edge.get_with("/page", &[header]).await.is_hit(), "{header}");
        }
    }
}

#[tokio::test]
async fn a_deleted_upload_is_gone_in_a_minute_where_the_application_does_not_purge_it() {
    for (text, target) in [(DRUPAL, "/sites/default/files/a.jpg"), (MASTODON, "/system/a.jpg")] {
        let origin = Origin::new(|asked| match asked.number {
            1 => ok(&["cache-control: public, max-age=2419200, immutable"], ""),
            _ => status(404, &[], ""),
        });
        let edge = example(text, &origin);
        edge.get(target).await;

        edge.advance(61);

        assert_eq!(edge.get(target).await.status, 404);
    }
}

#[tokio::test]
async fn drupal_caches_for_visitors_and_bans_by_tag() {
    let origin = Origin::new(|asked| {
        let tags = format!("cache-tags: config:system.site node:{}", &asked.target[6..]);
        ok(&["cache-control: max-age=3600, public", "vary: Cookie", &tags], "")
    });
    let edge = example(DRUPAL, &origin);

    assert_eq!(edge.get_with("/node/1", &["cookie: _ga=1"]).await.header("cache-tags"), "");
    edge.get("/node/12").await;
    assert!(edge.get_with("/node/1", &["cookie: _ga=2"]).await.is_hit());
    assert_eq!(edge.get_with("/node/1", &["cookie: SSESS1a=me"]).await.outcome(), "fwd=bypass");

    edge.purge_port().send("BAN", "/", &["cache-tags: node:1|node_list"], "").await;
    assert_eq!(
        [edge.get("/node/1").await.is_hit(), edge.get("/node/12").await.is_hit()],
        [false, true]
    );
    edge.purge_port().send("BAN", "/", &["cache-tags: config:system.site"], "").await;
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
    let edge = example(MASTODON, &origin);

    for is_hit in [false, true] {
        for form in ["text/html", "application/activity+json"] {
            let seen = edge.get_with("/@a/1", &[&format!("accept: {form}")]).await;
            assert_eq!((seen.is_hit(), seen.text()), (is_hit, form.into()));
        }
    }
    for (target, header) in [
        ("/@a/1", "cookie: _session_id=me"),
        ("/auth/sign_in", "cookie: _mastodon_session=me"),
        ("/api/v1/timelines/home", "authorization: Bearer me"),
        ("/api/v1/streaming/public", "x: y"),
    ] {
        assert_eq!(edge.get_with(target, &[header]).await.outcome(), "fwd=bypass");
    }
}

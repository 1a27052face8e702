//! Purges, replacements and damage: the disk may lose an object, but never brings one back.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::support::*;

/// The cache's files whose names contain `part`.
fn files_named(edge: &Edge, part: &str) -> Vec<PathBuf> {
    let all = files(&edge.file("cache")).into_iter().map(|(path, _)| path);
    all.filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part)).collect()
}

fn flip(path: &PathBuf, at: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn every_kind_of_purge_holds_for_every_variant_through_restarts() {
    for order in [
        r#"{"urls": ["http://shop.test/a/1"]}"#,
        r#"{"urls": ["/a/1"]}"#,
        r#"{"prefixes": ["/a/"]}"#,
        r#"{"tags": ["a"]}"#,
    ] {
        let origin = Origin::new(|asked| {
            ok(&[FRESH, "vary: x-theme", &format!("cache-tag: {}", &asked.target[1..2])], "x")
        });
        let mut edge = Edge::always(&origin, "");
        for (target, theme) in [("/a/1", "x-theme: 1"), ("/a/1", "x-theme: 2"), ("/b/1", "x: y")] {
            edge.get_with(target, &[theme]).await;
        }
        edge.restart().await;

        edge.purge(order).await;
        assert!(!edge.get_with("/a/1", &["x-theme: 1"]).await.is_hit(), "{order}");
        edge.restart().await;
        edge.restart().await;

        // The hit comes first: while a fetch replaces one variant on disk, none is read from there.
        assert!(edge.get_with("/a/1", &["x-theme: 1"]).await.is_hit(), "fetched after {order}");
        assert!(!edge.get_with("/a/1", &["x-theme: 2"]).await.is_hit(), "{order}");
        assert!(edge.get("/b/1").await.is_hit(), "{order}");
    }
}

#[tokio::test]
async fn a_soft_purge_a_write_and_a_purge_of_everything_hold_too() {
    let origin = Origin::counting(&[FRESH, "etag: \"a\""]);
    let mut edge = Edge::always(&origin, "");
    for target in ["/soft", "/written", "/other"] {
        edge.get(target).await;
    }

    edge.purge(r#"{"urls": ["/soft"], "soft": true}"#).await;
    edge.send("POST", "/written", &[], "x").await;
    edge.restart().await;

    assert_eq!(edge.get("/soft").await.outcome(), "fwd=stale; stored");
    assert_eq!(edge.get("/written").await.outcome(), "fwd=uri-miss; stored");
    edge.purge(r#"{"all": true}"#).await;
    edge.restart().await;
    assert!(!edge.get("/other").await.is_hit());
}

#[tokio::test]
async fn a_purge_during_a_fetch_keeps_the_response_off_the_disk() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |asked| ok(&[FRESH], asked.number.to_string()));
    let mut edge = Edge::always(&origin, "");

    let client = edge.spawn("/", &[]);
    origin.has_received(1).await;
    edge.purge(r#"{"urls": ["/"]}"#).await;
    gate.set_open(true);
    client.await.unwrap();
    edge.restart().await;

    assert_eq!(edge.get("/").await.text(), "2");
}

#[tokio::test]
async fn the_old_copy_never_returns_when_it_is_replaced_or_invalidated_while_fills_are_dropped() {
    let origin = Origin::new(|asked| match (asked.target.as_str(), asked.number) {
        ("/private", 5..) => ok(&["cache-control: private"], "yours"),
        ("/spender", _) => ok(&[FRESH], noise(1, 200_000)),
        (_, number) => ok(&[FRESH], number.to_string()),
    });
    let mut edge = Edge::always(&origin, "write_budget = '2400KB'");
    for target in ["/replaced", "/written", "/private", "/spender"] {
        edge.get(target).await;
    }
    edge.has_written(4).await;

    assert_eq!(edge.get_with("/replaced", &["cache-control: no-cache"]).await.text(), "5");
    edge.get_with("/private", &["cache-control: no-cache"]).await;
    edge.send("PUT", "/written", &[], "x").await;
    until(async || edge.metric("disk_dropped_fills_total").await == 1).await;
    edge.restart().await;

    for target in ["/replaced", "/written", "/private"] {
        assert!(!edge.get(target).await.is_hit(), "{target}");
    }
    assert!(edge.get("/spender").await.is_hit());
}

#[tokio::test]
async fn a_tag_that_a_304_adds_can_purge_the_copy_on_disk() {
    let caching = "cache-control: max-age=60, stale-while-revalidate=600";
    let origin = Origin::new(move |asked| match asked.header("if-none-match").as_str() {
        "" => ok(&[caching, "etag: \"a\""], noise(1, 200_000)),
        _ => status(304, &[caching, "etag: \"a\"", "cache-tag: new"], ""),
    });
    let mut edge = Edge::always(&origin, "write_budget = '2400KB'");
    edge.get("/").await;
    edge.has_written(1).await;

    edge.get_with("/", &["cache-control: no-cache"]).await;
    edge.purge(r#"{"tags": ["new"]}"#).await;
    edge.restart().await;

    assert!(!edge.get("/").await.is_hit());
}

#[tokio::test]
async fn a_body_that_the_origin_cuts_short_never_reaches_the_disk() {
    for memory in ["64KiB", "64MiB"] {
        let (origin, body) = channel(&[FRESH, "content-length: 3000000"]);
        let mut edge = Edge::always(&origin, &format!("memory = '{memory}'"));
        body.send(Ok(noise(1, 2_500_000))).unwrap();
        let response = edge.open("/", &[]).await;
        body.send(Err(std::io::Error::other("cut"))).unwrap();

        assert!(Message::read(response).await.is_err());
        edge.restart().await;

        assert_eq!(edge.get("/").await.text(), "later");
    }
}

#[tokio::test]
async fn a_flipped_byte_in_a_small_object_is_a_miss_and_heals() {
    let origin = Origin::new(|_| ok(&[FRESH], noise(1, 2000)));
    // In the record's lengths, its key, its head and its body.
    for at in [14, 40, 70, 2000] {
        let mut edge = Edge::always(&origin, "");
        edge.get("/").await;
        edge.stop().await;
        flip(&files_named(&edge, ".segment")[0], |_| at);
        edge.restart().await;

        let seen = edge.get("/").await;
        assert_eq!((seen.outcome(), seen.body), ("fwd=uri-miss; stored".into(), noise(1, 2000)));
        assert_eq!(edge.metric("disk_damage_total").await, 1);
        edge.restart().await;
        assert_eq!(edge.get("/").await.outcome(), "hit; detail=disk");
    }
}

#[tokio::test]
async fn a_flipped_byte_in_a_large_object_is_never_sent_and_the_download_ends_whole() {
    let origin = Origin::new(|_| ok(&[FRESH], noise(1, 3_000_000)));
    // Read straight from the disk, and by way of a copy in memory.
    for memory in ["1MiB", "64MiB"] {
        let mut edge = Edge::always(&origin, &format!("memory = '{memory}'"));
        edge.get("/").await;
        edge.has_written(1).await;
        edge.stop().await;
        flip(&files_named(&edge, ".segment")[0], |length| length / 2);
        edge.restart().await;

        assert!(edge.get("/").await.body == noise(1, 3_000_000));
        assert_eq!(edge.metric("resumed_downloads_total").await, 1);

        let seen = edge.get("/").await;
        assert!(!seen.is_hit() && seen.body == noise(1, 3_000_000));
    }
}

#[tokio::test]
async fn bytes_that_are_overwritten_while_they_wait_for_a_slow_client_never_reach_it() {
    const LENGTH: usize = 12 << 20;
    let origin = Origin::new(|_| ok(&[FRESH], noise(1, LENGTH)));
    // With little memory, a chunk is read in small parts.
    for memory in ["256KiB", "16MiB"] {
        let edge = Edge::always(&origin, &format!("memory = '{memory}'"));
        edge.get("/").await;
        edge.has_written(1).await;
        let mut client = edge.ask("/", &[]).await;
        assert!(client.read_head().await.contains("hit; detail=disk"));
        let mut body = client.read_bytes(100_000).await;

        for segment in files_named(&edge, ".segment") {
            let file = fs::File::options().write(true).open(segment).unwrap();
            for offset in (4096..file.metadata().unwrap().len()).step_by(4096) {
                file.write_all_at(b"!", offset).unwrap();
            }
        }
        body.extend(client.read_bytes(LENGTH - body.len()).await);

        assert!(body == noise(1, LENGTH), "{memory}");
        assert_eq!(edge.metric("resumed_downloads_total").await, 1);
    }
}

#[tokio::test]
async fn whatever_file_is_damaged_cut_or_lost_the_edge_starts_and_no_purge_is_undone() {
    let origin = Origin::new(|asked| ok(&[FRESH], noise(asked.target.len() as u64, 3000)));
    let harms: [fn(&PathBuf); 5] = [
        |path| flip(path, |_| 0),
        |path| flip(path, |length| length / 2),
        |path| {
            fs::write(
                path,
                &fs::read(path).unwrap()[..fs::metadata(path).unwrap().len() as usize / 2],
            )
            .unwrap()
        },
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    let mut edge = Edge::always(&origin, "disk = '4MiB'");
    for target in ["/kept", "/purged", "/purged/late"] {
        edge.get(target).await;
    }
    edge.purge(r#"{"urls": ["/purged"]}"#).await;
    edge.restart().await;
    edge.purge(r#"{"urls": ["/purged/late"]}"#).await;
    edge.stop().await;
    let sound: Vec<_> =
        files_named(&edge, "").into_iter().map(|p| (fs::read(&p).unwrap(), p)).collect();
    let mut discards = 0;

    for ((_, path), harm) in sound.iter().flat_map(|file| harms.map(|harm| (file, harm))) {
        edge.stop().await;
        fs::remove_dir_all(edge.file("cache")).unwrap();
        for (bytes, path) in &sound {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        harm(path);
        edge.restart().await;

        for target in ["/purged", "/purged/late", "/kept"] {
            let seen = edge.get(target).await;
            assert!(seen.body == noise(target.len() as u64, 3000), "{path:?}");
            assert!(!seen.is_hit() || target == "/kept", "{target} with {path:?} harmed");
        }
        // The tier works again, if need be as a new one.
        let mut fresh = 0..;
        until(async || {
            edge.get(&format!("/new/{}", fresh.next().unwrap())).await;
            edge.metric("disk_objects").await > 3
        })
        .await;
        discards += edge.metric("disk_discards_total").await;
    }
    assert!(discards >= 15, "{discards}");
}

#[tokio::test]
async fn a_folder_that_is_deleted_under_a_running_edge_is_made_again() {
    let origin = Origin::counting(&[FRESH]);
    let mut edge = Edge::always(&origin, "");
    edge.get("/").await;
    edge.has_written(1).await;

    until(async || fs::remove_dir_all(edge.file("cache")).is_ok()).await;
    until(async || edge.metric("disk_discards_total").await == 1).await;
    until(async || edge.get("/").await.is_hit() && edge.metric("disk_objects").await == 1).await;
    edge.restart().await;

    assert_eq!(edge.get("/").await.outcome(), "hit; detail=disk");
}

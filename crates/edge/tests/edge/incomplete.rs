//! Responses that are not what they seem: parts, empty downloads, and bodies that do not decode.

use forestall_testing::gzip;

use crate::support::*;

#[tokio::test]
async fn a_part_with_the_status_200_is_never_stored_as_the_whole() {
    const LENGTH: usize = 3 << 20;
    for says_so in [true, false] {
        let origin = Origin::new(move |asked| {
            let range = asked.header("range");
            let Some((first, last)) = range.trim_start_matches("bytes=").split_once('-') else {
                return ok(&[FRESH], noise(1, LENGTH));
            };
            let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(LENGTH - 1));
            let part = format!("content-range: bytes {first}-{last}/{LENGTH}");
            ok(&[FRESH, if says_so { &part } else { "x: y" }], noise(1, LENGTH).slice(first..=last))
        });
        let edge = Edge::before(&origin);

        for (range, bytes) in [("10-19", 10..20), ("1500000-", 1_500_000..LENGTH)] {
            let target = format!("/{range}");
            for _ in 0..2 {
                let own = edge.get_with(&target, &[&format!("range: bytes={range}")]).await;
                assert!(own.body == noise(1, LENGTH).slice(bytes.clone()), "{range} {says_so}");
            }

            assert!(edge.get(&target).await.body == noise(1, LENGTH), "{range} {says_so}");
        }
    }
}

#[tokio::test]
async fn a_range_of_rows_is_left_to_the_origin() {
    let origin = Origin::new(|asked| ok(&[FRESH, "content-range: 0-9/*"], asked.header("range")));
    let edge = Edge::before(&origin);

    for range in ["items=2-3", "", "4-5", "items=2-3"] {
        let header = if range.is_empty() { "x: y".to_owned() } else { format!("range: {range}") };
        assert_eq!(edge.get_with("/", &[&header]).await.text(), range);
    }

    assert!(edge.get("/").await.is_hit());
}

#[tokio::test]
async fn a_body_that_does_not_decode_aborts_nobody_else_and_does_not_stay() {
    let sound = gzip(prose());
    let cut = sound[..sound.len() / 2].to_vec();
    for broken in [[&sound[..], b"\n"].concat(), cut, b"not gzip".to_vec()] {
        let origin = Origin::new(move |asked| match asked.header("accept-encoding").as_str() {
            "gzip" => {
                ok(&[FRESH, "content-type: text/html", "content-encoding: gzip"], broken.clone())
            }
            _ => ok(&[FRESH, "content-type: text/html"], prose()),
        });
        let edge = Edge::before(&origin);

        edge.get_with("/alone", &["accept-encoding: gzip"]).await;
        until(async || edge.metric("cache_entries").await == 0).await;
        edge.get_with("/", &["accept-encoding: gzip"]).await;

        assert_eq!(edge.get("/").await.text(), prose());
    }
}

#[tokio::test]
async fn a_client_that_needs_an_arriving_body_decoded_is_not_aborted_by_it() {
    let (origin, body) = channel(&[FRESH, "content-type: text/html", "content-encoding: gzip"]);
    let edge = Edge::before(&origin);
    body.send(Ok(vec![0x1f, 0x8b].into())).unwrap();
    let _first = edge.open("/", &["accept-encoding: gzip"]).await;
    let plain = edge.spawn("/", &[]);
    edge.has_received(2).await;

    body.send(Ok("and then no gzip at all".into())).unwrap();

    assert_eq!(plain.await.unwrap().text(), "later");
}

#[tokio::test]
async fn a_download_that_is_left_to_the_proxy_is_a_502_and_not_an_empty_file() {
    let origin = Origin::new(|asked| match asked.target.as_str() {
        "/nginx" => ok(&[FRESH, "x-accel-redirect: /internal/a.pdf"], ""),
        "/apache" => ok(&[FRESH, "x-sendfile: /internal/a.pdf"], ""),
        _ => ok(&[FRESH], "page"),
    });
    let edge = Edge::before(&origin);

    for (method, target) in [("GET", "/nginx"), ("POST", "/nginx"), ("GET", "/apache")] {
        let seen = edge.send(method, target, &[], "").await;
        assert_eq!(seen.status, 502);
        assert!(seen.outcome().ends_with("detail=internal-redirect"));
        assert!(!format!("{seen:?}").contains("a.pdf"));
    }
}

#[tokio::test]
async fn a_write_whose_answer_is_left_to_the_proxy_still_purges() {
    let origin = Origin::new(|asked| match asked.method.as_str() {
        "POST" => ok(&["x-accel-redirect: /internal/receipt.pdf"], ""),
        _ => ok(&[FRESH], asked.number.to_string()),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;

    edge.send("POST", "/", &[], "").await;

    assert_eq!(edge.get("/").await.text(), "3");
}

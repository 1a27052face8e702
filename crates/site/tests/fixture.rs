//! A store in each released format, which every later release must read. `spec/deployments.md`
//! describes them.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

use forestall_policy::coding::Coding;
use forestall_site::publish::{self, State};
use forestall_site::{
    Deployment, DeploymentLoader, File, Id, IndexKind, Piece, RequestPath, RuleInput, SiteStore,
    Storage, TimeoutProfile,
};

fn site() -> SiteStore {
    site_in("v1")
}

fn site_in(format: &str) -> SiteStore {
    let url = format!("{}/tests/fixtures/{format}", env!("CARGO_MANIFEST_DIR")).parse().unwrap();
    Storage::open(&url, TimeoutProfile::Serving).unwrap().site("shop".parse().unwrap())
}

async fn load(shelf: IndexKind, id: &Id) -> Deployment {
    let site = site();
    let loading = DeploymentLoader::begin(&site, shelf, id, Some(1 << 20)).await.unwrap();
    let (deployment, _) = loading.finish().await.unwrap();
    assert_eq!(deployment.filter_error(), None);
    deployment
}

async fn read(deployment: &Deployment, path: &str) -> (File, String) {
    let path = RequestPath::parse(path).unwrap();
    assert!(deployment.may_contain(&path));
    let piece = site().object(deployment.piece(&path), Coding::Identity).await.unwrap();
    let file = Piece::new(&piece).unwrap().locate(&path).unwrap().unwrap().file;
    let bytes = site().object(file.object, Coding::Identity).await.unwrap();
    (file, String::from_utf8(bytes.into()).unwrap())
}

#[tokio::test]
async fn the_first_format_still_opens() {
    let live = site().live().await.unwrap().unwrap();
    let deployment = load(IndexKind::Deployments, &live.live).await;

    for n in 0..260 {
        assert_eq!(read(&deployment, &format!("/many/{n}")).await.1, "");
    }
    assert_eq!(read(&deployment, "/cafe%CC%81").await.1, "open\n");
    let (page, text) = read(&deployment, "/").await;
    assert_eq!((text, page.codings().count()), ("<p>two</p>\n".repeat(100), 2));
    for coding in page.codings() {
        site().object(page.object, coding).await.unwrap();
    }

    let path = &RequestPath::parse("/old").unwrap();
    let headers = &Default::default();
    let rules = deployment.rules().unwrap();
    let input = RuleInput { host: "a", path, query: None, headers };
    assert!(!deployment.may_contain(path));
    assert_eq!(rules.choose(input).if_missing.unwrap().target, "/");
    assert!(rules.edits(input).names().eq(["x-fixture"]));

    let dropped = live.dropped.unwrap();
    let (script, text) =
        read(&load(IndexKind::Dropped, &dropped.id).await, "/app.3f9a1c2e.js").await;
    assert_eq!((script.until, &*text), (dropped.until, "one\n"));
    let records = publish::list(&site()).await.unwrap();
    assert!(records.iter().map(|record| record.state).eq([State::Live, State::Ready]));
}

#[tokio::test]
async fn an_outline_of_release_0_1_still_opens() {
    let id = site().live().await.unwrap().unwrap().live;
    let read = |key: String| {
        std::fs::read(format!("{}/tests/fixtures/v1/shop/{key}", env!("CARGO_MANIFEST_DIR")))
    };
    let manifest = read(format!("deployments/{id}.manifest")).unwrap();
    let first_line = manifest.split(|&byte| byte == b'\n').next().unwrap();
    let header: serde_json::Value = serde_json::from_slice(first_line).unwrap();
    let mut outline = [&(manifest.len() as u32).to_le_bytes(), &manifest[..]].concat();
    for hash in ["redirects", "headers"].iter().filter_map(|it| header[it]["hash"].as_str()) {
        outline.extend(read(format!("objects/{}/{hash}", &hash[..2])).unwrap());
    }

    // A damaged 404 page after it is ignored.
    for tail in [&b""[..], b"\x08\0\0\0FSI1", b"\x08\0\0\0FSI1\x01\0\0\0"] {
        let outline = [&outline, tail].concat().into();
        let deployment = Deployment::from_outline(&site(), outline).await.unwrap();

        assert_eq!(deployment.id(), &id);
        assert!(deployment.rules().is_some());
        assert!(deployment.not_found_page().is_none());
    }
}

#[tokio::test]
async fn the_second_format_still_opens() {
    let site = site_in("v2");
    let id = site.live().await.unwrap().unwrap().live;
    let loading = DeploymentLoader::begin(&site, IndexKind::Deployments, &id, Some(1 << 20));
    let (deployment, _) = loading.await.unwrap().finish().await.unwrap();

    let path = RequestPath::parse("/").unwrap();
    let piece = site.object(deployment.piece(&path), Coding::Identity).await.unwrap();
    let page = Piece::new(&piece).unwrap().locate(&path).unwrap().unwrap().file;
    assert_eq!(site.file(page, Coding::Identity).await.unwrap(), "<p>two</p>\n".repeat(100));
    for coding in [Coding::Brotli, Coding::Gzip] {
        site.file(page, coding).await.unwrap();
    }
    let has = |raw| deployment.application_may_have(&RequestPath::parse(raw).unwrap(), raw);
    assert_eq!(["/about", "/api/a", "/api/docs", "/other"].map(has), [true, true, false, false]);
    assert_eq!(publish::list(&site).await.unwrap()[0].message.as_deref(), Some("Packed"));
}

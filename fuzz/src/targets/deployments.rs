//! A request's path, and one of: a manifest, `live.json`, a piece of an index, a list of names, a
//! cached outline, or a store's URL.
//!
//! Records read back as they were written, and an index finds what a search of every name would.

use std::fs;

use forestall_site::{Deployment, RequestPath, Storage, StoreUrl, TimeoutProfile, fuzzing};

use super::{Check, Target, runtime};
use crate::corpus;
use crate::input::{join, parts};

pub(super) const TARGET: Target = Target {
    name: "deployments",
    sources: &["site/src/deployment", "site/src/storage/url.rs", "site/src/path.rs"],
    seeds,
    start,
};

const STORE: &str = "crates/site/tests/fixtures/v1";

fn seeds() -> Vec<Vec<u8>> {
    let mut records = vec![
        corpus::read(&format!("{STORE}/shop/live.json")),
        "/a\n/a.html\n/a/index.html\n/e\u{301}/index.html\n/\u{e9}.html".into(),
        b"s3://sites/a?endpoint=http%3A//a.test&region=r".to_vec(),
        b"file:///a%20b".to_vec(),
    ];
    let manifests = corpus::files(&format!("{STORE}/shop/deployments")).into_iter();
    let manifests = manifests.filter(|path| path.extension().is_some_and(|it| it == "manifest"));
    records.extend(manifests.map(|path| fs::read(path).unwrap()));
    let entry = |name: &str| [&[7; 57], name.as_bytes()].concat();
    let piece = [&b"FSI1\x02\0\0\0\x3b\0\0\0\x7c\0\0\0"[..], &entry("/a"), &entry("/\u{e9}.html")];
    records.push(piece.concat());
    let seeds = |record: Vec<u8>| ["/a", "/e%CC%81/"].map(|path| join([path.as_bytes(), &record]));
    records.into_iter().flat_map(seeds).collect()
}

fn start() -> Check {
    let url = corpus::path(STORE).to_str().unwrap().parse().unwrap();
    let site = Storage::open(&url, TimeoutProfile::Serving).unwrap().site("shop".parse().unwrap());
    let runtime = runtime();
    Box::new(move |input| {
        let [path, record, rules] = parts(input);
        let path = String::from_utf8_lossy(path);
        let Ok(path) = &RequestPath::parse(&path) else { return };
        fuzzing::piece(record, path);
        fuzzing::index(&record.split(|&byte| byte == b'\n').collect::<Vec<_>>(), path);
        fuzzing::record(&site, record);

        let body = &record[..record.len().saturating_sub(32)];
        let manifest = [body, blake3::hash(body).as_bytes()].concat();
        fuzzing::record(&site, &manifest);
        let outline = [&(manifest.len() as u32).to_le_bytes(), &manifest[..], rules].concat();
        if let Some(deployment) = runtime.block_on(Deployment::from_outline(&site, outline.into()))
        {
            assert!(deployment.may_contain(path), "it has no filter");
            assert!(deployment.piece(path).length <= u32::MAX.into());
        }

        // A URL is only read. No store is opened by it.
        let text = String::from_utf8_lossy(record);
        if let Ok(url) = text.parse::<StoreUrl>()
            && ["s3://", "gs://", "az://"].iter().any(|scheme| text.starts_with(scheme))
        {
            assert!(!url.to_string().contains('?'), "options may hold secrets");
        }
    })
}

//! A request's target, a route's path, and a prefix to strip.
//!
//! The path is read as the path rules say. It reaches no file that is hidden or outside the root.
//! A folder and its deployment give the same file for it, and neither's filter denies that.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use forestall_policy::coding::Coding;
use forestall_site::publish::{self, DeployOptions, Report, Source};
use forestall_site::{
    Action, Deployment, DeploymentLoader, Folder, IndexKind, Located, Piece, RequestPath, Storage,
    TimeoutProfile,
};

use super::{Check, Target, runtime};
use crate::input::{join, texts};

pub(super) const TARGET: Target = Target {
    name: "paths",
    sources: &[
        "site/src/path.rs",
        "site/src/asset.rs",
        "edge/src/route",
        "edge/src/route/id_place.rs",
    ],
    seeds,
    start,
};

/// Each is as long as its place here, and so can be told by its length.
const SERVED: [&str; 11] = [
    "index.html",
    "a",
    "a.html",
    "b.html",
    "d/index.html",
    "d/a b+%",
    "d/\\",
    ".well-known/a",
    "\u{e9}/e\u{301}.html",
    "e\u{301}/a",
    "\u{212a}",
];
const HIDDEN: [&str; 4] = ["../secret", ".env", "d/.git/a", "d/_headers"];
const LINKS: [(&str, &str); 5] =
    [("in", "d"), ("out", "../secret"), ("up", ".."), ("env", ".env"), ("d/loop", ".")];

fn seeds() -> Vec<Vec<u8>> {
    let names = SERVED.into_iter().chain(HIDDEN).chain(LINKS.map(|(link, _)| link));
    let mut seeds: Vec<_> = names.map(|name| join([&format!("/{name}"), "/*"])).collect();
    seeds.extend(
        [
            ["/d/%2e%2E/./b/?id=1&x=%20", "/{id}/*", "/d"],
            ["//in/a%20b+%25", "/in/{id}", "/in"],
            ["/e%CC%81/%C3%A9?id[]=A.b;c", "/**/*.p*p", ""],
            ["/up%2Fsecret/../K", "/a/**/{id}/x*", "/a"],
        ]
        .map(join),
    );
    seeds
}

fn start() -> Check {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("site");
    let lengths = (0..SERVED.len()).chain([SERVED.len(); HIDDEN.len()]);
    for (name, length) in SERVED.into_iter().chain(HIDDEN).zip(lengths) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), vec![b'x'; length]).unwrap();
    }
    LINKS.iter().for_each(|(link, target)| symlink(target, root.join(link)).unwrap());
    let (deployment, piece) = runtime().block_on(deploy(&root, &scratch.path().join("store")));
    let folder = Folder::open(&root, &[]).unwrap();

    Box::new(move |input| {
        let _kept = &scratch;
        let [target, route, prefix] = texts(input);
        let raw = target.split('?').next().unwrap();
        let path = RequestPath::parse(raw).ok();
        let read = path.as_ref().map(|path| (path.as_bytes().to_vec(), path.has_trailing_slash()));
        assert_eq!(read, plainly(raw));
        if let Some(path) = path {
            serves(&folder, (&deployment, Piece::new(&piece).unwrap()), &path);
        }
        forestall_edge::fuzzing::route(&route, &prefix, &target);
    })
}

/// The deployment of `root`, and the one piece of its index.
async fn deploy(root: &Path, store: &Path) -> (Deployment, bytes::Bytes) {
    let url = store.to_str().unwrap().parse().unwrap();
    let site =
        Storage::open(&url, TimeoutProfile::Deploying).unwrap().site("site".parse().unwrap());
    let report: Report = Arc::new(|_| ());
    let source = Source::read(root, &[], &report).unwrap();
    let id = publish::deploy(&site, source, DeployOptions::default(), &report).await.unwrap().id;
    let loading =
        DeploymentLoader::begin(&site, IndexKind::Deployments, &id, Some(1 << 20)).await.unwrap();
    let (deployment, _) = loading.finish().await.unwrap();
    let piece = deployment.piece(&RequestPath::parse("/").unwrap());
    (deployment, site.object(piece, Coding::Identity).await.unwrap())
}

fn serves(folder: &Folder, (deployment, piece): (&Deployment, Piece<'_>), path: &RequestPath<'_>) {
    let deployed = piece.locate(path).unwrap().map(|it| (it.action, it.file.object.length));
    match folder.locate(path).unwrap() {
        Located::Nothing => return assert_eq!(deployed, None),
        Located::File(file) => {
            assert!(file.metadata.len() < SERVED.len() as u64, "a hidden file was served");
            assert_eq!(deployed, Some((Action::Serve, file.metadata.len())));
        }
        Located::Redirect => {
            assert!(matches!(deployed, Some((Action::Redirect, _))));
            let location = path.redirect(None);
            assert!(!location.starts_with("//") && !location.contains('\\'), "{location}");
            let next = folder.locate(&RequestPath::parse(&location).unwrap());
            assert!(matches!(next, Ok(Located::File(_))), "{location} leads nowhere");
        }
    }
    assert!(folder.may_contain(path) && deployment.may_contain(path), "a filter denies a file");
}

/// The path rules, a byte at a time. An encoded slash is kept as a NUL.
fn plainly(raw: &str) -> Option<(Vec<u8>, bool)> {
    let (mut kept, mut is_folder) = (Vec::new(), false);
    for text in raw.strip_prefix('/')?.split('/') {
        let (mut bytes, mut segment) = (text.bytes(), vec![b'/']);
        while let Some(mut byte) = bytes.next() {
            if byte == b'%' {
                let mut digit = || char::from(bytes.next()?).to_digit(16);
                byte = (digit()? * 16 + digit()?) as u8;
            }
            segment.push(match byte {
                0 => return None,
                b'/' => 0,
                other => other,
            });
        }
        is_folder = matches!(&segment[1..], b"" | b"." | b"..");
        if segment == b"/.." {
            kept.pop()?;
        } else if !is_folder {
            kept.push(segment);
        }
    }
    Some((kept.concat(), is_folder))
}

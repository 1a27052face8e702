//! The site of `paths.json` and the requests to it, for a folder and for a deployment.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::Edge;

fn cases() -> serde_json::Value {
    serde_json::from_str(include_str!("paths.json")).unwrap()
}

pub(crate) fn write(root: &Path, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
    fs::write(root.join(name), content).unwrap();
}

/// Returns its root, which lies in `home`.
pub(crate) fn make_site(home: &Path) -> PathBuf {
    let (cases, root) = (cases(), home.join("site"));
    write(home, "outside.txt", "secret");
    for name in cases["files"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
        write(&root, name, name);
    }
    for (name, target) in cases["links"].as_object().unwrap() {
        symlink(target.as_str().unwrap(), root.join(name)).unwrap();
    }
    root
}

pub(crate) async fn check(edge: &Edge, filters: &str) {
    // The second round comes from memory.
    for case in cases()["cases"].as_array().unwrap().iter().flat_map(|case| [case, case]) {
        let (method, target) =
            (case["method"].as_str().unwrap_or("GET"), case["target"].as_str().unwrap());
        let answer = edge.raw(format!("{method} {target} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let header = |wanted| {
            let mut fields = head.lines().filter_map(|line| line.split_once(": "));
            fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
        };

        assert_eq!(head[9..12], case["status"].to_string(), "{case}, filters {filters}");
        assert_eq!(header("location"), case["location"].as_str(), "{case}");
        assert_eq!(body, case["file"].as_str().unwrap_or(body), "{case}");
        assert!(header("cache-status").unwrap().starts_with("forestall"), "{case}");
    }
    assert_eq!(edge.metric("filter_rejections_total").await > 0, filters == "on");
}

//! What a change in a served folder costs, and changes that come by a mount.

use std::process::Command;

use super::*;

#[tokio::test]
async fn other_files_stay_in_memory_when_one_is_changed_or_added() {
    let names: Vec<_> = (0..20).map(|n| format!("{n}.txt")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), &b"old"[..])).collect();
    let (edge, root) = serve(&files).await;
    for name in &names {
        edge.get(&format!("/{name}")).await;
    }

    write(root.path(), "0.txt", "new");
    write(root.path(), "uploads/a.jpg", "new");
    until(async || edge.get("/0.txt").await.text() == "new").await;
    until(async || edge.get("/uploads/a.jpg").await.text() == "new").await;

    let mut hits = 0;
    for name in &names[1..] {
        hits += usize::from(edge.get(&format!("/{name}")).await.is_hit());
    }
    // Names share slots by their hash, so one may be read again.
    assert!(hits >= 15, "{hits}");
}

/// Runs the test `name` again in a mount namespace of its own. `true` in that second run.
fn is_in_own_namespace(name: &str) -> bool {
    const MARK: &str = "FORESTALL_TEST_IN_NAMESPACE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &format!("folder::changes::{name}")])
        .env(MARK, "1")
        .output()
        .expect("this test needs util-linux's unshare");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    false
}

fn run(program: &str, arguments: &[&str], folder: &Path) {
    assert!(Command::new(program).args(arguments).current_dir(folder).status().unwrap().success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_edit_of_a_bind_mounted_file_shows() {
    if !is_in_own_namespace("an_edit_of_a_bind_mounted_file_shows") {
        return;
    }
    let home = TempDir::new().unwrap();
    for name in ["site/early", "site/late one", "early", "late"] {
        write(home.path(), name, name);
    }
    write(home.path(), "site/_headers", "");
    write(home.path(), "headers", "/*\n  X-Version: 1");
    run("mount", &["--bind", "early", "site/early"], home.path());
    run("mount", &["--bind", "headers", "site/_headers"], home.path());
    let edge = Edge::serving(&home.path().join("site"), Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/early").await.text(), "early");
    assert_eq!(edge.get("/late%20one").await.text(), "site/late one");

    run("mount", &["--bind", "late", "site/late one"], home.path());
    until(async || edge.get("/late%20one").await.text() == "late").await;
    for (name, target) in [("early", "/early"), ("late", "/late%20one")] {
        write(home.path(), name, "edited");
        until(async || edge.get(target).await.text() == "edited").await;
    }
    write(home.path(), "headers", "/*\n  X-Version: 2");
    until(async || edge.get("/early").await.header("x-version") == "2").await;

    run("umount", &["--lazy", "site/early", "site/late one", "site/_headers"], home.path());
    until(async || edge.get("/early").await.text() == "site/early").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_volume_that_is_mounted_on_a_subfolder_or_on_the_root_shows() {
    if !is_in_own_namespace("a_volume_that_is_mounted_on_a_subfolder_or_on_the_root_shows") {
        return;
    }
    let home = TempDir::new().unwrap();
    write(home.path(), "site/media/a.txt", "below");
    write(home.path(), "volume/a.txt", "volume");
    write(home.path(), "volume/b.txt", "volume");
    let edge = Edge::serving(&home.path().join("site"), Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/media/a.txt").await.text(), "below");
    assert_eq!(edge.get("/media/b.txt").await.outcome(), "detail=path-filter");

    run("mount", &["--bind", "volume", "site/media"], home.path());
    until(async || edge.get("/media/b.txt").await.text() == "volume").await;
    assert_eq!(edge.get("/media/a.txt").await.text(), "volume");
    write(home.path(), "volume/c.txt", "later");
    until(async || edge.get("/media/c.txt").await.text() == "later").await;

    run("umount", &["--lazy", "site/media"], home.path());
    until(async || edge.get("/media/a.txt").await.text() == "below").await;
    run("mount", &["--bind", "volume", "site"], home.path());
    until(async || edge.get("/c.txt").await.text() == "later").await;
    run("umount", &["--lazy", "site"], home.path());
}

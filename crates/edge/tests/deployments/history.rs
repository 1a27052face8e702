//! What deploys, rollbacks and prunes do to a store, alone and in each other's way.

use std::sync::{Arc, Mutex, mpsc};

use forestall_site::publish::{
    self, DeployOptions, Deployed, Event, PruneOptions, PublishError, Report, State,
};
use tempfile::TempDir;

use crate::store::*;
use crate::support::*;

/// A deploy on a thread of its own, held at the first event that `is_stop` accepts.
pub(crate) struct Held {
    resume: mpsc::Sender<()>,
    done: tokio::task::JoinHandle<Result<Deployed, PublishError>>,
}

impl Held {
    pub(crate) async fn start(store: &Store, root: TempDir, is_stop: fn(&Event) -> bool) -> Held {
        Held::with_options(store, root, options(), is_stop).await
    }

    pub(crate) async fn with_options(
        store: &Store,
        root: TempDir,
        options: DeployOptions,
        is_stop: fn(&Event) -> bool,
    ) -> Held {
        let ((reached, stopped), (resume, resumed)) =
            (tokio::sync::oneshot::channel(), mpsc::channel());
        let stop = Mutex::new(Some((reached, resumed)));
        let report: Report = Arc::new(move |event| {
            if let Some((reached, resumed)) = stop.lock().unwrap().take_if(|_| is_stop(&event)) {
                reached.send(()).unwrap();
                resumed.recv().unwrap();
            }
        });
        let site = store.site("shop");
        let done = tokio::task::spawn_blocking(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(deploy(&site, root.path(), options, &report))
        });
        with_timeout(stopped).await.unwrap();
        Held { resume, done }
    }

    pub(crate) async fn finish(self) -> Result<Deployed, PublishError> {
        self.resume.send(()).unwrap();
        with_timeout(self.done).await.unwrap()
    }
}

pub(crate) fn is_upload(event: &Event) -> bool {
    matches!(event, Event::Uploading(_))
}

pub(crate) async fn prune(store: &Store, keep: usize) -> Result<publish::Pruned, PublishError> {
    publish::prune(&store.site("shop"), PruneOptions { keep, keep_previews: 10, dry_run: false })
        .await
}

async fn states(store: &Store) -> Vec<State> {
    publish::list(&store.site("shop")).await.unwrap().iter().map(|record| record.state).collect()
}

#[tokio::test]
async fn a_one_file_change_uploads_that_file_one_piece_the_filter_and_the_manifest() {
    let (store, root) = (Store::new().await, folder(&[]));
    (0..2000).for_each(|n| write(root.path(), &format!("{n}.txt"), format!("{}", n % 40)));
    assert_eq!(store.deploy_folder("shop", root.path()).await.uploaded_files, 40);

    write(root.path(), "7.txt", "changed");
    let changed = store.deploy_folder("shop", root.path()).await;
    std::fs::rename(root.path().join("7.txt"), root.path().join("moved.txt")).unwrap();
    let moved = store.deploy_folder("shop", root.path()).await;

    assert_eq!((changed.files, changed.uploaded_files, changed.uploaded_objects), (2000, 1, 4));
    assert_eq!(moved.uploaded_files, 0);
    assert_eq!(store.keys("shop/unfinished").await, [""; 0]);
}

#[tokio::test]
async fn a_site_that_grows_and_shrinks_keeps_every_file() {
    let (store, root) =
        (Store::new().await, folder(&[("index.html", "home"), ("a.3f9a1c2e.js", "a")]));
    let edge = store.edge();
    store.deploy_folder("shop", root.path()).await;
    let date = edge.get("/").await.header("last-modified");

    (0..1500).for_each(|n| write(root.path(), &format!("many/{n}"), "x"));
    store.deploy_folder("shop", root.path()).await;
    edge.advance(2);
    assert_eq!(seen(&edge, "/many/1499", &[]).await, "200 x");
    store.deploy(&[("index.html", "home")]).await;
    edge.advance(2);

    assert_eq!(edge.get("/").await.header("last-modified"), date);
    assert_eq!(seen(&edge, "/a.3f9a1c2e.js", &[]).await, "200 a");
    assert_eq!(edge.get("/many/1499").await.status, 404);
}

#[tokio::test]
async fn of_two_deploys_at_once_one_wins_whole_and_the_other_says_so() {
    let store = Store::new().await;
    // First with nothing live, then with something.
    for round in 1..=2 {
        let slow =
            Held::start(&store, folder(&[("index.html", "slow"), ("slow.txt", "")]), is_upload)
                .await;
        let quick = store.deploy(&[("index.html", "quick"), ("round", &round.to_string())]).await;

        let error = slow.finish().await.unwrap_err().to_string();

        assert!(error.starts_with(&format!("deployment {} went live", quick.id)), "{error}");
        let edge = store.edge();
        assert_eq!(
            (edge.get("/").await.text(), edge.get("/slow.txt").await.status),
            ("quick".into(), 404)
        );
        assert_eq!(states(&store).await.len(), round);
    }
}

#[tokio::test]
async fn a_file_that_changes_under_a_deploy_fails_it() {
    let (store, root) = (Store::new().await, folder(&[("a.txt", "before")]));
    let path = root.path().join("a.txt");
    let held = Held::start(&store, root, is_upload).await;

    std::fs::write(path, "after!").unwrap();

    assert!(matches!(held.finish().await, Err(PublishError::Changed(_))));
    assert_eq!(store.keys("shop/objects").await, [""; 0]);
}

#[tokio::test]
async fn rollbacks_go_back_step_by_step_and_never_to_what_was_rolled_back() {
    let store = Store::new().await;
    let a = store.deploy(&[("index.html", "a")]).await.id;
    let b = store.deploy(&[("index.html", "b")]).await.id;
    let bad = store.deploy(&[("index.html", "bad")]).await.id;
    assert_eq!(store.rollback(None).await.unwrap(), b);
    store.deploy(&[("index.html", "c")]).await;

    assert_eq!(store.rollback(None).await.unwrap(), b);
    assert_eq!(store.rollback(None).await.unwrap(), a);
    assert!(matches!(store.rollback(None).await, Err(PublishError::NoEarlier)));
    assert_eq!(store.rollback(Some(&bad)).await.unwrap(), bad);
    assert_eq!(store.edge().get("/").await.text(), "bad");
    assert_eq!(store.rollback(None).await.unwrap(), a);
}

#[tokio::test]
async fn a_prune_leaves_what_kept_deployments_dropped_assets_and_an_unfinished_deploy_need() {
    let store = Store::new().await;
    store
        .deploy(&[("index.html", "one"), ("back.txt", "returns"), ("a.3f9a1c2e.js", "asset")])
        .await;
    store.deploy(&[("index.html", "two")]).await;
    let three = store.deploy(&[("index.html", "three")]).await.id;
    store.deploy(&[("index.html", "four")]).await;
    store.write("shop/notes.txt", "not ours").await;
    // It has found that the store has its one file, and so will not upload it.
    let has_checked = |event: &Event| *event == Event::Advanced("returns".len() as u64);
    let unfinished = Held::start(&store, folder(&[("index.html", "returns")]), has_checked).await;

    assert_eq!(prune(&store, 2).await.unwrap().deployments.len(), 2);

    let keys = store.keys("shop").await;
    let has = |content| keys.contains(&key_of(content));
    assert_eq!(["one", "two", "three", "four", "asset"].map(has), [false, false, true, true, true]);
    assert!(
        keys.contains(&"shop/notes.txt".to_owned())
            && states(&store).await.contains(&State::Unfinished)
    );
    assert_eq!(unfinished.finish().await.unwrap().uploaded_files, 0);
    let edge = store.edge();
    assert_eq!(edge.get("/").await.text(), "returns");
    assert_eq!(edge.get("/a.3f9a1c2e.js").await.text(), "asset");
    store.rollback(Some(&three)).await.unwrap();
    assert_eq!(store.edge().get("/").await.text(), "three");
}

#[tokio::test]
async fn a_deploy_waits_for_a_prune_that_is_running() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one"), ("back.txt", "returns")]).await;
    store.deploy(&[("index.html", "two")]).await;
    store.write("shop/pruning/0123456789ab", "").await;
    let is_waiting =
        |event: &Event| matches!(event, Event::Warning(text) if text.contains("prune"));
    let waiting = Held::start(&store, folder(&[("index.html", "returns")]), is_waiting).await;

    // That prune read the claims too early to see this deploy's.
    store.remove(&key_of("returns")).await;
    store.remove("shop/pruning/0123456789ab").await;

    assert_eq!(waiting.finish().await.unwrap().uploaded_files, 1);
    assert_eq!(store.edge().get("/").await.text(), "returns");
}

#[tokio::test]
async fn a_prune_that_cannot_read_a_kept_index_removes_nothing() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one")]).await;
    let live = store.deploy(&[("index.html", "two")]).await.id;
    store.write(&format!("shop/deployments/{live}.manifest"), "{}").await;
    let before = store.keys("shop").await;

    assert!(prune(&store, 1).await.unwrap_err().to_string().contains("is damaged"));

    assert_eq!(store.keys("shop").await, before);
    assert!(states(&store).await.contains(&State::Damaged));
}

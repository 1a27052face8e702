//! A user's project: a folder `dist`, and a store to deploy it to.

use std::fs;
use std::path::Path;
use std::process::Command;

pub(crate) use forestall_testing::random;
use serde_json::Value;
use tempfile::TempDir;

use crate::running::{Running, forestall, run};

pub(crate) struct Project {
    home: TempDir,
    store: String,
}

impl Project {
    pub(crate) fn new() -> Project {
        let store = crate::server::find().map_or("store".to_owned(), |(scheme, endpoint)| {
            format!("{scheme}://sites/{:016x}?endpoint={endpoint}", fastrand::u64(..))
        });
        Project { home: TempDir::new().unwrap(), store }
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    /// Makes `folder` hold these files and no others.
    pub(crate) fn build(
        &self,
        folder: &str,
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) {
        let root = self.home().join(folder);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir(&root).unwrap();
        for (name, content) in files {
            let path = root.join(name.as_ref());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    /// `words`, for the site `shop`.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.store_command(words);
        command.args(["--site", "shop"]);
        command
    }

    /// `words`, for the store.
    pub(crate) fn store_command(&self, words: &str) -> Command {
        let mut command = forestall(self.home(), &words.split(' ').collect::<Vec<_>>());
        command.args(["--store", &self.store]);
        command
    }

    /// An edge for the site `shop`, with its previews under `preview.test`.
    pub(crate) fn edge_with_previews(&self) -> Running {
        let keys = format!("store = '{}', site = 'shop'", self.store);
        let config = format!(
            "[[site]]\ndeployment = {{ {keys} }}\n\
             [[site]]\nhosts = ['*.preview.test']\n\
             deployment = {{ {keys}, preview_domain = 'preview.test' }}"
        );
        fs::write(self.home().join("edge.toml"), config).unwrap();
        let words = ["serve", "--config", "edge.toml", "--disk", "0", "--workers", "1"];
        Running::start(&mut forestall(self.home(), &words))
    }

    /// The standard output of a command that succeeds.
    pub(crate) fn succeeds(&self, words: &str) -> String {
        let (status, output, errors) = run(&mut self.command(words));
        assert_eq!(status, 0, "{words}: {errors}");
        output
    }

    /// The standard error of a command that fails.
    pub(crate) fn fails(&self, words: &str) -> String {
        let (status, output, errors) = run(&mut self.command(words));
        assert_eq!((status, &*output), (1, ""), "{words}: {errors}");
        errors
    }

    pub(crate) fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.succeeds(&format!("{words} --json"))).unwrap()
    }

    pub(crate) fn edge(&self) -> Running {
        Running::start(&mut self.command("serve --disk 0 --workers 1"))
    }
}

/// The body of a 200. Anything else fails the test.
pub(crate) fn body(edge: &Running, target: &str) -> String {
    let answer = edge.get(target);
    assert!(answer.starts_with("HTTP/1.0 200"), "{target}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

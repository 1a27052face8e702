//! Changes the served folder: file by file, and by pointing its link at a new release.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::tree::{self, Tree};
use crate::clock;
use crate::deck::Deck;
use crate::history::{SLACK, Site};
use crate::rig::Rig;

/// "The folder is watched, and a change shows within a second."
const PROMISE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Change {
    Write,
    Remove,
    Release,
}

pub(crate) struct Folder<'a> {
    rig: &'a Rig,
    tree: Tree,
    releases: u32,
}

impl<'a> Folder<'a> {
    pub(crate) async fn make(rig: &'a Rig) -> Result<Folder<'a>> {
        let mut folder = Folder { rig, tree: Tree::first(&rig.history, Site::Folder), releases: 0 };
        folder.release().await?;
        Ok(folder)
    }

    pub(crate) async fn keep_changing(mut self, mut random: Rng) -> Result<()> {
        let kinds = [&[Change::Write; 16][..], &[Change::Remove; 4], &[Change::Release]].concat();
        let mut deck = Deck::new(&self.rig.tally, "Changes to the folder", &kinds);
        for version in 1.. {
            clock::sleep_about(&mut random, 0..3).await;
            let (before, change) = (self.tree.clone(), deck.announce(&mut random));
            let path = self.tree.any_path(&mut random);
            let state = if let Change::Remove = change { None } else { Some(version) };
            match change {
                Change::Release => {
                    self.tree.0.values_mut().flatten().for_each(|old| *old = version)
                }
                _ => drop(self.tree.0.insert(path.clone(), state)),
            }
            let changed = self.tree.enter(&before, &self.rig.history, Site::Folder);
            if let Change::Release = change {
                self.release().await?;
            } else {
                let root = self.root(self.releases);
                tokio::task::spawn_blocking(move || tree::put(&root, &path, state)).await??;
            }
            tree::settle(&self.rig.history, Site::Folder, &changed, clock::now() + PROMISE + SLACK);
        }
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        self.releases += 1;
        let (root, link) = (self.root(self.releases), self.rig.launcher.home.join("folder.new"));
        self.tree.write(root.clone()).await?;
        std::os::unix::fs::symlink(root, &link)?;
        fs::rename(&link, link.with_extension(""))?;
        if self.releases > 3 {
            let old = self.root(self.releases - 3);
            tokio::task::spawn_blocking(move || fs::remove_dir_all(old)).await??;
        }
        Ok(())
    }

    fn root(&self, release: u32) -> PathBuf {
        self.rig.launcher.home.join(format!("release-{release}"))
    }
}

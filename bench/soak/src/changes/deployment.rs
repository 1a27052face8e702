//! Deploys, rolls back and prunes. The commands reach MinIO directly, so they work while the edges
//! are cut off from it.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;

use super::tree::{self, Tree};
use crate::client::Protocol;
use crate::deck::Deck;
use crate::faults::Part;
use crate::history::{SLACK, Site};
use crate::process::Process;
use crate::rig::Rig;
use crate::tally::Finding;
use crate::{catalog, check, clock, traffic};

/// "A new deployment is live on every edge within two seconds."
const PROMISE: Duration = Duration::from_secs(2);
const ROLLBACKS_MAX: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Deploy,
    /// It is killed at a random moment, and then run again.
    KilledDeploy,
    Rollback,
    Prune,
}

pub(crate) struct Deployment<'a> {
    rig: &'a Rig,
    live: Tree,
    /// Where rollbacks are known to lead, the next one last.
    earlier: Vec<Tree>,
}

impl<'a> Deployment<'a> {
    pub(crate) async fn make(rig: &'a Rig) -> Result<Deployment<'a>> {
        let live = Tree::first(&rig.history, Site::Deployment);
        rig.history.start_with(Site::Deployment, &catalog::asset(0));
        let mut deployment = Deployment { rig, live, earlier: Vec::new() };
        deployment.build().await?;
        deployment.deploy().await?;
        Ok(deployment)
    }

    pub(crate) async fn keep_changing(mut self, mut random: Rng) -> Result<()> {
        use Change::*;
        let kinds = [Deploy, Deploy, KilledDeploy, Rollback, Rollback, Prune];
        let mut deck = Deck::new(&self.rig.tally, "Changes to the deployment", &kinds);
        loop {
            clock::sleep_about(&mut random, 5..15).await;
            match deck.announce(&mut random) {
                Prune => drop(self.run(&["deployments", "prune", "--keep", "6"]).await?),
                Rollback => self.roll_back(&mut random).await?,
                change => self.advance(&mut random, change == KilledDeploy).await?,
            }
        }
    }

    async fn advance(&mut self, random: &mut Rng, is_killed: bool) -> Result<()> {
        let (rig, before) = (self.rig, self.live.clone());
        let number = rig.last_asset.fetch_add(1, Relaxed) + 1;
        for _ in 0..8 {
            let path = self.live.any_path(random);
            self.live.0.insert(path, (random.u8(..5) > 0).then_some(number));
        }
        self.build().await?;
        let changed = self.live.enter(&before, &rig.history, Site::Deployment);
        let asset = traffic::asset(number);
        rig.history.change(Site::Deployment, &asset.path, Some(0), clock::now());
        self.earlier.push(before);
        self.earlier.drain(..self.earlier.len().saturating_sub(ROLLBACKS_MAX));
        if is_killed {
            let process = self.start(&["deploy", "build"])?;
            clock::sleep(Duration::from_millis(random.u64(..300))).await;
            process.stop(Signal::SIGKILL).await?;
            self.earlier.clear();
            // Its last write may still land, and win against the next deploy.
            clock::sleep(SLACK).await;
        }
        self.deploy().await?;
        self.settle(&changed);
        // "A miss for an asset waits for a new look", so no edge may lack this one.
        rig.history.settle(Site::Deployment, &asset.path, clock::now());
        check::everywhere(rig, &asset, Protocol::Http2OverTls).await;
        Ok(())
    }

    async fn roll_back(&mut self, random: &mut Rng) -> Result<()> {
        while self.earlier.is_empty() {
            self.advance(random, false).await?;
        }
        let earlier = self.earlier.pop().expect("there is one");
        let changed = earlier.enter(&self.live, &self.rig.history, Site::Deployment);
        self.live = earlier;
        if !self.run(&["rollback"]).await? {
            self.earlier.clear();
            self.build().await?;
            self.deploy().await?;
        }
        self.settle(&changed);
        Ok(())
    }

    fn settle(&self, changed: &[String]) {
        tree::settle(&self.rig.history, Site::Deployment, changed, clock::now() + PROMISE + SLACK);
    }

    async fn build(&self) -> Result<()> {
        let root = self.rig.launcher.home.join("build");
        if root.exists() {
            let old = root.clone();
            tokio::task::spawn_blocking(move || fs::remove_dir_all(old)).await??;
        }
        let mut tree = self.live.clone();
        tree.0.insert(catalog::asset(self.rig.last_asset.load(Relaxed)), Some(0));
        Ok(tree.write(root).await?)
    }

    async fn deploy(&mut self) -> Result<()> {
        if !self.run(&["deploy", "build"]).await? {
            self.earlier.clear();
            ensure!(self.run(&["deploy", "build"]).await?, "two deploys failed; see commands.log");
        }
        Ok(())
    }

    /// Says whether the command succeeded. Only a stall excuses its failure.
    async fn run(&self, command: &[&str]) -> Result<bool> {
        let began = clock::now();
        let status = self.start(command)?.wait().await?;
        let span = began..clock::now();
        if !status.success() && !check::is_excused(self.rig, &[Part::Machine], &span).await {
            self.rig.tally.find(Finding::Error, format_args!("{command:?} ended with {status}"));
        }
        Ok(status.success())
    }

    fn start(&self, command: &[&str]) -> Result<Process> {
        let minio = self.rig.storage.server.lock().expect("MinIO is never stopped");
        let store = format!("s3://sites?endpoint=http://{minio}");
        let arguments = [command, &["--store", &store, "--site", "soak"]].concat();
        self.rig.launcher.start("commands", &arguments)
    }
}

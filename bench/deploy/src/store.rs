//! A store in a temporary folder, filled by the product's own deploy.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forestall_site::publish::{self, DeployOptions, Deployed, Report, Source};
use forestall_site::{Storage, TimeoutProfile};
use tokio::runtime::Runtime;

pub(crate) struct Store {
    pub(crate) folder: PathBuf,
    storage: Arc<Storage>,
    runtime: Runtime,
    /// The one file of 512 bytes that every path has.
    page: PathBuf,
}

impl Store {
    /// In `home`, or at `url`.
    pub(crate) fn new(home: &Path, url: Option<&str>) -> anyhow::Result<Store> {
        let (folder, page) = (home.join("store"), home.join("page"));
        fs::create_dir_all(home)?;
        fs::write(&page, [b'x'; 512])?;
        let url = url.map_or_else(|| folder.display().to_string(), str::to_owned);
        let storage =
            Storage::open(&url.parse().map_err(anyhow::Error::msg)?, TimeoutProfile::Deploying)?;
        Ok(Store { folder, storage, runtime: Runtime::new()?, page })
    }

    /// Returns where its filter lies.
    pub(crate) fn deploy_paths(&self, site: &str, paths: &[String]) -> anyhow::Result<PathBuf> {
        let files = paths.iter().map(|path| (path.clone().into_bytes(), self.page.clone()));
        let id = self.deploy(site, Source::of_files(files.collect()))?.id;
        Ok(self.folder.join(format!("{site}/deployments/{id}.filter")))
    }

    pub(crate) fn deploy_folder(&self, site: &str, root: &Path) -> anyhow::Result<Deployed> {
        self.deploy(site, Source::read(root, &[], &silent())?)
    }

    fn deploy(&self, site: &str, source: Source) -> anyhow::Result<Deployed> {
        let (site, report) =
            (self.storage.site(site.parse().map_err(anyhow::Error::msg)?), silent());
        Ok(self.runtime.block_on(publish::deploy(
            &site,
            source,
            DeployOptions::default(),
            &report,
        ))?)
    }
}

fn silent() -> Report {
    Arc::new(|_| {})
}

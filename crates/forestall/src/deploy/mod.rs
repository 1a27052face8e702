//! `forestall deploy`, `promote`, `rollback`, `deployments` and `sites`.

mod labels;
mod progress;
mod sites;
mod text;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use forestall_site::publish::{self, DeployOptions, PruneOptions, Source};
use forestall_site::{Id, SiteName, SiteStore, Storage, StoreUrl, TimeoutProfile};

use crate::exit::CommandResult;
use progress::Progress;
pub(crate) use sites::Sites;

#[derive(Debug, clap::Args)]
struct StoreFlags {
    /// Where sites are stored: a folder, s3://…, gs://… or az://…
    #[arg(long, value_name = "URL", value_parser = StoreParser)]
    store: StoreUrl,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
struct SiteFlags {
    #[command(flatten)]
    store_flags: StoreFlags,
    /// The site's name. An edge without --site serves it to the host of that name
    #[arg(long, value_name = "NAME")]
    site: SiteName,
}

#[derive(Debug, clap::Args)]
struct RetentionFlags {
    /// How long hashed scripts, styles and fonts, and immutable files, stay reachable once dropped
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    keep_assets: Duration,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Deploy {
    /// The folder that the site's build made, or a built Next.js project
    dir: PathBuf,
    #[command(flatten)]
    site_flags: SiteFlags,
    #[command(flatten)]
    retention: RetentionFlags,
    /// Store the deployment without making it live; `forestall promote` does that
    #[arg(long)]
    preview: bool,
    /// What to show beside it in `forestall deployments list`
    #[arg(long, short, value_name = "TEXT", value_parser = labels::parse)]
    message: Option<String>,
    /// The commit that it was built from [default: Git's HEAD in the folder, if it has one]
    #[arg(long, value_name = "TEXT", value_parser = labels::parse)]
    commit: Option<String>,
    /// Leave out the files that match, as a line of .gitignore does; repeatable
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<String>,
    /// Say how the folder differs from the live deployment, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Follow links that lead into this folder; repeatable
    #[arg(long, value_name = "DIR")]
    allow_link: Vec<PathBuf>,
    /// Deploy even a folder that has no files
    #[arg(long)]
    force: bool,
    /// Upload everything again, to mend a store that has lost or damaged files
    #[arg(long)]
    repair: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Promote {
    /// The deployment to make live on --site
    id: Id,
    #[command(flatten)]
    site_flags: SiteFlags,
    /// The site that has it, if --site does not [default: any site of the store]
    #[arg(long, value_name = "NAME")]
    from: Option<SiteName>,
    #[command(flatten)]
    retention: RetentionFlags,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Rollback {
    #[command(flatten)]
    site_flags: SiteFlags,
    /// The deployment to make live [default: the one that the live one replaced]
    #[arg(long, value_name = "ID")]
    to: Option<Id>,
    #[command(flatten)]
    retention: RetentionFlags,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Deployments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List a site's deployments, the newest first
    List(SiteFlags),
    /// Remove old deployments, and the files that only they need
    Prune {
        #[command(flatten)]
        site_flags: SiteFlags,
        /// How many deployments to keep, the live one among them
        #[arg(long, value_name = "N", default_value = "10", value_parser = parse_keep)]
        keep: NonZeroUsize,
        /// How many of the newest previews to keep beside those
        #[arg(long, value_name = "N", default_value = "10")]
        keep_previews: usize,
        /// Say what would go, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

impl Deploy {
    pub(crate) fn run(self) -> CommandResult {
        let site = self.site_flags.open()?;
        let progress = Progress::new();
        let report = &progress.report;
        let mut source = Source::read(&self.dir, &self.allow_link, report)?;
        source.ignore(&self.ignore)?;
        let options = DeployOptions {
            allow_empty: self.force,
            repair: self.repair,
            preview: self.preview,
            keep_assets: self.retention.keep_assets,
        };
        if self.dry_run {
            let changes = block_on(publish::dry_run(&site, source, options, report))?;
            drop(progress);
            return self.site_flags.print(&changes, || text::changes(&changes));
        }
        source.message = self.message;
        source.commit = self.commit.or_else(|| labels::git_commit(&self.dir));
        let done = block_on(publish::deploy(&site, source, options, report))?;
        drop(progress);
        self.site_flags.print(&done, || text::deployed(&done, site.name(), options.preview))
    }
}

impl Promote {
    pub(crate) fn run(self) -> CommandResult {
        let site = self.site_flags.open()?;
        let progress = Progress::new();
        let keep_assets = self.retention.keep_assets;
        let done =
            block_on(publish::promote(&site, self.id, self.from, keep_assets, &progress.report))?;
        drop(progress);
        self.site_flags.print(&done, || text::switched(&done, site.name()))
    }
}

impl Rollback {
    pub(crate) fn run(self) -> CommandResult {
        let site = self.site_flags.open()?;
        let progress = Progress::new();
        let keep_assets = self.retention.keep_assets;
        let done = block_on(publish::rollback(&site, self.to, keep_assets, &progress.report))?;
        self.site_flags.print(&done, || text::switched(&done, site.name()))
    }
}

impl Deployments {
    pub(crate) fn run(self) -> CommandResult {
        match self.command {
            Command::List(site_flags) => {
                let records = block_on(publish::list(&site_flags.open()?))?;
                site_flags.print(&records, || text::deployments(&records))
            }
            Command::Prune { site_flags, keep, keep_previews, dry_run } => {
                let options = PruneOptions { keep: keep.get(), keep_previews, dry_run };
                let done = block_on(publish::prune(&site_flags.open()?, options))?;
                site_flags.print(&done, || text::pruned(&done, dry_run))
            }
        }
    }
}

impl SiteFlags {
    fn open(&self) -> anyhow::Result<SiteStore> {
        Ok(self.store_flags.open()?.site(self.site.clone()))
    }

    fn print(
        &self,
        result: &impl serde::Serialize,
        text: impl FnOnce() -> String,
    ) -> CommandResult {
        self.store_flags.print(result, text)
    }
}

impl StoreFlags {
    fn open(&self) -> anyhow::Result<Arc<Storage>> {
        Ok(Storage::open(&self.store, TimeoutProfile::Deploying)?)
    }

    fn print(
        &self,
        result: &impl serde::Serialize,
        text: impl FnOnce() -> String,
    ) -> CommandResult {
        let text = if self.json { serde_json::to_string(result)? } else { text() };
        writeln!(io::stdout(), "{text}")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Unlike clap's own, it does not repeat a bad value, into which a password may have been typed.
#[derive(Clone, Debug)]
struct StoreParser;

impl clap::builder::TypedValueParser for StoreParser {
    type Value = StoreUrl;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<StoreUrl, clap::Error> {
        let url = value.to_str().ok_or("it is not UTF-8".to_owned()).and_then(str::parse);
        url.map_err(|why| {
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("--store: {why}\n"))
        })
    }
}

fn parse_keep(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim().parse().map_err(|_| "write a number from 1 up, since the live one always stays")
}

fn block_on<T>(work: impl Future<Output = Result<T, publish::PublishError>>) -> anyhow::Result<T> {
    Ok(tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(work)?)
}

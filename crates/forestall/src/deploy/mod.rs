//! `forestall deploy`, `rollback` and `deployments`.

mod progress;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use forestall_site::publish::{self, DeployOptions, PruneOptions, Record, RolledBack, Source};
use forestall_site::{Id, SiteName, SiteStore, Storage, StoreUrl, TimeoutProfile};

use crate::exit::CommandResult;
use crate::messages::pluralize;
use progress::Progress;

#[derive(Debug, clap::Args)]
struct SiteFlags {
    /// Where sites are stored: a folder, s3://…, gs://… or az://…
    #[arg(long, value_name = "URL", value_parser = StoreParser)]
    store: StoreUrl,
    /// The site's name. An edge without --site serves it to the host of that name
    #[arg(long, value_name = "NAME")]
    site: SiteName,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
struct RetentionFlags {
    /// How long hashed scripts, styles and fonts, and immutable files, stay reachable once dropped
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    keep_assets: Duration,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Deploy {
    /// The folder that the site's build made
    dir: PathBuf,
    #[command(flatten)]
    site_flags: SiteFlags,
    #[command(flatten)]
    retention: RetentionFlags,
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
        /// Say what would go, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

impl Deploy {
    pub(crate) fn run(self) -> CommandResult {
        let site = self.site_flags.open()?;
        let progress = Progress::new();
        let source = Source::read(&self.dir, &self.allow_link, &progress.report)?;
        let keep_assets = self.retention.keep_assets;
        let options = DeployOptions { allow_empty: self.force, repair: self.repair, keep_assets };
        let done = block_on(publish::deploy(&site, source, options, &progress.report))?;
        drop(progress);
        self.site_flags.print(&done, || {
            format!(
                "{} is live on {}: {}, {} new, {} uploaded",
                done.id,
                site.name(),
                pluralize(done.files, "file"),
                indicatif::HumanCount(done.uploaded_files),
                ByteSize(done.uploaded_bytes)
            )
        })
    }
}

impl Rollback {
    pub(crate) fn run(self) -> CommandResult {
        let site = self.site_flags.open()?;
        let progress = Progress::new();
        let keep_assets = self.retention.keep_assets;
        let done = block_on(publish::rollback(&site, self.to, keep_assets, &progress.report))?;
        self.site_flags.print(&done, || match &done {
            RolledBack { id, replaced: None } => format!("{id} is live on {} already", site.name()),
            RolledBack { id, replaced: Some(old) } => {
                format!("{id} is live on {}, in place of {old}", site.name())
            }
        })
    }
}

impl Deployments {
    pub(crate) fn run(self) -> CommandResult {
        match self.command {
            Command::List(site_flags) => {
                let records = block_on(publish::list(&site_flags.open()?))?;
                site_flags.print(&records, || table(&records))
            }
            Command::Prune { site_flags, keep, dry_run } => {
                let options = PruneOptions { keep: keep.get(), dry_run };
                let done = block_on(publish::prune(&site_flags.open()?, options))?;
                site_flags.print(&done, || {
                    format!(
                        "{} {} and {}, {}",
                        if dry_run { "would remove" } else { "removed" },
                        pluralize(done.deployments.len() as u64, "deployment"),
                        pluralize(done.objects, "object"),
                        ByteSize(done.bytes)
                    )
                })
            }
        }
    }
}

impl SiteFlags {
    fn open(&self) -> anyhow::Result<SiteStore> {
        Ok(Storage::open(&self.store, TimeoutProfile::Deploying)?.site(self.site.clone()))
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

fn table(records: &[Record]) -> String {
    let row = |[id, state, created, files, size]: [&str; 5]| {
        format!("{id:<12}  {state:<10}  {created:<20}  {files:>9}  {size:>10}")
            .trim_end()
            .to_owned()
    };
    let rows = records.iter().map(|record| {
        // The last second that RFC 3339 can spell.
        let created = UNIX_EPOCH + Duration::from_secs(record.created.min(253_402_300_799));
        row([
            &record.id.to_string(),
            &format!("{:?}", record.state).to_lowercase(),
            &humantime::format_rfc3339_seconds(created).to_string(),
            &record.files.map(|files| files.to_string()).unwrap_or_default(),
            &record.bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
        ])
    });
    let lines: Vec<_> =
        [row(["ID", "STATE", "CREATED", "FILES", "SIZE"])].into_iter().chain(rows).collect();
    lines.join("\n")
}

fn block_on<T>(work: impl Future<Output = Result<T, publish::PublishError>>) -> anyhow::Result<T> {
    Ok(tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(work)?)
}

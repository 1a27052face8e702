//! Flags and the configuration file, which produce the same validated [`Settings`].

pub(crate) mod cache;
pub(crate) mod deployment;
mod file;
pub(crate) mod fleet;
pub(crate) mod ids;
mod machine;
mod routes;
mod values;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use forestall_setup::ConfigError;
use forestall_setup::{Problem, decode_text};
use http::HeaderName;
use ipnet::IpNet;

use crate::admin::Token;
use crate::route::{Route, Router};
use file::{File, RouteTable, SiteTable};
pub use values::{
    Address, AdminPort, Admission, Disk, HostName, LogFormat, LogTarget, OriginUrl, Size,
    StripName, Switch, Timeout, WriteBudget,
};

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 8080);
const WORKERS_MAX: usize = 1024;

/// Where responses name their tags, whatever else is configured.
const TAG_HEADERS: [&str; 2] = ["surrogate-key", "cache-tag"];
/// Where the usual modules for Drupal and Magento name tags in a `PURGE` or a `BAN`.
const PURGE_HEADERS: [&str; 4] =
    ["cache-tags", "purge-cache-tags", "x-cache-tags", "x-magento-tags-pattern"];

/// What to serve.
#[derive(Clone, Debug)]
pub enum Source {
    /// One folder.
    Folder(PathBuf),
    /// One origin.
    Origin(OriginUrl),
    /// What is deployed to a store.
    Deployment {
        /// A folder or a URL.
        store: String,
        /// `None` for the site that each request's host names.
        site: Option<String>,
    },
    /// What this configuration file says.
    File(PathBuf),
}

/// The command line's flags. Each that is set replaces the file's key, but `strip` adds to it.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each is the flag of that name")]
pub struct Flags {
    pub listen: Vec<Address>,
    pub admin: Option<AdminPort>,
    pub workers: Option<NonZeroUsize>,
    pub strip: Vec<StripName>,
    pub memory: Option<Size>,
    pub disk: Option<Disk>,
    pub cache_dir: Option<PathBuf>,
    pub admit: Option<Admission>,
    pub write_budget: Option<WriteBudget>,
    pub access_log: Option<LogTarget>,
    pub log_format: Option<LogFormat>,
    pub origin_host: Option<HostName>,
    pub allow_link: Vec<PathBuf>,
    pub filters: Option<Switch>,
    pub token_file: Option<PathBuf>,
}

/// All that an edge needs to start, checked.
#[derive(Debug)]
pub struct Settings {
    pub(crate) listen: Vec<SocketAddr>,
    pub(crate) admin: AdminPort,
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) fleet: Option<fleet::FleetSettings>,
    pub(crate) workers: usize,
    pub(crate) cache: cache::CacheSettings,
    pub(crate) strip: Vec<String>,
    pub(crate) access_log: LogTarget,
    pub(crate) log_format: LogFormat,
    pub(crate) filters: bool,
    pub(crate) client_timeout: Duration,
    pub(crate) token: Token,
    pub(crate) purge: PurgeSettings,
    pub(crate) router: Router,
    pub(crate) routes: Vec<Route>,
    pub(crate) origins: Vec<OriginSettings>,
    pub(crate) folders: Vec<FolderSettings>,
    pub(crate) deployments: deployment::Deployments,
    pub(crate) sets: Vec<ids::SetSettings>,
}

#[derive(Debug)]
pub(crate) struct PurgeSettings {
    /// Who may send `PURGE` and `BAN`.
    pub(crate) allow: Vec<IpNet>,
    pub(crate) tag_headers: Vec<HeaderName>,
    pub(crate) request_headers: Vec<HeaderName>,
}

/// Routes with equal settings share their connections.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OriginSettings {
    pub(crate) url: OriginUrl,
    pub(crate) ca: Option<PathBuf>,
    /// The name that its certificate must have.
    pub(crate) tls_name: String,
}

/// Routes with equal settings share a filter, a watch and what is in memory.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FolderSettings {
    pub(crate) root: PathBuf,
    pub(crate) allow_link: Vec<PathBuf>,
    compress: bool,
}

impl Settings {
    /// Reads and checks. Paths in a file are relative to it, and those in flags to where we run.
    pub fn new(source: &Source, flags: &Flags) -> Result<Settings, ConfigError> {
        let route = match source {
            Source::Folder(root) => RouteTable::for_folder(root),
            Source::Origin(url) => RouteTable::for_origin(url),
            Source::Deployment { store, site } => {
                RouteTable::for_deployment(store, site.as_deref())
            }
            Source::File(path) => {
                let text = decode_text(path).map_err(|why| ConfigError::about(path, why))?;
                let base = path.parent().unwrap_or(Path::new(""));
                let file = toml::from_str(&text).map_err(Problem::from);
                let settings = file.and_then(|file| Settings::build(file, base, flags));
                return settings.map_err(|problem| problem.in_file(path, &text));
            }
        };
        let file = File { site: vec![SiteTable::with(route)], ..File::default() };
        Ok(Settings::build(file, Path::new(""), flags)?)
    }

    fn build(file: File, base: &Path, flags: &Flags) -> Result<Settings, Problem> {
        let listen = if flags.listen.is_empty() { &file.listen.0 } else { &flags.listen };
        let mut listen: Vec<_> = listen.iter().map(|address| address.0).collect();
        if listen.is_empty() {
            listen.push(DEFAULT_LISTEN.into());
        }
        let workers = flags.workers.or(file.workers).map_or_else(machine::cores, usize::from);
        if workers > WORKERS_MAX {
            return Err(Problem::new(format!(
                "{workers} workers are too many; use one for each core"
            )));
        }
        let cache = cache::CacheSettings::new(file.cache, base, flags);
        let memory_bytes = cache.limits.memory_bytes;
        let access_log = flags.access_log.clone().or(file.log.access.map(|log| match log {
            LogTarget::File(path) => LogTarget::File(base.join(path)),
            other => other,
        }));
        let token_file = flags.token_file.clone().or(file.token_file.map(|path| base.join(path)));
        let tag_headers =
            header_names(&TAG_HEADERS, file.purge.tag_headers.0.into_iter().map(|n| n.0));
        let own = file.purge.request_headers.0.into_iter().map(|name| name.0);
        let request_headers = header_names(&PURGE_HEADERS, own.chain(tag_headers.clone()));
        let allow = file.purge.allow.0.into_iter().map(|network| network.0).collect();
        let mut settings = Settings {
            listen,
            admin: flags.admin.or(file.admin).unwrap_or(AdminPort::Default),
            admin_hosts: file.admin_hosts.0.into_iter().map(|host| host.0).collect(),
            fleet: file.fleet.map(|table| fleet::FleetSettings::new(&table, base)).transpose()?,
            workers,
            cache,
            strip: file.headers.strip.0.iter().chain(&flags.strip).map(|n| n.0.clone()).collect(),
            access_log: access_log.unwrap_or(LogTarget::Off),
            log_format: flags.log_format.or(file.log.format).unwrap_or(LogFormat::Combined),
            filters: flags.filters.or(file.filters).is_none_or(|switch| switch.0),
            client_timeout: file.client_timeout.map_or(Duration::from_secs(60), |time| time.0),
            token: Token::find(token_file.as_deref()).map_err(Problem::new)?,
            purge: PurgeSettings { allow, tag_headers, request_headers },
            router: Router::default(),
            routes: Vec::new(),
            origins: Vec::new(),
            folders: Vec::new(),
            deployments: deployment::Deployments::new(file.deployments, memory_bytes)?,
            sets: ids::sets(file.ids, base)?,
        };
        settings.add_sites(file.site, base, flags)?;
        let origins = settings.origins.iter().map(|origin| origin.url.to_string());
        let first = origins.chain(settings.deployments.names()).next();
        settings.cache.serve(first, settings.listen[0]);
        Ok(settings)
    }

    /// How many routes there are.
    pub fn route_count(&self) -> usize {
        self.routes.len()
    }
}

fn header_names(ours: &[&'static str], more: impl Iterator<Item = HeaderName>) -> Vec<HeaderName> {
    let mut names: Vec<_> =
        ours.iter().map(|name| HeaderName::from_static(name)).chain(more).collect();
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    names
}

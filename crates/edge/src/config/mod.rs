//! Flags and the configuration file, which produce the same validated [`Settings`].

mod answers;
pub(crate) mod cache;
pub(crate) mod clients;
pub(crate) mod deployment;
mod file;
pub(crate) mod fleet;
mod habits;
mod headers;
pub(crate) mod ids;
pub(crate) mod limits;
mod machine;
pub(crate) mod origins;
mod reading;
mod routes;
mod rules;
mod start_only;
pub(crate) mod tls;
mod values;

use std::io::ErrorKind;
use std::mem::take;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

pub use forestall_setup::ConfigError;
use forestall_setup::{Problem, decode_text};
use http::HeaderName;
pub use ids::{is_plain, is_remote};
use ipnet::IpNet;
use serde::Deserialize;

use crate::admin::Token;
use crate::local::Fixed;
use crate::route::{Route, Router};
use file::{File, RouteTable, SiteTable};
pub use origins::OriginUrl;
pub use reading::List;
pub(crate) use start_only::StartOnly;
pub use values::{
    Address, AdminPort, Admission, Disk, HostName, LogFormat, LogTarget, Size, StripName, Switch,
    Timeout, WriteBudget,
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
    pub tls_listen: Vec<Address>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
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
    pub(crate) fleet: Option<forestall_fleet::FleetSettings>,
    pub(crate) workers: usize,
    pub(crate) io_uring: bool,
    pub(crate) cache: cache::CacheSettings,
    pub(crate) strip: Vec<String>,
    pub(crate) access_log: LogTarget,
    pub(crate) log_format: LogFormat,
    pub(crate) filters: bool,
    pub(crate) tls: tls::TlsSettings,
    pub(crate) clients: clients::Clients,
    pub(crate) limits: limits::Limits,
    pub(crate) health_path: Option<String>,
    pub(crate) token: Token,
    pub(crate) purge: PurgeSettings,
    pub(crate) router: Router,
    pub(crate) routes: Vec<Route>,
    pub(crate) origins: Vec<origins::OriginSettings>,
    pub(crate) fixed: Vec<Fixed>,
    pub(crate) folders: Vec<FolderSettings>,
    pub(crate) deployments: deployment::Deployments,
    pub(crate) sets: Vec<ids::SetSettings>,
}

#[derive(Debug)]
pub(crate) struct PurgeSettings {
    /// Who may send `PURGE` and `BAN`.
    pub(crate) allow: Vec<IpNet>,
    /// The only address that takes them, if there is one.
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) ignore_headers: Vec<HeaderName>,
    pub(crate) tag_headers: Vec<HeaderName>,
    pub(crate) request_headers: Vec<HeaderName>,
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
                let settings = read_file(&text).and_then(|file| Settings::build(file, base, flags));
                return settings.map_err(|problem| problem.in_file(path, &text));
            }
        };
        let file = File { site: vec![SiteTable::with(route)], ..File::default() };
        Ok(Settings::build(file, Path::new(""), flags)?)
    }

    fn build(mut file: File, base: &Path, flags: &Flags) -> Result<Settings, Problem> {
        let listen = if flags.listen.is_empty() { &file.listen.0 } else { &flags.listen };
        let mut listen: Vec<_> = listen.iter().map(|address| address.0).collect();
        let tls = tls::TlsSettings::new(&file, base, flags)?;
        if listen.is_empty() && tls.listen.is_empty() {
            listen.push(DEFAULT_LISTEN.into());
        }
        let workers = flags.workers.or(file.workers).map_or_else(machine::cores, usize::from);
        if workers > WORKERS_MAX {
            return Err(Problem::new(format!(
                "{workers} workers are too many; use one for each core"
            )));
        }
        let cache = cache::CacheSettings::new(take(&mut file.cache), base, flags);
        let memory_bytes = cache.limits.memory_bytes;
        let access_log =
            flags.access_log.clone().or(take(&mut file.log.access).map(|log| match log {
                LogTarget::File(path) => LogTarget::File(base.join(path)),
                other => other,
            }));
        if let Some(LogTarget::File(path)) = &access_log {
            check_log_path(path)?;
        }
        let token_file =
            flags.token_file.clone().or(take(&mut file.token_file).map(|path| base.join(path)));
        let tag_headers = header_names(
            &TAG_HEADERS,
            take(&mut file.purge.tag_headers.0).into_iter().map(|n| n.0),
        );
        let own = take(&mut file.purge.request_headers.0).into_iter().map(|name| name.0);
        let request_headers = header_names(&PURGE_HEADERS, own.chain(tag_headers.clone()));
        let allow = take(&mut file.purge.allow.0).into_iter().map(|network| network.0).collect();
        let token = Token::find(token_file.as_deref()).map_err(Problem::new)?;
        let mut settings = Settings {
            listen,
            admin: flags.admin.or(file.admin).unwrap_or(AdminPort::Default),
            admin_hosts: take(&mut file.admin_hosts.0).into_iter().map(|host| host.0).collect(),
            fleet: file.fleet.as_ref().map(|table| fleet::settings(table, base)).transpose()?,
            workers,
            io_uring: file.io_uring.is_none_or(|switch| switch.0),
            cache,
            strip: file.headers.strip.0.iter().chain(&flags.strip).map(|n| n.0.clone()).collect(),
            access_log: access_log.unwrap_or(LogTarget::Off),
            log_format: flags.log_format.or(file.log.format).unwrap_or(LogFormat::Combined),
            filters: flags.filters.or(file.filters).is_none_or(|switch| switch.0),
            tls,
            clients: clients::Clients::new(take(&mut file.clients))?,
            limits: limits::Limits::new(&file)?,
            health_path: file.health_path.as_ref().map(|path| path.0.path().to_owned()),
            token: token.clone(),
            purge: PurgeSettings {
                allow,
                listen: file.purge.listen.map(|address| address.0),
                ignore_headers: file.purge.ignore_headers.0.iter().map(|n| n.0.clone()).collect(),
                tag_headers,
                request_headers,
            },
            router: Router::default(),
            routes: Vec::new(),
            origins: Vec::new(),
            fixed: Vec::new(),
            folders: Vec::new(),
            deployments: deployment::Deployments::new(take(&mut file.deployments), memory_bytes)?,
            sets: ids::sets(take(&mut file.ids), base, &token)?,
        };
        settings.add_sites(&file, base, flags)?;
        let origins = settings.origins.iter().map(origins::OriginSettings::identity);
        let first = origins.chain(settings.deployments.names()).next();
        let address = settings.listen.first().unwrap_or_else(|| &settings.tls.listen[0]);
        settings.cache.serve(first, *address);
        Ok(settings)
    }

    /// How many routes there are.
    pub fn route_count(&self) -> usize {
        self.routes.len()
    }
}

fn read_file(text: &str) -> Result<File, Problem> {
    let document = toml::de::DeTable::parse(text)?;
    habits::check(document.get_ref())?;
    Ok(File::deserialize(toml::de::Deserializer::from(document))?)
}

/// Makes no file, since `check` may run as another user than the edge.
fn check_log_path(path: &Path) -> Result<(), Problem> {
    let folder = path.parent().unwrap_or(Path::new("")).join(".");
    let why = match folder.metadata() {
        Ok(_) if path.is_dir() => "it is a folder; name a file in it".to_owned(),
        Ok(_) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        Err(error) => format!("{error}; make its folder, or correct the path"),
    };
    Err(Problem::new(format!("cannot open the access log {}: {why}", path.display())))
}

fn header_names(ours: &[&'static str], more: impl Iterator<Item = HeaderName>) -> Vec<HeaderName> {
    let mut names: Vec<_> =
        ours.iter().map(|name| HeaderName::from_static(name)).chain(more).collect();
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    names
}

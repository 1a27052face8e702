//! Builds the validated [`Settings`] from the flags and the configuration file.

use std::collections::BTreeSet;
use std::mem::take;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forestall_setup::{Problem, Token};
use indexmap::IndexSet;

use super::cache::CacheSettings;
use super::clients::Clients;
use super::deployment::Deployments;
use super::drain::DrainSettings;
use super::file::File;
use super::flags::Flags;
use super::ids::SetSettings;
use super::limits::Limits;
use super::log::{LogSettings, MessageSettings};
use super::origins::OriginSettings;
use super::purge::PurgeSettings;
use super::sources::Sources;
use super::tls::TlsSettings;
use super::traces::TracingSettings;
use super::values::AdminPort;
use super::{fleet, ids, machine};
use crate::route::{PasswordFile, Router};

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 8080);
const WORKERS_MAX: usize = 1024;

/// Everything that an edge needs to start, validated.
#[derive(Debug)]
pub struct Settings {
    pub(crate) listen: Vec<SocketAddr>,
    pub(crate) admin: AdminPort,
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) fleet: Option<forestall_fleet::FleetSettings>,
    pub(crate) workers: usize,
    pub(crate) io_uring: bool,
    pub(crate) cache: CacheSettings,
    pub(crate) strip: Vec<String>,
    pub(crate) log: LogSettings,
    pub(crate) filters: bool,
    pub(crate) tls: TlsSettings,
    pub(crate) clients: Clients,
    pub(crate) limits: Limits,
    pub(crate) drain: DrainSettings,
    pub(crate) health_path: Option<String>,
    pub(crate) token: Token,
    pub(crate) purge: PurgeSettings,
    pub(crate) router: Router,
    /// Where each route begins in the configuration's text.
    pub(super) route_lines: Vec<usize>,
    /// What the configuration was read from.
    pub(super) sources: Sources,
    /// The request headers in which the edge names a user, and which no client may send.
    pub(crate) identity_headers: Vec<String>,
    pub(crate) password_files: Vec<Arc<PasswordFile>>,
    /// The files of networks that hold none.
    pub(super) empty_lists: BTreeSet<PathBuf>,
    pub(crate) origins: IndexSet<OriginSettings>,
    pub(crate) folders: IndexSet<FolderSettings>,
    pub(crate) deployments: Deployments,
    pub(crate) sets: Vec<SetSettings>,
}

/// Routes with equal settings share a path filter, a file watcher and their cached files.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct FolderSettings {
    pub(crate) root: PathBuf,
    /// It counts as empty while it does not exist.
    pub(crate) is_optional: bool,
    pub(crate) allow_link: Vec<PathBuf>,
    pub(super) compress: bool,
}

impl Settings {
    pub(super) fn build(mut file: File, base: &Path, flags: &Flags) -> Result<Settings, Problem> {
        let listen = if flags.listen.is_empty() { &file.listen.0 } else { &flags.listen };
        let mut listen: Vec<_> = listen.iter().map(|address| address.0).collect();
        let has_plain_port = !listen.is_empty();
        let tls = TlsSettings::new(&file.tls, &file.site_hosts(), has_plain_port, base, flags)?;
        if listen.is_empty() && tls.listen.is_empty() {
            listen.push(DEFAULT_LISTEN.into());
        }
        let workers = flags.workers.or(file.workers).map_or_else(machine::cores, usize::from);
        if workers > WORKERS_MAX {
            return Err(Problem::new(format!(
                "{workers} workers are too many; use one for each core"
            )));
        }
        let cache = CacheSettings::new(take(&mut file.cache), base, flags);
        let memory_bytes = cache.limits.memory_bytes;
        let tracing = file.tracing.as_ref().map(|it| TracingSettings::new(it, base)).transpose()?;
        let site_logs = file.site.iter().filter_map(|site| site.get_ref().log.as_ref());
        let site_logs = site_logs.map(|table| &table.get_ref().0);
        let log = LogSettings::new(&file.log, site_logs, tracing, base, flags)?;
        let token_file =
            flags.token_file.clone().or(take(&mut file.token_file).map(|path| base.join(path)));
        let token = Token::find(token_file.as_deref()).map_err(Problem::new)?;
        let mut settings = Settings {
            listen,
            admin: flags.admin.or(file.admin).unwrap_or(AdminPort::Default),
            admin_hosts: take(&mut file.admin_hosts.0).into_iter().map(|host| host.0).collect(),
            fleet: file.fleet.as_ref().map(|table| fleet::settings(table, base)).transpose()?,
            workers,
            io_uring: file.io_uring.is_none_or(|switch| switch.0),
            cache,
            strip: file
                .headers
                .strip
                .0
                .iter()
                .chain(&flags.strip)
                .map(|name| name.0.clone())
                .collect(),
            log,
            filters: flags.filters.or(file.filters).is_none_or(|switch| switch.0),
            tls,
            clients: Clients::new(take(&mut file.clients))?,
            limits: Limits::new(&file.limits, file.client_timeout)?,
            drain: DrainSettings::new(&file),
            health_path: file.health_path.as_ref().map(|path| path.0.path().to_owned()),
            token: token.clone(),
            purge: PurgeSettings::new(take(&mut file.purge)),
            router: Router::default(),
            route_lines: Vec::new(),
            sources: Sources::default(),
            identity_headers: Vec::new(),
            password_files: Vec::new(),
            empty_lists: BTreeSet::new(),
            origins: IndexSet::new(),
            folders: IndexSet::new(),
            deployments: Deployments::new(take(&mut file.deployments), memory_bytes)?,
            sets: ids::sets(take(&mut file.ids), base, &token)?,
        };
        settings.add_sites(&file, base, flags)?;
        let origins = settings.origins.iter().map(OriginSettings::identity);
        let first_source = origins.chain(settings.deployments.names()).next();
        let address = settings.listen.first().unwrap_or_else(|| &settings.tls.listen[0]);
        settings.cache.name_default_dir(first_source, *address);
        Ok(settings)
    }

    /// How the edge's own messages are to be printed.
    pub fn messages(&self) -> MessageSettings {
        self.log.messages
    }

    /// How many routes there are.
    pub fn route_count(&self) -> usize {
        self.router.routes.len()
    }

    /// Lets the edge keep the list of cache folders, and purges that wait for NATS, under `dir`.
    pub fn with_state_dir(mut self, dir: Option<PathBuf>) -> Settings {
        self.cache.state_dir = dir;
        self
    }

    /// Asks each id set's publisher, and says which settings the set lacks. A publisher that does
    /// not answer gives no advice.
    pub async fn id_advice(&self) -> Vec<String> {
        let advice =
            futures_util::future::join_all(self.sets.iter().map(SetSettings::advice)).await;
        advice.into_iter().flatten().collect()
    }
}

//! What the command line gives.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::origin_url::{OriginUrl, PhpAddress};
use super::values::{
    Address, AdminPort, Admission, Disk, HostName, LogFormat, LogLevel, LogTarget, MessageFormat,
    Size, StripName, Switch, WriteBudget,
};

/// What to serve.
#[derive(Clone, Debug)]
pub enum Source {
    /// One folder.
    Folder(PathBuf),
    /// One folder of a PHP application.
    Php(PathBuf, PhpAddress),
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
    pub log_level: Option<LogLevel>,
    pub log_messages: Option<MessageFormat>,
    pub origin_host: Option<HostName>,
    pub allow_link: Vec<PathBuf>,
    pub filters: Option<Switch>,
    pub token_file: Option<PathBuf>,
}

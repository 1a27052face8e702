//! Flags and the configuration file, which produce the same validated [`Settings`].

mod access;
mod access_tables;
pub(crate) mod cache;
pub(crate) mod clients;
mod conditions;
pub(crate) mod deployment;
pub(crate) mod drain;
mod error_pages;
mod file;
mod fixed;
mod flags;
pub(crate) mod fleet;
mod gate;
mod handler;
mod headers;
mod id_not_found;
pub(crate) mod ids;
mod intern;
pub(crate) mod limits;
mod lint;
mod load;
pub(crate) mod log;
mod machine;
mod mounts;
mod origin_url;
pub(crate) mod origins;
mod parse;
mod paths;
mod purge;
mod response;
mod route_limits;
mod route_table;
mod routes;
mod rules;
mod settings;
mod site_defaults;
mod sites;
mod sources;
mod start_only;
pub(crate) mod tls;
pub(crate) mod traces;
mod values;
mod warnings;
mod watch;

pub(crate) use access::read_password_file;
pub use access::read_signing_secrets;
pub use flags::{Flags, Source};
pub use forestall_setup::ConfigError;
pub use ids::{is_plain, is_remote};
pub use log::MessageSettings;
pub use origin_url::{OriginUrl, PhpAddress};
pub(crate) use origin_url::{Protocol, ServerAddress};
pub use parse::List;
pub use paths::is_path_key;
pub(crate) use purge::PurgeSettings;
pub(crate) use settings::FolderSettings;
pub use settings::Settings;
pub use site_defaults::all_site_keys;
pub use sources::read_options;
pub(crate) use start_only::StartOnly;
pub use values::{
    Address, AdminPort, Admission, Disk, HostName, LogFormat, LogLevel, LogTarget, MessageFormat,
    Size, StripName, Switch, Timeout, WriteBudget,
};
pub use watch::ConfigWatch;

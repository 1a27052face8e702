//! `forestall serve`.

mod process;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use forestall_edge::config::{
    Address, AdminPort, Admission, Disk, Flags, HostName, LogFormat, LogLevel, LogTarget,
    MessageFormat, MessageSettings, OriginUrl, PhpAddress, Size, Source, StripName, Switch,
    WriteBudget,
};

use crate::choices::one_of;
use crate::exit::{CommandResult, UsageError};
use crate::{logging, systemd};

const PORTS: &str = "Ports";
const CACHE: &str = "The cache";
const REQUESTS: &str = "Requests";
const PROCESS: &str = "Threads and logs";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub(crate) struct Serve {
    /// Serve this folder, behind its path filter
    #[arg(group = "source")]
    dir: Option<PathBuf>,
    /// Run that folder's PHP scripts in php-fpm at this address, such as unix:/run/php/php-fpm.sock
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["origin", "store", "config"])]
    php: Option<PhpAddress>,
    /// Be a caching proxy for this origin, such as http://127.0.0.1:3000 or unix:/run/app.sock
    #[arg(long, group = "source", value_name = "URL")]
    #[allow(rustdoc::bare_urls, reason = "this is the command's help")]
    origin: Option<OriginUrl>,
    /// Serve what is deployed to this store: a folder, s3://…, gs://… or az://…
    #[arg(long, group = "source", value_name = "URL")]
    store: Option<String>,
    /// The site in that store [default: the one that each request's host names]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["dir", "origin", "config"])]
    site: Option<String>,
    /// Serve what this file describes; flags override it
    #[arg(long, group = "source", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to listen; repeatable [default: 127.0.0.1:8080]
    #[arg(long, help_heading = PORTS, value_name = "ADDR")]
    listen: Vec<Address>,
    /// Where to listen for HTTPS; repeatable. --listen then redirects to it
    #[arg(long, help_heading = PORTS, value_name = "ADDR")]
    tls_listen: Vec<Address>,
    /// The certificate for that and its chain, in PEM; read again when it changes
    #[arg(long, help_heading = PORTS, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key [default: in the same file]
    #[arg(long, help_heading = PORTS, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Where to serve metrics, purges and explanations, or off [default: 127.0.0.1:8790]
    #[arg(long, help_heading = PORTS, value_name = "ADDR")]
    admin: Option<AdminPort>,
    /// Read the admin port's token from this file, not from FORESTALL_TOKEN
    #[arg(long, help_heading = PORTS, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The cache's memory, such as 512MiB [default: a quarter of what there is]
    #[arg(long, help_heading = CACHE, value_name = "SIZE")]
    memory: Option<Size>,
    /// The cap on the disk tier's folder, or 0 for no disk tier [default: 1GiB]
    #[arg(long, help_heading = CACHE, value_name = "SIZE")]
    disk: Option<Disk>,
    /// The disk tier's folder [default: one in your cache folder]
    #[arg(long, help_heading = CACHE, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// What is stored, and what reaches the disk [default: probation]
    #[arg(long, help_heading = CACHE, value_name = "POLICY")]
    #[arg(value_parser = one_of(&["probation", "second-hit", "always"], Admission::from_str))]
    admit: Option<Admission>,
    /// The most that the disk tier writes in a day, such as 500GB [default: no limit]
    #[arg(long, help_heading = CACHE, value_name = "SIZE")]
    write_budget: Option<WriteBudget>,

    /// Send this Host to the origin, not the client's
    #[arg(long, help_heading = REQUESTS, value_name = "NAME")]
    origin_host: Option<HostName>,
    /// Follow links that lead into this folder; repeatable
    #[arg(long, help_heading = REQUESTS, value_name = "DIR")]
    allow_link: Vec<PathBuf>,
    /// Remove this header from requests and responses; repeatable, and may end in *
    #[arg(long, help_heading = REQUESTS, value_name = "NAME")]
    strip: Vec<StripName>,
    /// With off, every filter says "maybe" [default: on]
    #[arg(long, help_heading = REQUESTS, value_name = "SWITCH")]
    #[arg(value_parser = one_of(&["on", "off"], Switch::from_str))]
    filters: Option<Switch>,

    /// Threads that serve clients [default: one for each core]
    #[arg(long, help_heading = PROCESS, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// Log requests to this file, to standard output with -, or not at all with off [default: off]
    #[arg(long, help_heading = PROCESS, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    access_log: Option<LogTarget>,
    /// The access log's format: combined, json, or fields as in '{status} {target}' [default: combined]
    #[arg(long, help_heading = PROCESS, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// The least of the edge's own messages to print [default: info]
    #[arg(long, help_heading = PROCESS, value_name = "LEVEL")]
    #[arg(value_parser = one_of(&["debug", "info", "warn", "error"], LogLevel::from_str))]
    log_level: Option<LogLevel>,
    /// The form of those messages [default: text]
    #[arg(long, help_heading = PROCESS, value_name = "FORM")]
    #[arg(value_parser = one_of(&["text", "json"], MessageFormat::from_str))]
    log_messages: Option<MessageFormat>,

    #[command(flatten)]
    takeover: process::TakeoverFlags,
}

impl Serve {
    pub(crate) fn run(self) -> CommandResult {
        let (source, name) = self.source()?;
        let mut flags = Flags {
            listen: self.listen,
            tls_listen: self.tls_listen,
            tls_cert: self.tls_cert,
            tls_key: self.tls_key,
            admin: self.admin,
            workers: self.workers,
            strip: self.strip,
            memory: self.memory,
            disk: self.disk,
            cache_dir: self.cache_dir,
            admit: self.admit,
            write_budget: self.write_budget,
            access_log: self.access_log,
            log_format: self.log_format,
            log_level: self.log_level,
            log_messages: self.log_messages,
            origin_host: self.origin_host,
            allow_link: self.allow_link,
            filters: self.filters,
            token_file: self.token_file,
        };
        logging::start();
        logging::configure(MessageSettings::of_flags(&flags));
        let sockets = systemd::inherit_sockets(&mut flags)?;
        crate::block_on(process::serve(&source, &flags, &name, sockets, self.takeover))
    }

    fn source(&self) -> Result<(Source, String), UsageError> {
        let usage_error = |why: &str| Err(UsageError(why.to_owned()));
        if let Some(store) = &self.store {
            if self.origin_host.is_some() || !self.allow_link.is_empty() {
                return usage_error(
                    "--origin-host and --allow-link are not for a --store; remove them",
                );
            }
            let name = self.site.as_deref().unwrap_or("every site");
            let source = Source::Deployment { store: store.clone(), site: self.site.clone() };
            return Ok((source, format!("{name} from {store}")));
        }
        match (&self.dir, &self.origin, &self.config) {
            (Some(dir), ..) if dir.to_string_lossy().contains("://") => {
                usage_error("that is a URL, not a folder; put --origin before it")
            }
            (Some(dir), ..) if dir.extension().is_some_and(|e| e == "toml") && dir.is_file() => {
                usage_error("that is a file, not a folder; put --config before it")
            }
            (Some(dir), ..) if let Some(php) = &self.php => {
                Ok((Source::Php(dir.clone(), php.clone()), dir.display().to_string()))
            }
            (Some(_), ..) if self.origin_host.is_some() => {
                usage_error("a folder has no origin; remove --origin-host")
            }
            (_, Some(_), _) if !self.allow_link.is_empty() => {
                usage_error("an origin has no links; remove --allow-link")
            }
            (Some(dir), ..) => Ok((Source::Folder(dir.clone()), dir.display().to_string())),
            (_, Some(url), _) => Ok((Source::Origin(url.clone()), url.to_string())),
            (.., Some(file)) => Ok((Source::File(file.clone()), file.display().to_string())),
            _ => usage_error("name a folder, an --origin, a --store or a --config"),
        }
    }
}

/// Suggests our flag when the user types another server's. Clap's own tip would be to escape it.
pub(crate) fn with_hints(command: clap::Command) -> clap::Command {
    let hints = [("port", "--listen"), ("host", "--listen"), ("upstream", "--origin")];
    command.args(hints.map(|(theirs, ours)| {
        let hint = clap::builder::UnknownArgumentValueParser::suggest_arg(ours);
        clap::Arg::new(theirs).long(theirs).hide(true).value_parser(hint)
    }))
}

//! The `[log]` table, and each site's.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use forestall_http1::{Headers, Name};
use forestall_policy::credentials;
use forestall_setup::Problem;
use http::HeaderName;
use serde::Deserialize;
use toml::Spanned;
use twox_hash::XxHash3_64;

use super::flags::Flags;
use super::headers::check_settable;
use super::parse::{List, TextOr, parse_from_text};
use super::traces::TracingSettings;
use super::values::{LogFormat, LogLevel, LogTarget, MessageFormat, NamePattern};
use crate::log_format::{Format, Log, LogDestination, Needs, Redaction};

/// Each takes a file descriptor.
const FILES_MAX: usize = 1024;

/// See [the access log](../monitoring.md#the-access-log).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] table")]
pub(super) struct LogTable {
    /// A file, `-` for standard output, or `off`. [default: `off`] [flag: --access-log]
    access: Option<LogTarget>,
    /// `combined`, `json`, or [a format of your own](../monitoring.md#formats). [default:
    /// `combined`] [flag: --log-format]
    format: Option<LogFormat>,
    /// Query parameters, cookies and headers whose values are [hidden](../monitoring.md#redaction).
    /// A name may end in `*`.
    redact: List<NamePattern>,
    /// The header in which origins get [the request's id](../monitoring.md#request-ids), or `off`.
    /// [default: `X-Request-Id`]
    request_id_header: Option<RequestIdHeader>,
    /// The least of [the edge's own messages](../monitoring.md#messages) to print: `debug`, `info`,
    /// `warn` or `error`. [default: `info`] [flag: --log-level]
    level: Option<LogLevel>,
    /// The form of those messages: `text` or `json`. [default: `text`] [flag: --log-messages]
    messages: Option<MessageFormat>,
}

/// [A log for this site](../monitoring.md#a-log-for-each-site). Text in place of the table stands
/// for `access`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a site's log table")]
pub(super) struct SiteLogTable {
    /// A file, `-` for standard output, or `off`. [default: that of `[log]`]
    access: Option<String>,
    /// The format of its lines. [default: that of `[log]`]
    format: Option<LogFormat>,
    /// More names to hide, beside those of `[log]`.
    redact: List<NamePattern>,
}

/// A header's name, or `off`.
#[derive(Debug)]
pub(super) struct RequestIdHeader(Option<HeaderName>);

/// What is recorded of requests, and where it goes.
#[derive(Clone, Debug)]
pub(crate) struct LogSettings {
    /// The log of the sites that have none of their own, and of requests for no site.
    pub(crate) main: Option<Arc<Log>>,
    /// Where all logs go, each once.
    pub(crate) destinations: Vec<Arc<LogDestination>>,
    /// What any of the formats needs.
    pub(crate) needs: Needs,
    /// For `tail`, the status page and spans. It hides credentials, and all that any log hides.
    pub(crate) live_redaction: Arc<Redaction>,
    pub(crate) request_id_header: Option<HeaderName>,
    pub(crate) tracing: Option<Arc<TracingSettings>>,
    pub(super) messages: MessageSettings,
    /// What a site's log starts from.
    format: Arc<Format>,
    redacted: Vec<String>,
}

/// How the edge's own messages are printed.
#[derive(Clone, Copy, Debug)]
pub struct MessageSettings {
    /// The least important level that is printed.
    pub level: tracing::Level,
    /// Each message is a JSON object.
    pub is_json: bool,
}

parse_from_text! {
    RequestIdHeader(text) {
        if matches!(text, "off" | "false") {
            return Ok(RequestIdHeader(None));
        }
        check_settable(text)?;
        let name = Name::parse(text.as_bytes()).expect("it has been checked");
        if name.is_known() || matches!(text, "on" | "true") || name.starts_with("trace") {
            return Err(format!("{text:?} cannot hold an id; write X-Request-Id or the like, or off"));
        }
        if credentials::has_any(&Headers::from_iter([(name, "1")])) {
            return Err(format!("{text} would count as a credential; write X-Request-Id or the like"));
        }
        Ok(RequestIdHeader(Some(name.to_header_name())))
    }
}

impl From<&str> for SiteLogTable {
    fn from(access: &str) -> SiteLogTable {
        SiteLogTable { access: Some(access.to_owned()), ..SiteLogTable::default() }
    }
}

impl MessageSettings {
    /// What the flags say, for the time before a configuration has been read.
    pub fn of_flags(flags: &Flags) -> MessageSettings {
        MessageSettings::new(flags, &LogTable::default())
    }

    fn new(flags: &Flags, table: &LogTable) -> MessageSettings {
        MessageSettings {
            level: flags.log_level.or(table.level).map_or(tracing::Level::INFO, |level| level.0),
            is_json: flags.log_messages.or(table.messages) == Some(MessageFormat::Json),
        }
    }
}

impl LogSettings {
    /// `sites` are the sites' own tables.
    pub(super) fn new<'a>(
        table: &'a LogTable,
        sites: impl Iterator<Item = &'a SiteLogTable>,
        tracing: Option<TracingSettings>,
        base: &Path,
        flags: &Flags,
    ) -> Result<LogSettings, Problem> {
        let format = match flags.log_format.as_ref().or(table.format.as_ref()) {
            Some(format) => Arc::clone(&format.0),
            None => Arc::new("combined".parse().expect("it is a format")),
        };
        let all_redacted = names(&table.redact).chain(sites.flat_map(|site| names(&site.redact)));
        let all_redacted: BTreeSet<_> = all_redacted.collect();
        let mut settings = LogSettings {
            main: None,
            destinations: Vec::new(),
            needs: Needs::default(),
            live_redaction: Arc::new(Redaction::new(all_redacted.into_iter()).with_credentials()),
            request_id_header: match &table.request_id_header {
                Some(RequestIdHeader(name)) => name.clone(),
                None => Some(HeaderName::from_static("x-request-id")),
            },
            tracing: tracing.map(Arc::new),
            messages: MessageSettings::new(flags, table),
            format,
            redacted: names(&table.redact).map(str::to_owned).collect(),
        };
        let destination = match (&flags.access_log, &table.access) {
            (Some(target), _) => settings.destination(target, Path::new("")),
            (None, Some(target)) => settings.destination(target, base),
            (None, None) => Ok(None),
        };
        let destination = destination.map_err(Problem::new)?;
        settings.main = destination.map(|it| settings.add_log(it, &SiteLogTable::default()));
        Ok(settings)
    }

    /// The log of a site that has this `log` table, or none.
    pub(super) fn for_site(
        &mut self,
        spanned: Option<&Spanned<TextOr<SiteLogTable>>>,
        base: &Path,
    ) -> Result<Option<Arc<Log>>, Problem> {
        let Some(spanned) = spanned else { return Ok(self.main.clone()) };
        let table = &spanned.get_ref().0;
        let destination = match &table.access {
            Some(text) => text.parse().and_then(|target| self.destination(&target, base)),
            None => Ok(self.main.as_ref().map(|main| Arc::clone(&main.destination))),
        };
        let destination = destination.map_err(|why| Problem::at(spanned, why))?;
        Ok(destination.map(|destination| self.add_log(destination, table)))
    }

    fn add_log(&mut self, destination: Arc<LogDestination>, table: &SiteLogTable) -> Arc<Log> {
        let format = Arc::clone(table.format.as_ref().map_or(&self.format, |format| &format.0));
        format.add_needs(&mut self.needs);
        let redacted = self.redacted.iter().map(String::as_str).chain(names(&table.redact));
        Arc::new(Log { destination, format, redaction: Redaction::new(redacted) })
    }

    fn destination(
        &mut self,
        target: &LogTarget,
        base: &Path,
    ) -> Result<Option<Arc<LogDestination>>, String> {
        let path = match target {
            LogTarget::Off => return Ok(None),
            LogTarget::Stdout => None,
            LogTarget::File(path) => Some(base.join(path)),
        };
        let text = path.as_deref().unwrap_or(Path::new("")).as_os_str();
        let id = XxHash3_64::oneshot(text.as_encoded_bytes());
        if let Some(known) = self.destinations.iter().find(|known| known.id == id) {
            return Ok(Some(Arc::clone(known)));
        }
        if self.destinations.len() == FILES_MAX {
            let advice = "let sites share one, with {site} in its format";
            return Err(format!("an edge writes {FILES_MAX} access logs at most; {advice}"));
        }
        if let Some(path) = &path {
            check_log_path(path)?;
        }
        self.destinations.push(Arc::new(LogDestination { id, path }));
        Ok(self.destinations.last().cloned())
    }
}

fn names(list: &List<NamePattern>) -> impl Iterator<Item = &str> {
    list.0.iter().map(|name| name.0.as_str())
}

/// Creates no file, since `check` may run as another user than the edge.
fn check_log_path(path: &Path) -> Result<(), String> {
    let folder = path.parent().unwrap_or(Path::new("")).join(".");
    let why = match folder.metadata() {
        Ok(_) if path.is_dir() => "it is a folder; name a file in it".to_owned(),
        Ok(_) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        Err(error) => format!("{error}; make its folder, or correct the path"),
    };
    Err(format!("cannot open the access log {}: {why}", path.display()))
}

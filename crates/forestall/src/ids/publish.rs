//! `forestall ids publish`, from flags or from a file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Error, Result};
use forestall_edge::config::{Address, List, read_options};
use forestall_publisher::{Publisher, SetSettings, Settings, TlsFiles};
use forestall_setup::config::{Document, Options, Texts};
use forestall_setup::{ConfigError, Problem, Token};
use serde::Deserialize;
use toml::Spanned;

use super::settings::SetOptions;
use crate::daemon::StopSignals;
use crate::exit::{CommandResult, UsageError};
use crate::messages::print_status;

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 7070);

#[derive(Debug, Default, clap::Args)]
pub(super) struct Publish {
    /// The set's name, as in /sets/NAME
    #[arg(required_unless_present = "config", requires_all = ["source", "key"])]
    name: Option<String>,
    /// Publish the sets that this file describes; flags override it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "source"])]
    config: Option<PathBuf>,

    /// Where to listen [default: 127.0.0.1:7070]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Speak TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key [default: in the certificate's file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, where something else encrypts the traffic
    #[arg(long)]
    plain_http: bool,
    /// Read the writers' token from this file, not from FORESTALL_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Read the readers' token from this file, not from FORESTALL_READ_TOKEN
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Let web pages of this origin read, or of any with *; repeatable
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Keep open tickets here [default: forestall/tickets in the user's state folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    set: SetOptions,
}

// `make reference` prints these comments.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    /// Beyond loopback it needs `tls_cert` and a token for readers. [default: `127.0.0.1:7070`]
    /// [flag: --listen]
    listen: Option<Address>,
    /// A PEM file with the certificate chain. A renewed one is taken up without a restart. [flag:
    /// --tls-cert]
    tls_cert: Option<PathBuf>,
    /// A PEM file with its private key. [default: `tls_cert`] [flag: --tls-key]
    tls_key: Option<PathBuf>,
    /// Listens beyond loopback without TLS, for where something else encrypts the traffic. [flag:
    /// --plain-http]
    plain_http: bool,
    /// The token for writers. [default: `FORESTALL_TOKEN`, or the user's private file] [flag:
    /// --token-file]
    token_file: Option<PathBuf>,
    /// The token for readers. Beyond loopback it is required, and must differ. [default:
    /// `FORESTALL_READ_TOKEN`] [flag: --read-token-file]
    read_token_file: Option<PathBuf>,
    /// The web origins whose pages may read, or `*`. [flag: --allow-origin]
    allow_origin: List<String>,
    /// Where open tickets are kept, in a folder for each set. It must outlast restarts. Two
    /// publishers of one set on one machine each need their own. [default:
    /// `~/.local/state/forestall/tickets`] [flag: --state-dir]
    state_dir: Option<PathBuf>,
    /// What is published.
    sets: BTreeMap<String, Spanned<SetOptions>>,
}

impl Publish {
    pub(super) async fn run(self) -> CommandResult {
        let settings = self.settings()?;
        let names: Vec<_> = settings.sets.iter().map(|set| set.name.clone()).collect();
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        crate::logging::start();
        let mut signals = StopSignals::catch()?;
        let mut publisher = Publisher::start(settings)?;
        for name in names {
            print_status(format!(
                "forestall: publishing {name} on {scheme}://{}/sets/{name}",
                publisher.address()
            ));
        }
        let outcome = tokio::select! {
            why = publisher.fatal_error() => Err(Error::msg(why)),
            () = signals.next() => Ok(ExitCode::SUCCESS),
        };
        // A scan may be inside a call that cannot be cut short.
        signals.wait_for_drop(publisher).await;
        outcome
    }

    fn settings(self) -> Result<Settings> {
        let (file, sets) = match &self.config {
            Some(path) => read(path, &self.set)?,
            None => {
                let set = self.set.settings(self.name.unwrap_or_default(), Path::new(""));
                (File::default(), vec![set.map_err(UsageError)?])
            }
        };
        let base = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let path =
            |flag: Option<PathBuf>, key: Option<PathBuf>| flag.or(key.map(|key| base.join(key)));
        let token = Token::find(path(self.token_file, file.token_file).as_deref());
        let read_token =
            Token::find_for_reading(path(self.read_token_file, file.read_token_file).as_deref());
        let origins =
            if self.allow_origin.is_empty() { file.allow_origin.0 } else { self.allow_origin };
        let tls = match (path(self.tls_cert, file.tls_cert), path(self.tls_key, file.tls_key)) {
            (Some(certificate), key) => {
                Some(TlsFiles { key: key.unwrap_or_else(|| certificate.clone()), certificate })
            }
            (None, Some(_)) => return Err(UsageError("`tls_key` needs a `tls_cert`".into()).into()),
            (None, None) => None,
        };
        let settings = Settings {
            tls,
            plain_http: self.plain_http || file.plain_http,
            listen: self.listen.or(file.listen).map_or(SocketAddr::from(DEFAULT_LISTEN), |at| at.0),
            token: token.map_err(Error::msg)?,
            read_token: read_token.map_err(Error::msg)?,
            allow_origins: origins
                .iter()
                .map(|text| text.trim().trim_end_matches('/').into())
                .collect(),
            state_dir: path(self.state_dir, file.state_dir),
            sets,
        };
        settings.check().map_err(UsageError)?;
        Ok(settings)
    }
}

/// Loads a publisher's configuration file, with no flags.
pub(crate) fn load_settings(path: &Path) -> Result<Settings> {
    Publish { config: Some(path.to_owned()), ..Publish::default() }.settings()
}

fn read(path: &Path, flags: &SetOptions) -> Result<(File, Vec<SetSettings>), ConfigError> {
    let texts = Texts::default();
    let document = read_document(path, &texts)?;
    let base = path.parent().unwrap_or(Path::new(""));
    let read = || {
        let file: File = document.deserialize(&document.table)?;
        if file.sets.is_empty() {
            return Err(Problem::new(
                "there is nothing to publish; add a [sets.NAME] with a `source`",
            ));
        }
        let sets = file.sets.iter().map(|(name, table)| {
            let set = flags.merged_over(table.get_ref()).settings(name.clone(), base);
            set.map_err(|why| Problem::at(table, why))
        });
        let sets = sets.collect::<Result<_, _>>()?;
        Ok((file, sets))
    };
    read().map_err(|problem| document.error(problem))
}

/// A publisher's file has variables, and no includes.
pub(crate) fn read_document<'a>(
    path: &Path,
    texts: &'a Texts,
) -> Result<Document<'a>, ConfigError> {
    Document::read(path, texts, Options { has_includes: false, ..read_options() })
}

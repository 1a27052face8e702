//! A publisher's settings, and their validation.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use forestall_filter::PortableFilter;
use forestall_ids::Mode;
use forestall_ids::protocol::wire::check_word;
use forestall_setup::Token;

use crate::feed::Terms;
use crate::{Funnel, Source, TlsFiles};

/// Shorter leases and bounds end before a reader can renew them.
const CLAIM_MIN: Duration = Duration::from_millis(50);
/// A writer may have to wait a whole lease.
const LEASE_MAX: Duration = Duration::from_secs(3600);

/// One publisher's settings.
pub struct Settings {
    /// Where it listens.
    pub listen: SocketAddr,
    /// Its certificate, if it speaks TLS.
    pub tls: Option<TlsFiles>,
    /// Whether it may do without TLS beyond loopback.
    pub plain_http: bool,
    /// What writers must send.
    pub token: Token,
    /// What readers must send. Beyond loopback there must be one.
    pub read_token: Option<String>,
    /// The origins of the web pages that may read, or `*`.
    pub allow_origins: Vec<String>,
    /// Where open tickets are kept, if not in the user's state folder.
    pub state_dir: Option<PathBuf>,
    /// Its sets.
    pub sets: Vec<SetSettings>,
}

/// One set's settings.
#[derive(Debug)]
pub struct SetSettings {
    /// Its name in URLs.
    pub name: String,
    /// Where its ids come from.
    pub source: Source,
    /// What it promises.
    pub terms: Terms,
    /// In the mode `follow`, whether to run on without claims if the server does not allow that.
    pub is_following_optional: bool,
    /// The most rows that a scan reads in a second.
    pub throttle: Option<NonZeroU64>,
    /// Turns the Guava route on.
    pub guava: Option<Funnel>,
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut settings = f.debug_struct("Settings");
        settings.field("listen", &self.listen).field("sets", &self.sets).finish_non_exhaustive()
    }
}

impl Settings {
    /// Refuses settings that are unsafe or make no sense. Each set has a check of its own.
    pub fn check(&self) -> Result<(), String> {
        if !self.listen.ip().is_loopback() && self.read_token.is_none() {
            return Err(format!(
                "whoever can read a set can test guesses and delay writers, so listening on {} \
                 needs a token for readers; set FORESTALL_READ_TOKEN",
                self.listen
            ));
        }
        match &self.tls {
            Some(files) => drop(files.read()?),
            None if self.plain_http || self.listen.ip().is_loopback() => {}
            None => {
                return Err(format!(
                    "tokens would cross the network to {} as plain text; set `tls_cert` and \
                     `tls_key`, or `plain_http` if something else encrypts them",
                    self.listen
                ));
            }
        }
        let is_origin = |text: &str| {
            let host = text.strip_prefix("https://").or(text.strip_prefix("http://"));
            text == "*" || host.is_some_and(|host| host.parse::<http::uri::Authority>().is_ok())
        };
        match self.allow_origins.iter().find(|text| !is_origin(text)) {
            Some(text) => {
                Err(format!("{text:?} is not an origin; write https://shop.example, or *"))
            }
            None => Ok(()),
        }
    }
}

impl SetSettings {
    /// Refuses settings that make no sense together.
    pub fn check(&self) -> Result<(), String> {
        let Terms { mode, key_type, rate, every, lease, staleness, .. } = self.terms;
        check_word("name", &self.name)?;
        PortableFilter::with_capacity(0, rate, 0).map_err(|error| error.to_string())?;
        if !(CLAIM_MIN..=LEASE_MAX).contains(&lease) {
            return Err("`lease` must be between 50ms and 1h".to_owned());
        }
        if mode == Mode::Follow && !self.source.can_follow() {
            return Err(
                "only PostgreSQL and MySQL can be followed; use the mode scan or strict".to_owned()
            );
        }
        if let Some(funnel) = self.guava {
            funnel.check(key_type)?;
        }
        match (mode, staleness) {
            (Mode::Strict, Some(_)) => {
                Err("a strict set is never stale; remove `staleness`".into())
            }
            (_, Some(bound)) if bound < CLAIM_MIN => Err("`staleness` must be 50ms or more".into()),
            (Mode::Scan, Some(bound)) if bound <= every => Err(format!(
                "`staleness` must exceed two scans and the pause of {every:?} between them; \
                 raise it, or lower `every`"
            )),
            _ => Ok(()),
        }
    }
}

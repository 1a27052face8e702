//! The `[tls]` table and its flags: ports, certificates, and ACME.

mod acme_store;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use forestall_setup::{Problem, decode_text, read_certificates, state_folder};
use forestall_tls::server::Challenge::{Http01, TlsAlpn01};
use forestall_tls::server::{AcmeSettings, CertificateFiles, ExternalAccount, LETS_ENCRYPT};
use serde::Deserialize;
use toml::Spanned;

use super::flags::Flags;
use super::parse::{List, choose, parse_from_text};
use super::values::{Address, SiteHost, Switch};

const EAB_KEY_VARIABLE: &str = "FORESTALL_ACME_EAB_KEY";

/// See [HTTPS](../tls.md).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tls] table")]
pub(super) struct TlsTable {
    /// Addresses for HTTPS. With these alone, there is no plain port. [flag: --tls-listen]
    listen: List<Address>,
    /// Whether the plain ports answer with a 301 to HTTPS, or a 308 unless the method is `GET` or
    /// `HEAD`. [default: `true`]
    redirect: Option<Switch>,
    /// The port in that redirect, where clients see another. [default: that of the first `listen`]
    redirect_port: Option<NonZeroU16>,
    /// Certificates from files.
    certificate: Vec<Spanned<CertificateTable>>,
    /// Automatic certificates.
    acme: Option<Spanned<AcmeTable>>,
}

/// The files are read again when they change.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[tls.certificate]] table")]
struct CertificateTable {
    /// The certificate and its chain, in PEM. [flag: --tls-cert]
    chain: PathBuf,
    /// Its private key. [default: in the same file] [flag: --tls-key]
    key: Option<PathBuf>,
}

/// See [automatic certificates](../tls.md#automatic-certificates).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tls.acme] table")]
struct AcmeTable {
    /// Must be `true`: you agree to the authority's terms of service.
    accept_terms: Option<Switch>,
    /// The account's contact.
    email: Option<Spanned<String>>,
    /// One certificate is ordered for each. Wildcards and addresses cannot be. [default: each
    /// site's host that no certificate file covers]
    hosts: Option<Spanned<List<SiteHost>>>,
    /// `tls-alpn-01`, which comes on port 443, or `http-01`, on port 80. [default: `tls-alpn-01`]
    challenge: Option<Spanned<Challenge>>,
    /// The URL of the authority's directory. [default: Let's Encrypt's]
    directory: Option<Spanned<String>>,
    /// A PEM file with the root that a private authority's own HTTPS has. [default: the system's]
    directory_ca: Option<Spanned<PathBuf>>,
    /// Where the account and the certificates are [kept](../../spec/acme.md). [default:
    /// `~/.local/state/forestall/acme`]
    dir: Option<PathBuf>,
    /// A folder, `s3://…`, `gs://…` or `az://…`, through which [edges share their
    /// certificates](../tls.md#several-edges). It holds private keys. [default: none]
    store: Option<Spanned<String>>,
    /// The key id for an authority that needs an [external account
    /// binding](../tls.md#external-account-binding).
    eab_key_id: Option<Spanned<String>>,
    /// A file with that binding's HMAC key, in Base64. [default: the key is in
    /// `FORESTALL_ACME_EAB_KEY`]
    eab_key_file: Option<Spanned<PathBuf>>,
}

#[derive(Debug)]
pub(crate) struct TlsSettings {
    pub(crate) listen: Vec<SocketAddr>,
    pub(crate) redirects: bool,
    /// The port that clients see, where that is not the one that we listen on.
    pub(crate) redirect_port: Option<u16>,
    pub(crate) files: Vec<CertificateFiles>,
    pub(crate) acme: Option<AcmeSettings>,
}

/// The value of `challenge`.
#[derive(Debug)]
struct Challenge(forestall_tls::server::Challenge);

parse_from_text! {
    Challenge(text) {
        choose(text, &[("tls-alpn-01", TlsAlpn01), ("http-01", Http01)]).map(Challenge)
    }
}

impl TlsSettings {
    pub(super) fn new(
        table: &TlsTable,
        site_hosts: &[&SiteHost],
        has_plain_port: bool,
        base: &Path,
        flags: &Flags,
    ) -> Result<TlsSettings, Problem> {
        let listen = if flags.tls_listen.is_empty() { &table.listen.0 } else { &flags.tls_listen };
        let mut files = Vec::new();
        if let Some(chain) = &flags.tls_cert {
            let key = flags.tls_key.as_ref().unwrap_or(chain);
            files.push(CertificateFiles::read(chain.clone(), key.clone()).map_err(Problem::new)?);
        }
        for spanned in &table.certificate {
            let CertificateTable { chain, key } = spanned.get_ref();
            let read =
                CertificateFiles::read(base.join(chain), base.join(key.as_ref().unwrap_or(chain)));
            files.push(read.map_err(|why| Problem::at(spanned, why))?);
        }
        let acme = match &table.acme {
            Some(table) => Some(acme(table, site_hosts, &files, base, has_plain_port)?),
            None => None,
        };
        let has_certificates = !files.is_empty() || acme.is_some();
        if !listen.is_empty() && !has_certificates {
            return Err(Problem::new(
                "the TLS port has no certificate; give --tls-cert and --tls-key, or add a \
                 [[tls.certificate]] or [tls.acme]",
            ));
        }
        if listen.is_empty() && has_certificates {
            return Err(Problem::new(
                "no port uses the certificates; give --tls-listen, or set `listen` under [tls]",
            ));
        }
        Ok(TlsSettings {
            listen: listen.iter().map(|address| address.0).collect(),
            redirects: table.redirect.is_none_or(|switch| switch.0),
            redirect_port: table.redirect_port.map(u16::from),
            files,
            acme,
        })
    }
}

fn acme(
    spanned: &Spanned<AcmeTable>,
    site_hosts: &[&SiteHost],
    files: &[CertificateFiles],
    base: &Path,
    has_plain_port: bool,
) -> Result<AcmeSettings, Problem> {
    let table = spanned.get_ref();
    let problem = |why: &str| Problem::at(spanned, why);
    if !table.accept_terms.is_some_and(|switch| switch.0) {
        return Err(problem(
            "read the authority's terms of service, then add `accept_terms = true`",
        ));
    }
    let is_dns_name =
        |host: &&SiteHost| !host.0.starts_with(['*', '[']) && host.0.parse::<IpAddr>().is_err();
    let mut hosts: Vec<_> = match &table.hosts {
        Some(listed) if !listed.get_ref().0.iter().all(|host| is_dns_name(&host)) => {
            let why =
                "these challenges prove no wildcard or address; give it a [[tls.certificate]]";
            return Err(Problem::at(listed, why));
        }
        Some(listed) => listed.get_ref().0.iter().map(|host| host.0.clone()).collect(),
        None => site_hosts
            .iter()
            .copied()
            .filter(is_dns_name)
            .filter(|host| !files.iter().any(|files| files.covers(&host.0)))
            .map(|host| host.0.clone())
            .collect(),
    };
    hosts.sort();
    hosts.dedup();
    if hosts.is_empty() {
        return Err(problem("no host needs a certificate; list `hosts` here or in a [[site]]"));
    }
    let challenge = match &table.challenge {
        Some(chosen) if chosen.get_ref().0 == Http01 && !has_plain_port => {
            return Err(Problem::at(
                chosen,
                "this challenge comes over HTTP; set `listen` to port 80",
            ));
        }
        chosen => chosen.as_ref().map_or(TlsAlpn01, |chosen| chosen.get_ref().0),
    };
    let directory = match &table.directory {
        Some(url) if !url.get_ref().trim().starts_with("https://") => {
            return Err(Problem::at(url, "write the https:// URL of the authority's directory"));
        }
        Some(url) => url.get_ref().trim(),
        None => LETS_ENCRYPT,
    };
    if let Some(email) = &table.email
        && !email.get_ref().contains('@')
    {
        return Err(Problem::at(email, "write an address such as ops@example.com"));
    }
    let ca = |file: &Spanned<PathBuf>| {
        let path = base.join(file.get_ref());
        read_certificates(&path).map(|_| path).map_err(|why| Problem::at(file, why))
    };
    let dir = table.dir.as_ref().map(|dir| base.join(dir));
    let dir = dir.or_else(|| Some(state_folder()?.join("acme")));
    let store = |url: &Spanned<String>| {
        acme_store::open(url.get_ref(), base).map_err(|why| Problem::at(url, why))
    };
    Ok(AcmeSettings {
        hosts,
        email: table.email.as_ref().map(|email| email.get_ref().trim().to_owned()),
        external_account: external_account(table, base)?,
        challenge,
        directory: directory.to_owned(),
        directory_ca: table.directory_ca.as_ref().map(ca).transpose()?,
        dir: dir.ok_or_else(|| problem("this user has no home folder; set `dir`"))?,
        store: table.store.as_ref().map(store).transpose()?,
    })
}

fn external_account(table: &AcmeTable, base: &Path) -> Result<Option<ExternalAccount>, Problem> {
    let Some(id) = &table.eab_key_id else {
        return match &table.eab_key_file {
            Some(file) => Err(Problem::at(file, "this key needs its id; set `eab_key_id`")),
            None => Ok(None),
        };
    };
    let key_id = id.get_ref().trim();
    if key_id.is_empty() {
        return Err(Problem::at(id, "write the key id that the authority gave you"));
    }
    let parse = |key: &str, source: &str| match ExternalAccount::new(key_id, key) {
        Some(account) => Ok(Some(account)),
        None => Err(format!("{source} must hold only the authority's HMAC key, in Base64")),
    };
    if let Some(file) = &table.eab_key_file {
        let path = base.join(file.get_ref());
        let source = path.display().to_string();
        let key =
            decode_text(&path).map_err(|why| Problem::at(file, format!("{source}: {why}")))?;
        return parse(&key, &source).map_err(|why| Problem::at(file, why));
    }
    let Some(key) = std::env::var_os(EAB_KEY_VARIABLE) else {
        let why = format!("this id needs its HMAC key; set {EAB_KEY_VARIABLE} or `eab_key_file`");
        return Err(Problem::at(id, why));
    };
    parse(&key.to_string_lossy(), EAB_KEY_VARIABLE).map_err(|why| Problem::at(id, why))
}

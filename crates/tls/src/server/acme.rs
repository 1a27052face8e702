//! Gets certificates from an ACME authority (RFC 8555), and renews them.
//!
//! Each host has its own certificate, so a failed challenge affects only that host.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use forestall_setup::read_certificates;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeHandle, ChallengeType, HttpClient, Identifier,
    LetsEncrypt, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tokio::time::{sleep, timeout};

use super::acme_storage::AcmeStorage;
use super::{CertStore, Certificate, Error};
use crate::ClientBuilder;

/// The URL of Let's Encrypt's production directory.
pub const LETS_ENCRYPT: &str = LetsEncrypt::Production.url();

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(80));
/// Doubled by each failure. That makes five tries in the first hour, as Let's Encrypt allows.
const BACKOFF_MIN: Duration = Duration::from_secs(120);
const BACKOFF_MAX: Duration = Duration::from_secs(4 * 3600);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Orders and renews the certificates of a set of hosts.
#[derive(Debug)]
pub struct Acme {
    settings: AcmeSettings,
    storage: AcmeStorage,
    hosts: Vec<Host>,
}

/// Which certificates to order, from whom, and where to store them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcmeSettings {
    /// One certificate is ordered for each.
    pub hosts: Vec<String>,
    /// The account's contact address.
    pub email: Option<String>,
    /// How control of a host is proved.
    pub challenge: Challenge,
    /// The URL of the authority's directory.
    pub directory: String,
    /// A CA file for the authority's own HTTPS. Without one, the system's roots are trusted.
    pub directory_ca: Option<PathBuf>,
    /// The folder for the account and the certificates.
    pub dir: PathBuf,
}

/// How the server proves that it controls a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Challenge {
    /// `tls-alpn-01` (RFC 8737).
    TlsAlpn01,
    /// `http-01` (RFC 8555 §8.3).
    Http01,
}

impl Challenge {
    /// The port that the authority connects to.
    fn port(self) -> u16 {
        match self {
            Challenge::TlsAlpn01 => 443,
            Challenge::Http01 => 80,
        }
    }
}

#[derive(Debug)]
struct Host {
    name: String,
    /// The certificate found in storage at startup, until it is installed.
    stored: Option<Certificate>,
    due: SystemTime,
    backoff: Duration,
}

impl Acme {
    /// Opens the storage and loads the certificates of earlier runs.
    pub fn open(settings: AcmeSettings) -> Result<Acme, Error> {
        let storage = AcmeStorage::open(&settings.dir, &settings.directory)
            .map_err(|error| Error::AcmeStorage { dir: settings.dir.clone(), error })?;
        let mut hosts = Vec::new();
        for name in &settings.hosts {
            let stored = storage.certificate(name);
            let due = stored.as_ref().map_or(UNIX_EPOCH, Certificate::renewal_time);
            hosts.push(Host { name: name.clone(), stored, due, backoff: BACKOFF_MIN });
        }
        Ok(Acme { settings, storage, hosts })
    }

    /// Adds the certificates that [`Acme::open`] loaded to `certificates`.
    pub fn install(&mut self, certificates: &CertStore) {
        let mut issued = certificates.issued.write();
        for host in &mut self.hosts {
            if let Some(certificate) = host.stored.take() {
                issued.insert(host.name.clone(), certificate);
            }
        }
    }

    /// Orders each certificate when it is due by `now`, and calls `on_failure` for each order that
    /// fails. Runs until it is dropped.
    pub async fn run(
        mut self,
        certificates: &CertStore,
        now: impl Fn() -> SystemTime,
        on_failure: impl Fn(),
    ) {
        let mut hosts = std::mem::take(&mut self.hosts);
        loop {
            for host in &mut hosts {
                if host.due > now() {
                    continue;
                }
                let ordered = timeout(ORDER_TIMEOUT, self.order(&host.name, certificates)).await;
                certificates.alpn_challenges.write().clear();
                certificates.http_challenges.write().clear();
                match ordered.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                    Ok(certificate) => {
                        tracing::info!("got a certificate for {}", host.name);
                        host.schedule_renewal(&certificate, now());
                        certificates.issued.write().insert(host.name.clone(), certificate);
                    }
                    Err(error) => {
                        self.log_failure(host, &*error);
                        on_failure();
                        host.schedule_retry(now());
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn log_failure(&self, host: &Host, error: &dyn std::error::Error) {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        tracing::error!(
            "no certificate for {}: {}; check that the name leads to this edge on port {}; the \
             next try is in {}",
            host.name,
            causes.join(": "),
            self.settings.challenge.port(),
            humantime::format_duration(host.backoff)
        );
    }

    async fn order(&self, host: &str, certificates: &CertStore) -> Result<Certificate, BoxError> {
        let account = self.account().await?;
        let names = [Identifier::Dns(host.to_owned())];
        let mut order = account.new_order(&NewOrder::new(&names)).await.inspect_err(|error| {
            if error.to_string().contains("accountDoesNotExist") {
                self.storage.remove_account();
            }
        })?;
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Pending {
                let kind = match self.settings.challenge {
                    Challenge::TlsAlpn01 => ChallengeType::TlsAlpn01,
                    Challenge::Http01 => ChallengeType::Http01,
                };
                let unsupported = "the authority does not offer this `challenge`";
                let mut challenge = authorization.challenge(kind).ok_or(unsupported)?;
                self.prepare_challenge(host, &challenge, certificates)?;
                challenge.set_ready().await?;
            }
        }
        if !matches!(order.poll_ready(&POLLING).await, Ok(OrderStatus::Ready)) {
            return Err(rejection_reason(&mut order).await.into());
        }
        let pem = order.finalize().await? + &order.poll_certificate(&POLLING).await?;
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let certificate = Certificate::new(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        if let Err(error) = self.storage.save_certificate(host, &pem) {
            tracing::error!("cannot save the certificate for {host}: {error}; a restart loses it");
        }
        Ok(certificate)
    }

    async fn account(&self) -> Result<Account, BoxError> {
        let AcmeSettings { directory, directory_ca, email, .. } = &self.settings;
        let builder = Account::builder_with_http(http_client(directory_ca.as_deref())?);
        if let Some(credentials) = self.storage.account() {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let request = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&request, directory.clone(), None).await?;
        self.storage.save_account(&credentials)?;
        Ok(account)
    }

    /// Installs the challenge's response, so that the listeners serve it when the authority
    /// connects.
    fn prepare_challenge(
        &self,
        host: &str,
        challenge: &ChallengeHandle<'_>,
        certificates: &CertStore,
    ) -> Result<(), BoxError> {
        let key_authorization = challenge.key_authorization();
        if self.settings.challenge == Challenge::Http01 {
            certificates
                .http_challenges
                .write()
                .insert(challenge.token.clone(), key_authorization.as_str().into());
            return Ok(());
        }
        // RFC 8737 §3
        let mut params = CertificateParams::new([host.to_owned()])?;
        let key = KeyPair::generate()?;
        params
            .custom_extensions
            .push(CustomExtension::new_acme_identifier(key_authorization.digest().as_ref()));
        let chain = vec![params.self_signed(&key)?.into()];
        let certificate = CertifiedKey::new(chain, any_supported_type(&key.into())?);
        certificates.alpn_challenges.write().insert(host.to_owned(), certificate.into());
        Ok(())
    }
}

impl Host {
    fn schedule_renewal(&mut self, certificate: &Certificate, now: SystemTime) {
        self.due = certificate.renewal_time();
        // If our clock is far ahead, a new certificate is due at once. Do not order in a loop.
        if self.due <= now {
            self.due = now + BACKOFF_MAX;
        }
        self.backoff = BACKOFF_MIN;
    }

    fn schedule_retry(&mut self, now: SystemTime) {
        self.due = now + self.backoff;
        self.backoff = BACKOFF_MAX.min(self.backoff * 2);
    }
}

fn http_client(ca: Option<&Path>) -> Result<Box<dyn HttpClient>, BoxError> {
    let ca = ca.map(read_certificates).transpose()?;
    // The connector sets ALPN itself.
    let tls = ClientBuilder::new(ca).build()?;
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
    let connector = connector.enable_http1().enable_http2().build();
    Ok(Box::new(Client::builder(TokioExecutor::new()).build(connector)))
}

/// The authority's error message, which is in the challenge and not in the order.
async fn rejection_reason(order: &mut Order) -> String {
    if let Some(Ok(mut authorization)) = order.authorizations().next().await
        && let Ok(state) = authorization.refresh().await
        && let Some(problem) = state.challenges.iter().find_map(|c| c.error.as_ref())
    {
        return problem.to_string();
    }
    "the authority did not accept the challenge".to_owned()
}

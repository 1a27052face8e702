//! Gets certificates from an ACME authority (RFC 8555), and renews them.
//!
//! Each host has a certificate of its own, so one whose challenge fails holds up no other.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use forestall_policy::Time;
use forestall_setup::read_certificates;
use forestall_tls::Trust;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeHandle, ChallengeType, HttpClient, Identifier,
    NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tokio::time::{sleep, timeout};

use super::vault::Vault;
use super::{Certificate, Certificates};
use crate::StartError;
use crate::config::tls::{AcmeSettings, Challenge};
use crate::edge::Lasting;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const ORDER_PATIENCE: Duration = Duration::from_secs(180);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(80));
/// Doubled by each failure. That makes five tries in the first hour, as Let's Encrypt allows.
const FIRST_PAUSE: Duration = Duration::from_secs(120);
const PAUSE_MAX: Duration = Duration::from_secs(4 * 3600);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug)]
pub(crate) struct Acme {
    settings: AcmeSettings,
    vault: Vault,
    hosts: Vec<Host>,
}

#[derive(Debug)]
struct Host {
    name: String,
    /// What was in the folder at the start.
    kept: Option<Certificate>,
    due: Time,
    pause: Duration,
}

impl Acme {
    /// Reads what earlier runs were issued.
    pub(crate) fn open(settings: AcmeSettings) -> Result<Acme, StartError> {
        let vault = Vault::open(&settings.dir, &settings.directory).map_err(|error| {
            let dir = settings.dir.display();
            StartError::Source(format!(
                "cannot keep certificates in {dir}: {error}; set `dir` under [tls.acme]"
            ))
        })?;
        let host = |name: &String| {
            let kept = vault.certificate(name);
            let due = kept.as_ref().map_or(Time(0), Certificate::renewal_time);
            Host { name: name.clone(), kept, due, pause: FIRST_PAUSE }
        };
        Ok(Acme { hosts: settings.hosts.iter().map(host).collect(), vault, settings })
    }

    /// Puts those certificates to use.
    pub(crate) fn install(&mut self, certificates: &Certificates) {
        let kept = self.hosts.iter_mut().filter_map(|h| Some((h.name.clone(), h.kept.take()?)));
        certificates.issued.write().extend(kept);
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self, lasting: Arc<Lasting>) {
        let (certificates, mut hosts) =
            (&lasting.tls.certificates, std::mem::take(&mut self.hosts));
        loop {
            for host in hosts.iter_mut().filter(|host| host.due <= lasting.clock.now()) {
                let ordered = timeout(ORDER_PATIENCE, self.order(&host.name, certificates)).await;
                certificates.handshake_proofs.write().clear();
                certificates.http_proofs.write().clear();
                let (name, now) = (&host.name, lasting.clock.now());
                match ordered.unwrap_or_else(|late| Err(late.into())) {
                    Ok(certificate) => {
                        tracing::info!("got a certificate for {name}");
                        // Should our clock be far ahead, the authority is still not hammered.
                        let due = Some(certificate.renewal_time()).filter(|&due| due > now);
                        (host.due, host.pause) = (due.unwrap_or(now + PAUSE_MAX), FIRST_PAUSE);
                        certificates.issued.write().insert(name.clone(), certificate);
                    }
                    Err(why) => {
                        let (pause, port) = (host.pause, self.settings.challenge.port());
                        let causes =
                            std::iter::successors(Some(&*why as &dyn Error), |&e| e.source());
                        tracing::error!(
                            "no certificate for {name}: {}; check that the name leads to this \
                             edge on port {port}; the next try is in {}",
                            causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
                            humantime::format_duration(pause)
                        );
                        lasting.count_certificate_failure();
                        (host.due, host.pause) = (now + pause, PAUSE_MAX.min(pause * 2));
                    }
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn order(&self, host: &str, certificates: &Certificates) -> Result<Certificate, Failure> {
        let (account, names) = (self.account().await?, [Identifier::Dns(host.to_owned())]);
        let mut order = account.new_order(&NewOrder::new(&names)).await.inspect_err(|error| {
            if error.to_string().contains("accountDoesNotExist") {
                self.vault.forget_account();
            }
        })?;
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Pending {
                let kind = match self.settings.challenge {
                    Challenge::Handshake => ChallengeType::TlsAlpn01,
                    Challenge::Http => ChallengeType::Http01,
                };
                let lacking = "the authority does not offer this `challenge`";
                let mut challenge = authorization.challenge(kind).ok_or(lacking)?;
                self.prove(host, &challenge, certificates)?;
                challenge.set_ready().await?;
            }
        }
        if !matches!(order.poll_ready(&POLLING).await, Ok(OrderStatus::Ready)) {
            return Err(why_refused(&mut order).await.into());
        }
        let pem = order.finalize().await? + &order.poll_certificate(&POLLING).await?;
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let certificate = Certificate::new(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        if let Err(error) = self.vault.keep_certificate(host, &pem) {
            tracing::error!("cannot save the certificate for {host}: {error}; a restart loses it");
        }
        Ok(certificate)
    }

    async fn account(&self) -> Result<Account, Failure> {
        let AcmeSettings { directory, directory_ca, email, .. } = &self.settings;
        let builder = match directory_ca {
            Some(path) => Account::builder_with_http(client_trusting(path)?),
            None => Account::builder()?,
        };
        if let Some(credentials) = self.vault.account() {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let wanted = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&wanted, directory.clone(), None).await?;
        self.vault.keep_account(&credentials)?;
        Ok(account)
    }

    /// Makes the listeners give the answer that the authority is about to ask for.
    fn prove(
        &self,
        host: &str,
        challenge: &ChallengeHandle<'_>,
        certificates: &Certificates,
    ) -> Result<(), Failure> {
        let answer = challenge.key_authorization();
        if self.settings.challenge == Challenge::Http {
            certificates
                .http_proofs
                .write()
                .insert(challenge.token.clone(), answer.as_str().into());
            return Ok(());
        }
        // RFC 8737 §3
        let (mut fields, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
        fields
            .custom_extensions
            .push(CustomExtension::new_acme_identifier(answer.digest().as_ref()));
        let chain = vec![fields.self_signed(&key)?.into()];
        let proof = CertifiedKey::new(chain, any_supported_type(&key.into())?);
        certificates.handshake_proofs.write().insert(host.to_owned(), proof.into());
        Ok(())
    }
}

fn client_trusting(ca: &Path) -> Result<Box<dyn HttpClient>, Failure> {
    let tls = Trust::new(Some(read_certificates(ca)?)).into_builder().with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
    let connector = connector.enable_http1().enable_http2().build();
    Ok(Box::new(Client::builder(TokioExecutor::new()).build(connector)))
}

/// The authority's own words, which are in the challenge and not in the order.
async fn why_refused(order: &mut Order) -> String {
    if let Some(Ok(mut authorization)) = order.authorizations().next().await
        && let Ok(state) = authorization.refresh().await
        && let Some(problem) = state.challenges.iter().find_map(|c| c.error.as_ref())
    {
        return problem.to_string();
    }
    "the authority did not accept the challenge".to_owned()
}

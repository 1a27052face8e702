//! Talks to the authority: the account, orders (RFC 8555) and renewal information (RFC 9773).

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use instant_acme::{
    Account, AccountBuilder, AuthorizationStatus, CertificateIdentifier, ChallengeType, Error,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};

use super::challenge::{Challenges, PendingChallenge};
use super::lock::OrderLock;
use super::storage::AcmeStorage;
use super::transport::{RetryAfter, Transport};
use super::{AcmeSettings, BoxError, Challenge, ExternalAccount};
use crate::server::Certificate;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(80));
const REASON_CHARS_MAX: usize = 1000;

/// One conversation with the authority. The caller holds the lock.
pub(super) struct Authority<'a> {
    settings: &'a AcmeSettings,
    storage: &'a AcmeStorage,
    retry_after: RetryAfter,
}

impl<'a> Authority<'a> {
    pub(super) fn new(settings: &'a AcmeSettings, storage: &'a AcmeStorage) -> Authority<'a> {
        Authority { settings, storage, retry_after: RetryAfter::default() }
    }

    /// The longest `Retry-After` so far, in seconds.
    pub(super) fn retry_after(&self) -> u64 {
        self.retry_after.lock().unwrap_or_default().as_secs()
    }

    /// Orders a certificate to replace `current`. Returns the new key and chain in PEM.
    pub(super) async fn order(
        &self,
        host: &str,
        current: Option<&Certificate>,
        lock: &OrderLock,
        challenges: &Challenges,
    ) -> Result<String, BoxError> {
        let mut order = self.new_order(host, current).await?;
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
                let pending = PendingChallenge::new(self.settings.challenge, host, &challenge);
                lock.publish(&pending).await?;
                challenges.set(Some(pending));
                challenge.set_ready().await?;
            }
        }
        if !matches!(order.poll_ready(&POLLING).await, Ok(OrderStatus::Ready)) {
            let reason = rejection_reason(&mut order).await;
            let edges = match self.settings.store {
                Some(_) => "only to edges that have this `store`,",
                None => "to this edge",
            };
            let port = self.settings.challenge.port();
            let advice = format!("check that the name leads {edges} on port {port}");
            return Err(format!("{reason}; {advice}").into());
        }
        Ok(order.finalize().await? + &order.poll_certificate(&POLLING).await?)
    }

    async fn new_order(
        &self,
        host: &str,
        current: Option<&Certificate>,
    ) -> Result<Order, BoxError> {
        let names = [Identifier::Dns(host.to_owned())];
        let account = self.account().await?;
        if let Some(id) = current.and_then(identifier) {
            // Naming the old certificate can exempt the order from rate limits. That is refused if
            // another account ordered it, or if it has been replaced before.
            match account.new_order(&NewOrder::new(&names).replaces(id)).await {
                Err(error) if self.retry_after() == 0 && !is_problem(&error, "rateLimited") => {}
                result => return Ok(result?),
            }
        }
        match account.new_order(&NewOrder::new(&names)).await {
            Err(error) if is_problem(&error, "accountDoesNotExist") => {
                Ok(self.create_account().await?.new_order(&NewOrder::new(&names)).await?)
            }
            result => Ok(result?),
        }
    }

    /// When the authority wants `certificate` renewed, and in how many seconds to ask again. `None`
    /// if it offers no such advice.
    pub(super) async fn renewal_window(
        &self,
        certificate: &Certificate,
    ) -> Result<Option<(Range<u64>, u64)>, BoxError> {
        let account = self.account().await?;
        let Some(id) = identifier(certificate) else { return Ok(None) };
        let (info, interval) = match account.renewal_info(&id).await {
            Err(Error::Unsupported(_)) => return Ok(None),
            result => result?,
        };
        let window = info.suggested_window;
        let [start, end] =
            [window.start, window.end].map(|time| time.unix_timestamp().try_into().unwrap_or(0));
        Ok(Some((start..end, interval.as_secs())))
    }

    async fn account(&self) -> Result<Account, BoxError> {
        match self.storage.account().await? {
            Some(credentials) => Ok(self.builder()?.from_credentials(credentials).await?),
            None => self.create_account().await,
        }
    }

    async fn create_account(&self) -> Result<Account, BoxError> {
        let AcmeSettings { directory, email, external_account, .. } = self.settings;
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let request = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let binding = external_account.as_ref().map(ExternalAccount::key);
        let created = self.builder()?.create(&request, directory.clone(), binding.as_ref()).await;
        let (account, credentials) = match created {
            Err(error) if is_problem(&error, "externalAccountRequired") => {
                return Err(format!("{error}; set `eab_key_id` under [tls.acme]").into());
            }
            Err(Error::Api(problem)) if binding.is_some() && self.retry_after() == 0 => {
                return Err(format!("{problem}; check `eab_key_id` and its key").into());
            }
            result => result?,
        };
        self.storage.save_account(&credentials).await?;
        Ok(account)
    }

    fn builder(&self) -> Result<AccountBuilder, BoxError> {
        let ca = self.settings.directory_ca.as_deref();
        let transport = Transport::new(ca, Arc::clone(&self.retry_after))?;
        Ok(Account::builder_with_http(Box::new(transport)))
    }
}

/// An error and its causes, on one line of bounded length.
pub(super) fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    causes.join(": ").replace(char::is_control, " ").chars().take(REASON_CHARS_MAX).collect()
}

fn identifier(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    certificate.key.end_entity_cert().ok()?.try_into().ok()
}

/// Whether the authority answered with this type of error (RFC 8555 §6.7).
fn is_problem(error: &Error, name: &str) -> bool {
    let Error::Api(problem) = error else { return false };
    let urn = problem.r#type.as_deref().unwrap_or_default();
    urn.strip_prefix("urn:ietf:params:acme:error:") == Some(name)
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

//! Answers the authority's challenge, whichever edge ordered it.
//!
//! A request that looks like a challenge waits for a read of the store that began after it arrived.
//! Anybody can send such requests, so they share those reads, and the reads are paced.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use instant_acme::ChallengeHandle;
use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Challenge;

/// The least time between two reads of the store.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// Authorities wait about ten seconds for an answer.
const WAIT_MAX: Duration = Duration::from_secs(4);

/// What an edge needs to answer a challenge. None of it is secret.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "type")]
pub(super) enum PendingChallenge {
    #[serde(rename = "http-01")]
    Http01 { token: String, key_authorization: String },
    /// `digest` is the key authorization's SHA-256, in Base64url.
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn01 { host: String, digest: String },
}

/// The pending challenge, as this process last saw it.
#[derive(Debug, Default)]
pub(in crate::server) struct Challenges {
    /// A `tls-alpn-01` challenge comes with the certificate that answers it.
    pending: RwLock<Option<(PendingChallenge, Option<Arc<CertifiedKey>>)>>,
    /// Counts the calls of [`Challenges::refresh`].
    requested: watch::Sender<u64>,
    /// That count when the last finished read began.
    answered: watch::Sender<u64>,
}

impl PendingChallenge {
    pub(super) fn new(kind: Challenge, host: &str, handle: &ChallengeHandle<'_>) -> Self {
        let key_authorization = handle.key_authorization();
        match kind {
            Challenge::Http01 => PendingChallenge::Http01 {
                token: handle.token.clone(),
                key_authorization: key_authorization.as_str().to_owned(),
            },
            Challenge::TlsAlpn01 => PendingChallenge::TlsAlpn01 {
                host: host.to_owned(),
                digest: BASE64_URL_SAFE_NO_PAD.encode(key_authorization.digest()),
            },
        }
    }

    /// RFC 8737 §3
    fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        let PendingChallenge::TlsAlpn01 { host, digest } = self else { return None };
        let digest: [u8; 32] = BASE64_URL_SAFE_NO_PAD.decode(digest).ok()?.try_into().ok()?;
        let mut params = CertificateParams::new([host.clone()]).ok()?;
        params.custom_extensions.push(CustomExtension::new_acme_identifier(&digest));
        let key = KeyPair::generate().ok()?;
        let chain = vec![params.self_signed(&key).ok()?.into()];
        Some(Arc::new(CertifiedKey::new(chain, any_supported_type(&key.into()).ok()?)))
    }
}

impl Challenges {
    pub(in crate::server) fn http_response(&self, asked: &str) -> Option<String> {
        match &self.pending.read().as_ref()?.0 {
            PendingChallenge::Http01 { token, key_authorization } if token == asked => {
                Some(key_authorization.clone())
            }
            _ => None,
        }
    }

    pub(in crate::server) fn alpn_certificate(&self, asked: &str) -> Option<Arc<CertifiedKey>> {
        match self.pending.read().as_ref()? {
            (PendingChallenge::TlsAlpn01 { host, .. }, key) if host == asked => key.clone(),
            _ => None,
        }
    }

    /// Waits, with a timeout, until any challenge that is in the store now can be answered.
    pub(in crate::server) async fn refresh(&self) {
        // ACME is off.
        if self.requested.is_closed() {
            return;
        }
        let mut ticket = 0;
        self.requested.send_modify(|count| {
            *count += 1;
            ticket = *count;
        });
        let mut answered = self.answered.subscribe();
        let _ = timeout(WAIT_MAX, answered.wait_for(|&count| count >= ticket)).await;
    }

    /// Calls `read` whenever a [`Challenges::refresh`] is waiting. Runs until it is dropped.
    pub(super) async fn keep_refreshing<F>(&self, read: impl Fn() -> F)
    where
        F: Future<Output = Result<Option<PendingChallenge>, String>>,
    {
        let mut requested = self.requested.subscribe();
        while requested.changed().await.is_ok() {
            let ticket = *requested.borrow_and_update();
            if let Ok(Ok(challenge)) = timeout(WAIT_MAX, read()).await {
                self.set(challenge);
            }
            self.answered.send_replace(ticket);
            sleep(READ_INTERVAL).await;
        }
    }

    pub(super) fn set(&self, challenge: Option<PendingChallenge>) {
        if self.pending.read().as_ref().map(|(known, _)| known) == challenge.as_ref() {
            return;
        }
        let certificate = challenge.as_ref().and_then(PendingChallenge::certificate);
        *self.pending.write() = challenge.map(|challenge| (challenge, certificate));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_requests_costs_two_reads_a_second_and_hides_no_challenge() {
        let challenges = Arc::new(Challenges::default());
        let reads = Cell::new(0);
        let stored = RefCell::new(None);
        let read = || async {
            reads.set(reads.get() + 1);
            Ok(stored.borrow().clone())
        };
        let story = async {
            sleep(Duration::from_secs(60)).await;
            assert_eq!(reads.get(), 0, "nothing is read while nobody asks");
            let mut strangers = JoinSet::new();
            for _ in 0..10_000 {
                let challenges = Arc::clone(&challenges);
                strangers.spawn(async move { challenges.refresh().await });
                sleep(Duration::from_millis(1)).await;
            }
            assert!((1..=21).contains(&reads.get()), "{} reads in ten seconds", reads.get());

            let token = "token".to_owned();
            let key_authorization = "proof".to_owned();
            stored.replace(Some(PendingChallenge::Http01 { token, key_authorization }));
            challenges.refresh().await;

            assert_eq!(challenges.http_response("token").as_deref(), Some("proof"));
            assert_eq!(challenges.http_response("other"), None);
        };

        tokio::select! {
            () = challenges.keep_refreshing(read) => unreachable!("it never ends"),
            () = story => {}
        }
    }

    #[test]
    fn a_damaged_challenge_has_no_answer() {
        let challenges = Challenges::default();

        challenges.set(Some(PendingChallenge::TlsAlpn01 { host: "a".into(), digest: "AA".into() }));

        assert!(challenges.alpn_certificate("a").is_none());
    }
}

//! Keeps the account, the certificates and their schedules in the store, and copies of the first
//! two in the edge's own folder. `spec/acme.md` has the format.
//!
//! With the copies, an edge can start while the store is down, and can refill a store that is new.

use std::io;
use std::sync::Arc;

use instant_acme::AccountCredentials;

use super::folder::AcmeFolder;
use super::schedule::Schedule;
use super::store::Objects;
use super::{AcmeSettings, AcmeStore};
use crate::server::Certificate;

const ACCOUNT: &str = "account.json";

#[derive(Debug)]
pub(super) struct AcmeStorage {
    /// The same as `local` if there is no store.
    pub(super) shared: Objects,
    local: Objects,
}

/// A certificate from ACME.
#[derive(Clone, Debug)]
pub(super) struct Issued {
    /// Both the key and the chain, so that a crash cannot leave a mismatched pair.
    pem: Vec<u8>,
    pub(super) certificate: Certificate,
}

impl AcmeStorage {
    /// Also returns each host's certificate from the folder. It does not touch the store.
    pub(super) fn open(settings: &AcmeSettings) -> io::Result<(AcmeStorage, Vec<Option<Issued>>)> {
        let prefix = settings.prefix();
        let folder = AcmeFolder::open(&settings.dir, &prefix)?;
        let load = |host: &String| {
            Issued::stored(host, folder.read_blocking(&format!("{prefix}/{}", pem_name(host)))?)
        };
        let certificates = settings.hosts.iter().map(load).collect();
        let folder: Arc<dyn AcmeStore> = Arc::new(folder);
        let store = Arc::clone(settings.store.as_ref().unwrap_or(&folder));
        let shared = Objects::new(store, prefix.clone());
        Ok((AcmeStorage { shared, local: Objects::new(folder, prefix) }, certificates))
    }

    /// The store's account, or else the folder's. Call it with the lock.
    pub(super) async fn account(&self) -> Result<Option<AccountCredentials>, String> {
        for objects in [&self.shared, &self.local] {
            let bytes = objects.read(ACCOUNT).await?.unwrap_or_default();
            if let Ok(account) = serde_json::from_slice(&bytes) {
                self.save(ACCOUNT, &bytes).await?;
                return Ok(Some(account));
            }
        }
        Ok(None)
    }

    pub(super) async fn save_account(&self, account: &AccountCredentials) -> Result<(), String> {
        self.save(ACCOUNT, &serde_json::to_vec(account).expect("plain strings")).await
    }

    /// Returns the store's certificate if it should replace `ours`. If the store's is older, missing
    /// or damaged, `ours` replaces it.
    pub(super) async fn exchange_certificate(
        &self,
        host: &str,
        ours: Option<&Issued>,
    ) -> Result<Option<Issued>, String> {
        let name = pem_name(host);
        let bytes = self.shared.read(&name).await?;
        if bytes.as_ref() == ours.map(|ours| &ours.pem) {
            return Ok(None);
        }
        let theirs = bytes.clone().and_then(|pem| Issued::stored(host, pem));
        let issue_time = |issued: &Issued| issued.certificate.not_before;
        if let Some(ours) = ours
            && Some(issue_time(ours)) > theirs.as_ref().map(issue_time)
        {
            // If another edge writes first, the next exchange compares the two.
            self.shared.swap(&name, bytes.as_deref(), &ours.pem).await?;
            return Ok(None);
        }
        if let Some(theirs) = &theirs {
            self.local.write(&name, &theirs.pem).await?;
        }
        Ok(theirs)
    }

    pub(super) async fn save_certificate(&self, host: &str, new: &Issued) -> Result<(), String> {
        self.save(&pem_name(host), &new.pem).await
    }

    /// A missing or damaged schedule is an empty one.
    pub(super) async fn schedule(&self, host: &str) -> Result<Schedule, String> {
        let bytes = self.shared.read(&schedule_name(host)).await?;
        Ok(serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default())
    }

    pub(super) async fn save_schedule(&self, host: &str, new: &Schedule) -> Result<(), String> {
        let bytes = serde_json::to_vec(new).expect("plain strings");
        self.shared.write(&schedule_name(host), &bytes).await
    }

    /// The folder comes first, so nothing is lost if the store has just failed.
    async fn save(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        self.local.write(name, bytes).await?;
        self.shared.write(name, bytes).await
    }
}

impl Issued {
    pub(super) fn new(host: &str, pem: Vec<u8>) -> Result<Issued, String> {
        let certificate = Certificate::from_pem(&pem)?;
        if !certificate.covers(host) {
            return Err("the certificate is for another name".to_owned());
        }
        Ok(Issued { pem, certificate })
    }

    /// A damaged file counts as missing, so it is replaced.
    fn stored(host: &str, pem: Vec<u8>) -> Option<Issued> {
        let warn = |why: &String| tracing::warn!("ignoring the stored {}: {why}", pem_name(host));
        Issued::new(host, pem).inspect_err(warn).ok()
    }
}

fn pem_name(host: &str) -> String {
    format!("{host}.pem")
}

fn schedule_name(host: &str) -> String {
    format!("{host}.schedule.json")
}

//! Gets certificates from an ACME authority (RFC 8555), renews them, and shares them.
//!
//! Each host has its own certificate, so a failed challenge affects only that host. Every edge runs
//! the same loop, and whichever gets the lock does the work. The others find the result in the store.

mod authority;
mod challenge;
mod folder;
mod host;
mod lock;
mod schedule;
mod settings;
mod storage;
mod store;
#[cfg(test)]
mod testing;
mod transport;

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep, timeout};

use super::certificate::unix_seconds;
use super::{CertStore, Error};
use authority::{Authority, describe};
pub(super) use challenge::Challenges;
use host::{Host, Job};
use lock::OrderLock;
use schedule::{BACKOFF_MIN, CHECK_INTERVAL};
pub use settings::{AcmeSettings, Challenge, ExternalAccount, LETS_ENCRYPT};
use storage::{AcmeStorage, Issued};
pub use store::{AcmeStore, StoreFuture};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const STORE_RETRY_DELAY: Duration = Duration::from_secs(2);
const STORE_ERROR_INTERVAL: Duration = Duration::from_secs(600);
/// A lone edge tries again as soon as it restarts. A fleet's edges may start at any rate, so there a
/// start only shortens the back-off to this: four tries in an hour.
const SHARED_RESTART_BACKOFF: u64 = 900;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Orders and renews the certificates of a set of hosts.
#[derive(Debug)]
pub struct Acme {
    settings: AcmeSettings,
    storage: AcmeStorage,
    hosts: Vec<Host>,
}

/// What [`Acme::run`] works with.
struct Renewer<'a, N> {
    settings: &'a AcmeSettings,
    storage: &'a AcmeStorage,
    certificates: &'a CertStore,
    clock: N,
}

/// What came of attending to one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Done,
    LockIsTaken,
    OrderFailed,
}

impl Acme {
    /// Opens the folder and loads the certificates of earlier runs. It does not need the store.
    pub fn open(settings: AcmeSettings) -> Result<Acme, Error> {
        let (storage, certificates) = AcmeStorage::open(&settings)
            .map_err(|error| Error::AcmeStorage { dir: settings.dir.clone(), error })?;
        let backoff_max = if settings.store.is_some() { SHARED_RESTART_BACKOFF } else { 0 };
        let hosts = settings.hosts.iter().zip(certificates);
        let hosts = hosts.map(|(name, issued)| Host::new(name.clone(), issued, backoff_max));
        Ok(Acme { hosts: hosts.collect(), settings, storage })
    }

    /// Adds the certificates that [`Acme::open`] loaded to `certificates`.
    pub fn install(&mut self, certificates: &CertStore) {
        for host in &self.hosts {
            if let Some(certificate) = host.certificate() {
                certificates.issued.write().insert(host.name.clone(), certificate.clone());
            }
        }
    }

    /// Orders each certificate when it is due by `now`, and calls `on_failure` for each order that
    /// fails. Runs until it is dropped.
    pub async fn run(
        self,
        certificates: &CertStore,
        now: impl Fn() -> SystemTime,
        on_failure: impl Fn(),
    ) {
        let Acme { settings, storage, mut hosts } = self;
        let renewer = Renewer { settings: &settings, storage: &storage, certificates, clock: now };
        tokio::join!(
            certificates.challenges.keep_refreshing(|| lock::pending_challenge(&storage.shared)),
            renewer.keep_renewing(&mut hosts, on_failure),
        );
    }
}

impl<N: Fn() -> SystemTime> Renewer<'_, N> {
    async fn keep_renewing(&self, hosts: &mut [Host], on_failure: impl Fn()) {
        // The name outlasts a reload, so a lock that the last task left is ours at once.
        let name =
            self.certificates.lock_name.get_or_init(|| format!("{:016x}", fastrand::u64(..)));
        let mut lock = OrderLock::new(self.storage.shared.clone(), name.clone());
        let mut last_store_error: Option<Instant> = None;
        loop {
            let mut may_work = true;
            for at in 0..hosts.len() {
                match self.attend(&mut hosts[at], &mut lock, may_work).await {
                    Ok(Outcome::Done) => {}
                    Ok(Outcome::LockIsTaken) => may_work = false,
                    Ok(Outcome::OrderFailed) => on_failure(),
                    Err(why) => {
                        if last_store_error.is_none_or(|at| at.elapsed() > STORE_ERROR_INTERVAL) {
                            last_store_error = Some(Instant::now());
                            tracing::error!("certificates cannot be renewed or shared: {why}");
                            if hosts.iter().any(|host| host.is_overdue(self.now())) {
                                on_failure();
                            }
                        }
                        sleep(STORE_RETRY_DELAY).await;
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Reads the store and does the host's job, if either is due. An error is the store's.
    async fn attend(
        &self,
        host: &mut Host,
        lock: &mut OrderLock,
        may_work: bool,
    ) -> Result<Outcome, String> {
        // Each certificate that the store has comes before any order, which can take minutes.
        let may_work = may_work && host.sync_at > 0;
        let has_job = |host: &Host| may_work && host.due_job(self.now()).is_some();
        if has_job(host) || host.sync_at <= self.now() {
            self.sync(host).await?;
        }
        if !has_job(host) {
            return Ok(Outcome::Done);
        }
        if !lock.try_acquire().await? {
            return Ok(Outcome::LockIsTaken);
        }
        lock.hold(self.work(host, lock)).await
    }

    async fn sync(&self, host: &mut Host) -> Result<(), String> {
        let newer = self.storage.exchange_certificate(&host.name, host.issued.as_ref()).await?;
        if let Some(issued) = newer {
            tracing::info!("took the certificate for {} from the store", host.name);
            self.install(host, issued);
        }
        let schedule = self.storage.schedule(&host.name).await?;
        let has_news = schedule.failure != host.schedule.failure;
        let now = self.now();
        host.set_schedule(schedule, now);
        if let Some(failure) = &host.schedule.failure
            && has_news
            && host.is_overdue(now)
            && host.pause_end(now) > now
        {
            let reason = failure.reason.replace(char::is_control, " ");
            let pause = format_seconds(host.pause_end(now) - now);
            tracing::warn!("orders for {} are paused for {pause}, after: {reason}", host.name);
        }
        Ok(())
    }

    async fn work(&self, host: &mut Host, lock: &OrderLock) -> Result<Outcome, String> {
        // The lock's last holder may just have done it.
        self.sync(host).await?;
        let outcome = match host.due_job(self.now()) {
            Some(Job::Order) => self.order(host, lock).await,
            Some(Job::CheckRenewal) => self.check_renewal(host).await,
            None => return Ok(Outcome::Done),
        };
        if let Err(why) = self.storage.save_schedule(&host.name, &host.schedule).await {
            tracing::error!("cannot save when to renew the certificate for {}: {why}", host.name);
            let now = self.now();
            host.held_until = host.pause_end(now).max(now + BACKOFF_MIN);
        }
        Ok(outcome)
    }

    async fn order(&self, host: &mut Host, lock: &OrderLock) -> Outcome {
        let authority = Authority::new(self.settings, self.storage);
        let challenges = &self.certificates.challenges;
        let order = async {
            let pem = authority.order(&host.name, host.certificate(), lock, challenges).await?;
            Ok(Issued::new(&host.name, pem.into_bytes())?)
        };
        let ordered = within(ORDER_TIMEOUT, order).await;
        challenges.set(None);
        let issued = match ordered {
            Ok(issued) => issued,
            Err(reason) => {
                self.record_failure(host, reason, authority.retry_after());
                return Outcome::OrderFailed;
            }
        };
        tracing::info!("got a certificate for {}", host.name);
        if let Err(why) = self.storage.save_certificate(&host.name, &issued).await {
            tracing::error!("cannot share the certificate for {} yet: {why}", host.name);
        }
        host.schedule.record_success(&issued.certificate, self.now());
        self.install(host, issued);
        Outcome::Done
    }

    fn record_failure(&self, host: &mut Host, reason: String, retry_after: u64) {
        let now = self.now();
        host.schedule.record_failure(reason.clone(), retry_after, now);
        let pause = host.pause_end(now).saturating_sub(now);
        let next_try = describe_pause(pause, retry_after);
        tracing::error!("no certificate for {}: {reason}; {next_try}", host.name);
    }

    async fn check_renewal(&self, host: &mut Host) -> Outcome {
        let Some(certificate) = host.certificate().cloned() else { return Outcome::Done };
        let authority = Authority::new(self.settings, self.storage);
        let (window, interval) =
            match within(CHECK_TIMEOUT, authority.renewal_window(&certificate)).await {
                Ok(Some((window, interval))) => (Some(window), interval),
                Ok(None) => (None, u64::MAX),
                Err(why) => {
                    tracing::warn!("cannot ask the authority when to renew {}: {why}", host.name);
                    (None, CHECK_INTERVAL.max(authority.retry_after()))
                }
            };
        let now = self.now();
        host.schedule.record_check(&certificate, window, interval, now);
        if host.is_overdue(now) {
            tracing::info!("the authority wants the certificate for {} renewed now", host.name);
        }
        Outcome::Done
    }

    fn install(&self, host: &mut Host, issued: Issued) {
        self.certificates.issued.write().insert(host.name.clone(), issued.certificate.clone());
        host.issued = Some(issued);
    }

    fn now(&self) -> u64 {
        unix_seconds((self.clock)())
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, String> {
    match timeout(limit, work).await {
        Ok(result) => result.map_err(|error| describe(&*error)),
        Err(_) => Err(format!("the authority took over {}", humantime::format_duration(limit))),
    }
}

fn describe_pause(pause: u64, retry_after: u64) -> String {
    let cause = if retry_after >= pause { ", as the authority's Retry-After asks" } else { "" };
    format!("the next try is in {}{cause}", format_seconds(pause))
}

fn format_seconds(seconds: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_put_down_to_the_authority_only_if_it_asked_for_it() {
        assert_eq!(describe_pause(120, 3), "the next try is in 2m");
        assert_eq!(
            describe_pause(10_800, 10_800),
            "the next try is in 3h, as the authority's Retry-After asks"
        );
    }
}

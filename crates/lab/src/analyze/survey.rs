//! The second round: visits each distinct URL once, and sums by path, route and query.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;

use forestall_filter::KeyHash;
use serde::{Deserialize, Serialize};

use super::count::{Noted, Period};
use super::groups::{Groups, Room};
use super::parameters::{MostUsed, Names, RestSum, Splits};
use super::paths::{Missing, PathSum};
use super::popularity::Popularity;
use super::routes::{self, RouteSum, Routes};
use super::table::Sum;
use super::url::{Url, UrlSum};
use super::{Analysis, Error};
use forestall_logs::Summary;

/// No site is reached under this many addresses. A column of clients was taken for the host.
const ADDRESS_HOSTS_MAX: usize = 50;

/// Sums that are final once every worker's have been merged.
pub(super) trait Totals: Default + Send {
    fn merge(&mut self, other: Self);
}

/// All that the report needs of some URLs, paths, routes and rests. It is small for any log.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Survey {
    popularity: Popularity,
    splits: Splits,
    missing: Missing,
    routes: Routes,
    address_hosts: BTreeSet<IpAddr>,
}

/// The URLs' sums under other keys, with groups from each worker.
#[derive(Default)]
pub(super) struct Regrouped<'a> {
    pub(super) paths: Vec<Groups<'a, PathSum>>,
    pub(super) routes: Vec<Groups<'a, RouteSum>>,
    pub(super) rests: Vec<Groups<'a, RestSum>>,
}

/// One worker's sums.
struct Surveyor<'a> {
    survey: Survey,
    paths: Groups<'a, PathSum>,
    routes: Groups<'a, RouteSum>,
    rests: Groups<'a, RestSum>,
    key: Vec<u8>,
}

/// Ends the adding of URLs, and returns each later grouping's budget.
pub(super) fn close(urls: &mut [Groups<'_, UrlSum>], budget: usize) -> Result<usize, Error> {
    let held = urls.iter_mut().try_fold(0, |most, urls| urls.close().map(|held| held.max(most)))?;
    // What the URLs leave is shared between adding them up and three new groups.
    Ok(budget.saturating_sub(held) / 5)
}

pub(super) fn most_used(
    names: Vec<Groups<'_, u64>>,
    budget: usize,
    steps: &AtomicU64,
) -> Result<MostUsed, Error> {
    total(names, budget, steps, |top: &mut MostUsed, name, &gets| top.offer(gets, name))
}

impl Survey {
    /// Visits each URL once. With nothing `noted`, any path may have had a 404 or a query.
    pub(super) fn of_urls<'a>(
        urls: Vec<Groups<'_, UrlSum>>,
        noted: Option<&Noted>,
        names: &Names,
        room: &'a Room,
        budget: usize,
        steps: &AtomicU64,
    ) -> Result<(Self, Regrouped<'a>), Error> {
        let mut surveyors: Vec<_> = urls.iter().map(|_| Surveyor::new(room, budget)).collect();
        Groups::visit(urls, budget, &mut surveyors, steps, |surveyor, key, sum| {
            surveyor.add(Url::new(key), sum, noted, names)
        })?;
        let (mut whole, mut regrouped) = (Self::default(), Regrouped::default());
        for Surveyor { survey, paths, routes, rests, .. } in surveyors {
            whole.merge(survey);
            regrouped.paths.push(paths);
            regrouped.routes.push(routes);
            regrouped.rests.push(rests);
        }
        Ok((whole, regrouped))
    }

    pub(super) fn into_analysis(
        self,
        mut summary: Summary,
        period: Period,
        names: &Names,
    ) -> Analysis {
        let Self { popularity, splits, missing, routes, address_hosts } = self;
        if address_hosts.len() >= ADDRESS_HOSTS_MAX {
            let warning = "the hosts look like clients' addresses; if they are, pass --ignore-host";
            summary.warnings.push(warning.to_owned());
        }
        Analysis::new(summary, period, &popularity, &missing, &routes, splits.findings(names))
    }
}

impl Totals for Survey {
    fn merge(&mut self, other: Self) {
        self.popularity.merge(other.popularity);
        self.splits.merge(other.splits);
        self.missing.merge(other.missing);
        self.routes.merge(other.routes);
        self.address_hosts.extend(other.address_hosts);
    }
}

impl Regrouped<'_> {
    pub(super) fn add_up(self, budget: usize, steps: &AtomicU64) -> Result<Survey, Error> {
        Ok(Survey {
            missing: total(self.paths, budget, steps, Missing::add)?,
            routes: total(self.routes, budget, steps, Routes::add)?,
            splits: total(self.rests, budget, steps, Splits::add_rest)?,
            ..Survey::default()
        })
    }
}

/// Folds every key's whole sum into one total.
fn total<S: Sum, T: Totals>(
    groups: Vec<Groups<'_, S>>,
    budget: usize,
    steps: &AtomicU64,
    add: impl Fn(&mut T, &[u8], &S) + Sync,
) -> Result<T, Error> {
    let mut parts: Vec<_> = groups.iter().map(|_| T::default()).collect();
    Groups::visit(groups, budget, &mut parts, steps, |part, key, sum| {
        add(part, key, sum);
        Ok(())
    })?;
    let mut whole = T::default();
    parts.into_iter().for_each(|part| whole.merge(part));
    Ok(whole)
}

impl<'a> Surveyor<'a> {
    fn new(room: &'a Room, budget: usize) -> Self {
        Self {
            survey: Survey::default(),
            paths: Groups::new(room, budget),
            routes: Groups::new(room, budget),
            rests: Groups::new(room, budget),
            key: Vec::new(),
        }
    }

    fn add(
        &mut self,
        url: Url,
        sum: &UrlSum,
        noted: Option<&Noted>,
        names: &Names,
    ) -> Result<(), Error> {
        let Survey { popularity, splits, address_hosts, .. } = &mut self.survey;
        popularity.add(url, sum);
        if address_hosts.len() < ADDRESS_HOSTS_MAX && !url.host().is_empty() {
            let address = str::from_utf8(url.host()).ok().and_then(|host| host.parse().ok());
            address_hosts.extend::<Option<IpAddr>>(address);
        }
        let [had_404, had_query] = noted.map_or([true; 2], |noted| {
            let path = KeyHash::new(url.without_query());
            noted.each_ref().map(|filter| filter.may_contain_hash(path))
        });
        if routes::write_route(url, &mut self.key) {
            self.routes.add(&self.key, &RouteSum::of(sum))?;
        }
        if had_404 {
            self.paths.add(url.without_query(), &PathSum::of(sum))?;
        }
        if had_query && sum.gets > 0 {
            splits.add_url(url, sum, names, &mut self.key, &mut self.rests)?;
        }
        Ok(())
    }
}

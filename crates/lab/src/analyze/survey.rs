//! The second round: visits each distinct URL once, and sums by path, route and query.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;

use forestall_filter::KeyHash;

use super::count::{Counter, Noted};
use super::groups::{Groups, Room};
use super::parameters::{Names, RestSum, Splits};
use super::paths::{Missing, PathSum};
use super::popularity::Popularity;
use super::routes::{self, RouteSum, Routes};
use super::table::Sum;
use super::top::Top;
use super::url::{Url, UrlSum};
use super::{Analysis, Error};
use crate::logs::Summary;

/// No site is reached under this many addresses. A column of clients was taken for the host.
const ADDRESS_HOSTS_MAX: usize = 50;

/// Sums that are final once every worker's have been merged.
pub(super) trait Totals: Default + Send {
    fn merge(&mut self, other: Self);
}

/// One worker's sums.
struct Surveyor<'a> {
    popularity: Popularity,
    splits: Splits,
    paths: Groups<'a, PathSum>,
    routes: Groups<'a, RouteSum>,
    rests: Groups<'a, RestSum>,
    address_hosts: BTreeSet<IpAddr>,
    key: Vec<u8>,
}

pub(super) fn run(
    mut summary: Summary,
    counters: Vec<Counter<'_>>,
    noted: &Noted,
    room: &Room,
    budget: usize,
    steps: &AtomicU64,
) -> Result<Analysis, Error> {
    let periods = counters.iter().filter_map(|counter| counter.period);
    let period = periods.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (mut urls, names): (Vec<_>, Vec<_>) =
        counters.into_iter().map(|c| (c.urls, c.names)).unzip();
    let held = urls.iter_mut().try_fold(0, |most, urls| urls.close().map(|held| held.max(most)))?;
    // What the URLs leave is shared between adding them up and three new groups.
    let budget = budget.saturating_sub(held) / 5;
    let names = Names::new(&total(names, budget, steps, |top: &mut Top<_, _>, name, &gets| {
        top.offer(gets, name);
    })?);

    let mut surveyors: Vec<_> = urls.iter().map(|_| Surveyor::new(room, budget)).collect();
    Groups::visit(urls, budget, &mut surveyors, steps, |surveyor, key, sum| {
        surveyor.add(Url::new(key), sum, noted, &names)
    })?;

    let (mut popularity, mut splits) = (Popularity::default(), Splits::default());
    let (mut paths, mut routes, mut rests) = (Vec::new(), Vec::new(), Vec::new());
    let mut address_hosts = BTreeSet::new();
    for surveyor in surveyors {
        popularity.merge(surveyor.popularity);
        splits.merge(surveyor.splits);
        paths.push(surveyor.paths);
        routes.push(surveyor.routes);
        rests.push(surveyor.rests);
        address_hosts.extend(surveyor.address_hosts);
    }
    if address_hosts.len() >= ADDRESS_HOSTS_MAX {
        let warning = "the hosts look like clients' addresses; if they are, pass --ignore-host";
        summary.warnings.push(warning.to_owned());
    }
    let missing = total(paths, budget, steps, Missing::add)?;
    let routes = total(routes, budget, steps, Routes::add)?;
    splits.merge(total(rests, budget, steps, Splits::add_rest)?);
    Ok(Analysis::new(summary, period, &popularity, &missing, &routes, splits.findings(&names)))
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
            popularity: Popularity::default(),
            splits: Splits::default(),
            paths: Groups::new(room, budget),
            routes: Groups::new(room, budget),
            rests: Groups::new(room, budget),
            address_hosts: BTreeSet::new(),
            key: Vec::new(),
        }
    }

    fn add(&mut self, url: Url, sum: &UrlSum, noted: &Noted, names: &Names) -> Result<(), Error> {
        self.popularity.add(url, sum);
        if self.address_hosts.len() < ADDRESS_HOSTS_MAX && !url.host().is_empty() {
            let address = str::from_utf8(url.host()).ok().and_then(|host| host.parse().ok());
            self.address_hosts.extend::<Option<IpAddr>>(address);
        }
        let path = KeyHash::new(url.without_query());
        let [had_404, had_query] = noted.each_ref().map(|filter| filter.may_contain_hash(path));
        if routes::write_route(url, &mut self.key) {
            self.routes.add(&self.key, &RouteSum::of(sum))?;
        }
        if had_404 {
            self.paths.add(url.without_query(), &PathSum::of(sum))?;
        }
        if had_query && sum.gets > 0 {
            self.splits.add_url(url, sum, names, &mut self.key, &mut self.rests)?;
        }
        Ok(())
    }
}

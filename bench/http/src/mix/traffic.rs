//! The requests of the mix, which are the same for every contender and in every run.

use std::collections::HashMap;

use crate::driver::Exchange;
use crate::nginx::{KIBIBYTES, NOT_FOUND};
use crate::testbed::random_bytes;

use super::api::{self, NO_SUCH_PRODUCT, PRODUCTS};

/// Each kind's share of a hundred requests.
const SHARES: [(Kind, u8); 6] = [
    (Kind::Media, 56),
    (Kind::OneHit, 9),
    (Kind::File, 10),
    (Kind::Scan, 10),
    (Kind::Product, 5),
    (Kind::AbsentId, 10),
];
const MEDIA_OBJECTS: usize = 200_000;
pub(super) const FILES: usize = 1_000;
/// Popularity falls with rank to this power, as it roughly does in published web traces.
const ZIPF: f64 = 0.9;
/// How many of twenty objects have each of the origin's sizes. The mean is 12 KB.
const SIZE_WEIGHTS: [usize; 7] = [3, 4, 4, 4, 2, 2, 1];
const PROBES: [&str; 4] = ["wp-login.php", ".env", "admin/config.json", "backup.zip"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// From the origin, by popularity.
    Media,
    /// From the origin, and never asked for again.
    OneHit,
    /// Of the site's own folder, by popularity.
    File,
    /// A path that the folder does not have.
    Scan,
    /// From the API, by popularity.
    Product,
    AbsentId,
}

pub(super) struct Traffic {
    /// Each with its rank, or a number of its own.
    requests: Vec<(Kind, usize)>,
    bodies: [Vec<u8>; 7],
    products: Vec<String>,
}

impl Traffic {
    pub(super) fn new(requests: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(11);
        let kinds: Vec<_> = SHARES.iter().flat_map(|&(kind, n)| vec![kind; n.into()]).collect();
        let [media, files, products] = [MEDIA_OBJECTS, FILES, PRODUCTS].map(Zipf::new);
        let request = |number| {
            let kind = kinds[random.usize(..kinds.len())];
            let which = match kind {
                Kind::Media => media.draw(&mut random),
                Kind::File => files.draw(&mut random),
                Kind::Product => products.draw(&mut random),
                Kind::OneHit | Kind::Scan | Kind::AbsentId => number,
            };
            (kind, which)
        };
        Self {
            requests: (0..requests).map(request).collect(),
            bodies: KIBIBYTES.map(|kibibytes| random_bytes(kibibytes << 10)),
            products: (0..PRODUCTS).map(api::product).collect(),
        }
    }

    pub(super) fn exchanges(&self) -> impl Iterator<Item = Exchange<'_>> {
        self.requests.iter().map(|&(kind, n)| {
            let body = self.body(n);
            let size = KIBIBYTES[size_index(n)];
            let (path, status, body) = match kind {
                Kind::Media => (format!("/media/{size}k/{n}.jpg"), 200, body),
                Kind::OneHit => (format!("/media/{size}k/once/{n}.jpg"), 200, body),
                Kind::File => (format!("/{}", file_name(n)), 200, body),
                Kind::Scan => (format!("/{n}/{}", PROBES[n % 4]), 404, NOT_FOUND.as_bytes()),
                Kind::Product => (format!("/api/products/{n}"), 200, self.products[n].as_bytes()),
                Kind::AbsentId => {
                    (format!("/api/products/{}", PRODUCTS + n), 404, NO_SUCH_PRODUCT.as_bytes())
                }
            };
            Exchange::new(&path, status, body)
        })
    }

    pub(super) fn body(&self, number: usize) -> &[u8] {
        &self.bodies[size_index(number)]
    }

    /// Of the origin's objects in the first `requests`: the share that is asked for once, and the
    /// bytes of the others.
    pub(super) fn shape(&self, requests: usize) -> (f64, usize) {
        let mut counts = HashMap::<_, u32>::new();
        for request in &self.requests[..requests] {
            if matches!(request.0, Kind::Media | Kind::OneHit) {
                *counts.entry(request).or_default() += 1;
            }
        }
        let again = || counts.iter().filter(|(_, count)| **count > 1);
        let once = 1.0 - again().count() as f64 / counts.len() as f64;
        (once, again().map(|((_, number), _)| self.body(*number).len()).sum())
    }
}

pub(super) fn file_name(number: usize) -> String {
    format!("image-{number}.png")
}

/// An index into [`KIBIBYTES`], which does not follow from an object's popularity.
fn size_index(number: usize) -> usize {
    let mut point = fastrand::Rng::with_seed(number as u64).usize(..20);
    let is_inside = |&weight: &usize| {
        let is_inside = point < weight;
        point = point.saturating_sub(weight);
        is_inside
    };
    SIZE_WEIGHTS.iter().position(is_inside).expect("the weights add up to twenty")
}

/// The running sums of the ranks' weights.
struct Zipf(Vec<f64>);

impl Zipf {
    fn new(ranks: usize) -> Self {
        let add = |sum: &mut f64, rank| {
            *sum += (rank as f64).powf(-ZIPF);
            Some(*sum)
        };
        Self((1..=ranks).scan(0.0, add).collect())
    }

    fn draw(&self, random: &mut fastrand::Rng) -> usize {
        let point = random.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|&sum| sum < point)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{DISK_BYTES, MEMORY_BYTES, REQUESTS, WARM_UP};
    use super::*;

    #[test]
    fn seven_urls_in_ten_are_asked_for_once() {
        let (once, _) = Traffic::new(REQUESTS).shape(REQUESTS);

        assert!((0.69..0.71).contains(&once), "{once}");
    }

    #[test]
    fn the_others_overfill_both_tiers_before_the_counting_begins() {
        let (_, other_bytes) = Traffic::new(REQUESTS).shape(WARM_UP);

        assert!(other_bytes > DISK_BYTES + MEMORY_BYTES, "{other_bytes}");
    }
}

//! No filter loses a key, and each errs at the rate that it reports.

mod support;

use support::Keys;
use support::any::{Any, KINDS, Kind};

#[test]
fn small_filters_lose_no_key_and_err_as_they_report() {
    let mut random = forestall_testing::random();
    for kind in KINDS {
        for keys in [1, 10, 100, 1_000, 10_000] {
            Trial::run(&mut random, kind, (keys, 0.02), keys, 20_000).check();
        }
    }
}

#[test]
fn a_filter_at_its_planned_size_has_its_planned_rate_and_counts_its_keys() {
    let keys = support::keys(&mut forestall_testing::random(), 20_000);
    for kind in KINDS {
        let stats = kind.holding(keys.len(), 0.01, &keys).stats();
        // The rotating pair's rate is a ceiling, met only when both halves are full.
        let floor = if kind == Kind::Rotating { 0.0 } else { 0.008 };
        assert!((floor..0.012).contains(&stats.false_positive_rate), "{kind:?}: {stats:?}");
        assert!(stats.estimated_keys.unwrap().abs_diff(20_000) < 400, "{kind:?}: {stats:?}");
    }
}

#[test]
fn an_overfilled_filter_loses_no_key_and_reports_its_true_rate() {
    let mut random = forestall_testing::random();
    for kind in KINDS.into_iter().filter(|&kind| kind != Kind::Rotating) {
        for times in [2, 10] {
            let trial = Trial::run(&mut random, kind, (3_500, 0.01), 3_500 * times, 5_000);
            trial.check();
            assert!(trial.reported > 0.1, "{kind:?} reports {}", trial.reported);
        }
    }
}

#[test]
fn a_full_filter_says_maybe_and_does_not_guess_its_count() {
    let keys = support::keys(&mut forestall_testing::random(), 3_000);
    for kind in [Kind::Guava64, Kind::SplitBlock, Kind::Counting] {
        let stats = kind.holding(1, 0.1, &keys).stats();
        assert_eq!((stats.fill, stats.false_positive_rate, stats.estimated_keys), (1.0, 1.0, None));
    }
}

#[test]
#[ignore = "takes minutes: run `make test-filter-long`"]
fn filters_of_up_to_ten_million_keys_lose_none_and_err_as_they_report() {
    let mut random = forestall_testing::random();
    for (rate, probes) in [(0.01, 2_000_000), (1e-4, 10_000_000)] {
        println!("\nPlanned for {rate}; reported / measured over {probes} absent keys\n");
        println!("| Keys | {} |", KINDS.map(|kind| format!("{kind:?}")).join(" | "));
        for keys in (0..=7).map(|power| 10_usize.pow(power)) {
            let trials =
                KINDS.map(|kind| Trial::run(&mut random, kind, (keys, rate), keys, probes));
            println!("| {keys} | {} |", trials.each_ref().map(Trial::to_string).join(" | "));
            trials.iter().for_each(Trial::check);
        }
    }
}

/// At this rate the textbook formula is up to thousands of times too low.
#[test]
#[ignore = "takes minutes: run `make test-filter-long`"]
fn very_low_rates_are_reported_with_the_faults_of_double_hashing() {
    let mut random = forestall_testing::random();
    println!("\nPlanned for 1e-7; reported / measured\n");
    for kind in [Kind::Portable, Kind::Guava32, Kind::Guava64] {
        for keys in [10, 500, 1_000, 3_000] {
            let trial = Trial::run(&mut random, kind, (keys, 1e-7), keys, 50_000_000);
            println!("| {kind:?} | {keys} | {trial} |");
            trial.check_within(if kind.is_guava() { 3.0 } else { 1.25 });
            assert!(kind.is_guava() || trial.measured() <= 1e-5);
        }
    }
}

#[test]
#[ignore = "needs 3 GB of memory: run `make test-filter-long`"]
fn filters_of_over_four_billion_bits_use_all_of_them() {
    let mut random = forestall_testing::random();
    let [members, others] = [(); 2].map(|()| support::keys(&mut random, 1_000_000));
    for kind in [Kind::Portable, Kind::Guava64, Kind::SplitBlock] {
        let file = kind.holding(500_000_000, 0.01, &members).to_bytes();
        let last_megabyte = &file[file.len() - 1_000_100..file.len() - 100];
        let set_bytes = last_megabyte.iter().filter(|byte| !b"\0A".contains(byte)).count();
        assert!(set_bytes > 5_000, "{kind:?} leaves its last bits unused");

        let filter = kind.read(&file).unwrap();
        let stats = filter.stats();
        assert!(stats.bits > 1 << 32);
        assert!(stats.estimated_keys.unwrap().abs_diff(1_000_000) < 1_000, "{kind:?}: {stats:?}");
        assert!(filter.has_all(&members));
        assert!(!others.iter().any(|key| filter.may_contain(key)));
    }
}

struct Trial {
    name: String,
    reported: f64,
    probes: usize,
    false_positives: usize,
    /// The factor by which the reported rate may be off, beyond chance.
    tolerance: f64,
}

impl Trial {
    /// Fills a filter, checks every member, and then asks about `probes` other keys.
    fn run(
        random: &mut fastrand::Rng,
        kind: Kind,
        (planned, rate): (usize, f64),
        keys: usize,
        probes: usize,
    ) -> Self {
        let name = format!("{kind:?} for {planned} keys at {rate}, holding {keys}");
        let members = support::keys(random, keys);
        let filter: Any = kind.holding(planned, rate, &members);
        assert!(filter.has_all(&members), "{name} lost a key");

        let stats = filter.stats();
        let others = Keys::new(random).take(probes);
        let false_positives = others.filter(|key| filter.may_contain(key)).count();
        // Guava's small filters report a sampled rate, which has its own chance error.
        let sample_hits = (stats.false_positive_rate * f64::from(1 << 22)).clamp(16.0, 2_500.0);
        let is_sampled = kind.is_guava() && stats.bits < 1 << 15;
        let tolerance = if is_sampled { 1.0 + 6.0 / sample_hits.sqrt() } else { 1.03 };
        Self { name, reported: stats.false_positive_rate, probes, false_positives, tolerance }
    }

    fn measured(&self) -> f64 {
        self.false_positives as f64 / self.probes as f64
    }

    fn check(&self) {
        self.check_within(self.tolerance);
    }

    /// The square root of a Poisson count varies by a half, so 2.5 is five standard deviations.
    fn check_within(&self, factor: f64) {
        let expected = self.reported * self.probes as f64;
        let allowed = (expected / factor).sqrt() - 2.5..=(expected * factor).sqrt() + 2.5;
        assert!(allowed.contains(&(self.false_positives as f64).sqrt()), "{}: {self}", self.name);
    }
}

impl std::fmt::Display for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2e} / {:.2e}", self.reported, self.measured())
    }
}

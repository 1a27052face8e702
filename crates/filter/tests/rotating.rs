//! When the rotating pair remembers, and when it forgets.

mod support;

use forestall_filter::{Error, RotatingFilter};
use support::Keys;

/// So large that no key in these tests is a false positive.
fn roomy(keys: u64) -> RotatingFilter {
    RotatingFilter::with_bits_per_key(keys, 4_000.0).expect("a sound plan")
}

#[test]
fn it_rotates_at_seventy_percent_of_its_keys_or_at_the_share_that_was_set() {
    let keys = support::keys(&mut forestall_testing::random(), 100);
    for (mut filter, limit) in [(roomy(100), 70), (roomy(100).rotating_at(0.25).unwrap(), 25)] {
        for key in &keys[..limit - 1] {
            assert!(!filter.insert(key), "a first sight");
            assert!(filter.insert(key), "a repeat, which does not count");
        }
        assert_eq!((filter.rotations(), filter.primary_keys()), (0, limit as u64 - 1));

        filter.insert(&keys[limit - 1]);
        assert_eq!((filter.rotations(), filter.primary_keys()), (1, 0));
        assert!(keys[..limit].iter().all(|key| filter.may_contain(key)));
    }
}

#[test]
fn a_key_is_forgotten_at_the_second_rotation_unless_it_came_again() {
    let mut filter = roomy(100);
    filter.insert(b"once");
    filter.insert(b"again");
    filter.rotate();
    assert!(filter.insert(b"again"));
    filter.rotate();

    assert!(filter.may_contain(b"again"));
    assert!(!filter.may_contain(b"once"));
}

#[test]
fn under_endless_keys_it_keeps_the_newest_and_stays_within_its_rate() {
    let keys = support::keys(&mut forestall_testing::random(), 20_000);
    let mut filter = RotatingFilter::with_capacity(1_000, 0.01).unwrap();
    for (count, key) in keys.iter().enumerate() {
        filter.insert(key);
        if count > 700 && count % 97 == 0 {
            assert!(keys[count - 699..=count].iter().all(|key| filter.may_contain(key)));
            assert!(filter.stats().false_positive_rate < 0.01);
        }
    }
    assert_eq!(filter.rotations(), 28);
}

#[test]
fn a_pair_with_too_few_bits_still_rotates() {
    let mut filter = RotatingFilter::with_bits_per_key(1_000, 0.5).unwrap();
    Keys::new(&mut forestall_testing::random()).take(5_000).for_each(|key| _ = filter.insert(&key));
    assert!(filter.rotations() > 10);
}

#[test]
fn a_restored_pair_keeps_its_setting_and_its_place() {
    let mut filter = roomy(10).rotating_at(0.3).unwrap();
    for key in [b"a", b"b", b"c", b"d", b"e"] {
        filter.insert(key);
    }

    let mut restored = RotatingFilter::from_bytes(&filter.to_bytes()).unwrap();
    assert_eq!((restored.planned_keys(), restored.rotations()), (10, 1));
    assert!(restored.may_contain(b"a"));
    restored.insert(b"f");
    assert!(!restored.may_contain(b"a") && restored.may_contain(b"d"));
}

#[test]
fn the_share_must_be_above_zero_and_at_most_one() {
    for share in [0.0, -0.5, 70.0, f64::NAN] {
        assert!(matches!(roomy(1).rotating_at(share), Err(Error::InvalidSetting(_))), "{share}");
    }
}

#[test]
fn a_resize_keeps_the_last_generation_even_through_a_restart() {
    let mut filter = RotatingFilter::with_bits_per_key(100, 10.0).unwrap();
    filter.insert(b"before");
    filter.resize(10_000, 10.0).unwrap();
    filter.insert(b"after");

    let mut filter = RotatingFilter::from_bytes(&filter.to_bytes()).unwrap();

    assert!(filter.may_contain(b"before") && filter.may_contain(b"after"));
    assert_eq!((filter.planned_keys(), filter.rotations()), (10_000, 1));
    filter.rotate();
    assert!(!filter.may_contain(b"before") && filter.may_contain(b"after"));
    let born_large = RotatingFilter::with_bits_per_key(10_000, 10.0).unwrap();
    assert_eq!(filter.to_bytes().len(), born_large.to_bytes().len());
}

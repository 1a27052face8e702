//! Admission, driven as the cache drives it.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic")]

use forestall_filter::KeyHash;
use forestall_policy::admission::{Admission, Admit, Tiers};

const MIB: u64 = 1 << 20;
const SIZE: u64 = 4096;

fn hash(key: u64) -> u64 {
    KeyHash::new(&key.to_le_bytes()).to_u64()
}

fn miss(admission: &Admission, admit: Admit, key: u64) -> Tiers {
    admission.miss(admit, hash(key), SIZE, false)
}

/// A disk of 1,024 objects that has evicted all of them, each with `hits` hits.
fn after_full_eviction(hits: u64) -> Admission {
    let admission = Admission::new(MIB, 1024 * SIZE);
    admission.fit(1024);
    for key in 1000..2024 {
        (0..hits).for_each(|_| admission.hit(hash(key)));
        admission.keep(hash(key), SIZE);
    }
    admission
}

fn requests_to_reach_the_disk(admission: &Admission, key: u64, bytes: u64) -> usize {
    let is_admitted =
        |_: &_| admission.miss(Admit::Probation, hash(key), bytes, false) == Tiers::Both;
    (1..100).find(is_admitted).unwrap()
}

#[test]
fn each_policy_treats_a_first_and_a_second_request_its_own_way() {
    let firsts = [
        (Admit::Probation, Tiers::Memory),
        (Admit::SecondHit, Tiers::Neither),
        (Admit::Always, Tiers::Both),
    ];
    for (admit, first) in firsts {
        for disk_bytes in [0, 64 * MIB] {
            let admission = Admission::new(MIB, disk_bytes);
            assert_eq!([1, 1].map(|key| miss(&admission, admit, key)), [first, Tiers::Both]);
            assert_eq!(admission.miss(admit, hash(2), SIZE, true), Tiers::Both, "a joined fetch");
        }
    }
}

#[test]
fn a_hit_in_memory_is_promoted_to_a_disk_that_has_room() {
    let admission = Admission::new(MIB, 64 * MIB);
    miss(&admission, Admit::Probation, 1);
    admission.hit(hash(1));

    assert!(admission.promote(Admit::Probation, hash(1), 10 * MIB));
}

#[test]
fn a_million_one_hit_urls_are_hardly_ever_admitted() {
    // Objects so small that the filters fill to their 70%, which is the worst case.
    for admit in [Admit::Probation, Admit::SecondHit] {
        let admission = Admission::new(MIB, 16 * MIB);
        let is_admitted = |&key: &u64| admission.miss(admit, hash(key), 1, false) == Tiers::Both;
        let admitted = (0..1_000_000).filter(is_admitted).count();

        assert!(admitted < 15_000, "{admitted}");
        assert!(admission.stats().rotations > 10 && admission.stats().fill <= 0.7);
    }
}

#[test]
fn second_hit_forgets_a_url_after_two_disks_of_others() {
    let admission = Admission::new(MIB, 1024 * SIZE);
    (0..2050).for_each(|key| _ = miss(&admission, Admit::SecondHit, key));

    assert_eq!(admission.stats().rotations, 2);
    assert_eq!(miss(&admission, Admit::SecondHit, 1500), Tiers::Both);
    assert_eq!(miss(&admission, Admit::SecondHit, 0), Tiers::Neither);
}

#[test]
fn the_threshold_of_a_full_disk_follows_the_hits_of_its_evicted_objects() {
    assert_eq!(requests_to_reach_the_disk(&after_full_eviction(0), 1, SIZE), 2);
    assert!(requests_to_reach_the_disk(&after_full_eviction(6), 1, SIZE) > 4);
}

#[test]
fn a_large_object_needs_more_requests_and_never_over_sixteen() {
    let admission = after_full_eviction(6);
    let [small, mean, huge] = [(1, 64), (2, SIZE), (3, MIB)]
        .map(|(key, n)| requests_to_reach_the_disk(&admission, key, n));

    assert!(small < mean && mean < huge && huge <= 16, "{small}, {mean}, {huge}");
}

#[test]
fn a_threshold_that_nothing_passes_comes_down_again() {
    let admission = after_full_eviction(6);
    (10_000..60_000).for_each(|key| _ = miss(&admission, Admit::Probation, key));

    assert_eq!(requests_to_reach_the_disk(&admission, 1, SIZE), 2);
}

#[test]
fn eviction_keeps_what_was_hit_twice_among_what_was_not() {
    let admission = after_full_eviction(0);
    for key in [1, 2, 2] {
        admission.hit(hash(key));
    }

    assert_eq!([0, 1, 2].map(|key| admission.keep(hash(key), SIZE)), [false, false, true]);
}

#[test]
fn eviction_makes_room_even_when_everything_is_popular() {
    let admission = after_full_eviction(15);

    let kept = (1000..2024).filter(|&key| admission.keep(hash(key), SIZE)).count();

    assert!((500..=512).contains(&kept), "{kept}");
}

#[test]
fn a_popular_object_of_many_segments_is_kept_in_each() {
    let admission = after_full_eviction(0);
    (0..15).for_each(|_| admission.hit(hash(1)));

    assert!((0..16).all(|_| admission.keep_part(hash(1), 256 * SIZE, 16 * SIZE)));
}

#[test]
fn a_full_memory_takes_only_repeated_disk_hits() {
    let admission = Admission::new(8 * MIB, 800 * MIB);
    let copies = |key| admission.copies_to_memory(hash(key), SIZE, true);

    let copied = (0..300_000).filter(|step| copies(step % 100_000)).count();

    assert!(copied < 3000, "{copied}");
    assert_eq!([7, 7].map(copies), [false, true]);
    assert!(admission.copies_to_memory(hash(8), SIZE, false));
}

#[test]
fn memory_follows_the_objects_on_disk_up_and_down() {
    let admission = Admission::new(64 * MIB, 4096 * MIB);
    let mut keys = 0..;
    for objects in [10_000_000, 2_000_000] {
        admission.fit(objects);
        let goal = admission.stats().rotations + 2;
        while admission.stats().rotations < goal {
            admission.miss(Admit::SecondHit, hash(keys.next().unwrap()), 1024 * MIB, false);
        }

        let bytes_each = admission.size_bytes() as f64 / objects as f64;
        assert!((1.8..=2.0).contains(&bytes_each), "{bytes_each}");
    }
}

#[test]
fn a_small_disk_spends_little_on_admission() {
    for disk_bytes in [2 * MIB, 100 * MIB] {
        let admission = Admission::new(4096 * MIB, disk_bytes);
        let size = admission.size_bytes().max(admission.to_bytes().len() as u64);
        assert!(size <= disk_bytes / 64, "{size}");
    }
}

#[test]
fn a_restart_carries_on_unless_the_state_is_damaged() {
    let before = after_full_eviction(6);
    miss(&before, Admit::SecondHit, 1);
    let bytes = before.to_bytes();
    let after = Admission::new(MIB, 1024 * SIZE);
    let fresh = after.to_bytes();

    for at in (0..bytes.len()).step_by(97) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        assert!(!after.restore(&damaged) && !after.restore(&bytes[..at]), "at {at}");
    }
    assert!(after.to_bytes() == fresh);

    assert!(after.restore(&bytes) && after.to_bytes() == bytes);
    assert_eq!(miss(&after, Admit::SecondHit, 1), Tiers::Both);
}

#[test]
fn a_larger_disk_takes_the_state_and_a_much_smaller_one_drops_it() {
    let before = Admission::new(MIB, 64 * MIB);
    miss(&before, Admit::SecondHit, 1);

    for (disk_bytes, expected) in [(640 * MIB, Tiers::Both), (2 * MIB, Tiers::Neither)] {
        let after = Admission::new(MIB, disk_bytes);
        assert!(after.restore(&before.to_bytes()));
        assert_eq!(miss(&after, Admit::SecondHit, 1), expected);
    }
}

#[test]
fn version_1_still_opens() {
    let admission = Admission::new(MIB, 2 * MIB);

    assert!(admission.restore(include_bytes!("fixtures/admission-v1")));

    assert_eq!(
        [1, 3].map(|key| miss(&admission, Admit::SecondHit, key)),
        [Tiers::Both, Tiers::Neither]
    );
    assert_eq!([1, 2].map(|key| admission.keep(hash(key), SIZE)), [false, true]);
}

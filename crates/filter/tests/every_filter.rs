//! Promises that all the filters make: about settings, storage, damage, unions and threads.

mod support;

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use forestall_filter::Error;
use support::any::{KINDS, Kind};
use twox_hash::XxHash64;

#[test]
fn a_filter_of_no_keys_is_valid_and_says_absent() {
    for kind in KINDS {
        let filter = kind.read(&kind.holding(0, 0.01, &[]).to_bytes()).unwrap();
        assert!(!filter.may_contain(b"") && !filter.may_contain(b"key"), "{kind:?}");
        let stats = filter.stats();
        assert_eq!((stats.estimated_keys, stats.false_positive_rate), (Some(0), 0.0), "{kind:?}");
    }
}

#[test]
fn rates_outside_zero_to_one_are_refused() {
    for kind in KINDS {
        for rate in [0.0, 1.0, -0.1, 3.0, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE] {
            let refusal = kind.with_capacity(10, rate);
            assert!(matches!(refusal, Err(Error::InvalidRate(_))), "{kind:?} at {rate}");
        }
    }
}

#[test]
fn a_rate_near_one_still_loses_no_key() {
    let keys = support::keys(&mut forestall_testing::random(), 3);
    for kind in KINDS.into_iter().filter(|&kind| kind != Kind::Rotating) {
        assert!(kind.holding(1, 1.0 - f64::EPSILON, &keys).has_all(&keys), "{kind:?}");
    }
}

#[test]
fn absurd_sizes_are_refused_before_any_memory_is_taken() {
    for kind in KINDS {
        for keys in [1 << 40, u64::MAX] {
            assert_eq!(kind.with_capacity(keys, 0.01).unwrap_err(), Error::TooLarge, "{kind:?}");
        }
    }
}

#[test]
fn a_loaded_or_cloned_filter_carries_on_as_the_original_does() {
    let keys = support::keys(&mut forestall_testing::random(), 500);
    let (early, late) = keys.split_at(200);
    for kind in KINDS {
        let first_part = kind.holding(500, 0.01, early);
        for mut copy in [kind.read(&first_part.to_bytes()).unwrap(), first_part.clone()] {
            late.iter().for_each(|key| copy.insert(key));
            assert!(copy.has_all(&keys), "{kind:?}");
            assert_eq!(copy.to_bytes(), kind.holding(500, 0.01, &keys).to_bytes(), "{kind:?}");
        }
    }
}

#[test]
fn a_file_cut_short_or_with_more_after_it_is_an_error() {
    let keys = support::keys(&mut forestall_testing::random(), 50);
    for kind in KINDS {
        let file = kind.holding(50, 0.01, &keys).to_bytes();
        let whole = if kind == Kind::Portable { file.len() - "\n".len() } else { file.len() };
        for len in 0..whole {
            assert!(kind.read(&file[..len]).is_err(), "{kind:?} cut to {len} bytes");
        }
        assert!(kind.read(&file.repeat(2)).is_err(), "{kind:?} twice over");
    }
}

#[test]
fn a_changed_bit_anywhere_is_an_error_or_harmless() {
    let mut random = forestall_testing::random();
    let keys = support::keys(&mut random, 50);
    // Guava's format has no checksum.
    for kind in KINDS.into_iter().filter(|kind| !kind.is_guava()) {
        let file = kind.holding(50, 0.01, &keys).to_bytes();
        for at in 0..file.len() {
            let bits = if at < 200 { (0..8).collect() } else { vec![random.u8(..8)] };
            for bit in bits {
                let mut damaged = file.clone();
                damaged[at] ^= 1 << bit;
                // Harmless: the case of a hexadecimal digit, or the kind of white space.
                if let Ok(filter) = kind.read(&damaged) {
                    assert_eq!(filter.to_bytes(), file, "{kind:?}: bit {bit} of byte {at}");
                }
            }
        }
    }
}

#[test]
fn one_kind_of_file_is_never_taken_for_another() {
    for written in KINDS {
        let file = written.holding(100, 0.01, &[]).to_bytes();
        for reader in KINDS {
            let is_same = reader == written || reader.is_guava() && written.is_guava();
            assert_eq!(reader.read(&file).is_ok(), is_same, "{written:?} read as {reader:?}");
        }
    }
}

#[test]
fn nonsense_under_a_good_checksum_never_panics() {
    let mut random = forestall_testing::random();
    for kind in [Kind::SplitBlock, Kind::Counting, Kind::Rotating] {
        let head = kind.holding(1, 0.01, &[]).to_bytes()[..8].to_vec();
        let mut accepted = 0;
        for _ in 0..2_000 {
            let mut file = head.clone();
            for _ in 0..random.usize(..22) {
                let words = [0, 1, 3, 255, 256, u64::MAX, random.u64(..)];
                file.extend(random.choice(words).unwrap().to_le_bytes());
            }
            file.extend(XxHash64::oneshot(0, &file).to_le_bytes());
            if let Ok(mut filter) = kind.read(&file) {
                accepted += 1;
                filter.insert(b"key");
                assert!(filter.may_contain(b"key"));
                assert!((0.0..=1.0).contains(&filter.stats().false_positive_rate));
            }
        }
        assert!((1..2_000).contains(&accepted), "{kind:?} accepted {accepted}");
    }
}

#[test]
fn a_later_version_is_told_apart_from_damage() {
    for (kind, at) in [(Kind::SplitBlock, 4), (Kind::Portable, 22), (Kind::Guava64, 0)] {
        let mut file = kind.holding(10, 0.01, &[]).to_bytes();
        file[at] += 1;
        assert!(matches!(kind.read(&file), Err(Error::UnknownVersion(_))), "{kind:?}");
    }
}

#[test]
fn a_union_equals_one_filter_given_all_the_keys() {
    let keys = support::keys(&mut forestall_testing::random(), 4_000);
    for kind in KINDS.into_iter().filter(|&kind| kind != Kind::Rotating) {
        let mut union = kind.holding(4_000, 0.01, &keys[..1_500]);
        union.union_with(&kind.holding(4_000, 0.01, &keys[1_500..])).unwrap();
        assert_eq!(union.to_bytes(), kind.holding(4_000, 0.01, &keys).to_bytes(), "{kind:?}");

        let larger = kind.holding(9_000, 0.01, &[]);
        assert_eq!(union.union_with(&larger), Err(Error::Incompatible("size")), "{kind:?}");
    }
    let [mut old, new] = [Kind::Guava32, Kind::Guava64].map(|kind| kind.holding(10, 0.01, &[]));
    assert_eq!(old.union_with(&new), Err(Error::Incompatible("strategy")));
}

#[test]
fn inserts_from_many_threads_lose_no_bit() {
    let mut random = forestall_testing::random();
    for kind in [Kind::Portable, Kind::Guava64, Kind::SplitBlock] {
        // Many small filters, so that threads often meet in one word.
        for _ in 0..10 {
            let keys = support::keys(&mut random, 3_000);
            let filter = kind.holding(3_000, 0.01, &[]);
            let start = Barrier::new(3);
            thread::scope(|scope| {
                for share in keys.chunks(1_000) {
                    scope.spawn(|| {
                        start.wait();
                        share.iter().for_each(|key| filter.insert_shared(key));
                    });
                }
            });
            assert_eq!(filter.to_bytes(), kind.holding(3_000, 0.01, &keys).to_bytes(), "{kind:?}");
        }
    }
}

#[test]
fn a_key_passes_from_the_moment_it_is_added_even_in_a_copy_taken_meanwhile() {
    let keys = support::keys(&mut forestall_testing::random(), 20_000);
    for kind in [Kind::Portable, Kind::Guava64, Kind::SplitBlock] {
        let loaded = kind.read(&kind.holding(keys.len(), 0.01, &[]).to_bytes()).unwrap();
        let added = AtomicUsize::new(0);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for key in &keys {
                    loaded.insert_shared(key);
                    added.fetch_add(1, Ordering::Release);
                }
            });
            let mut is_last_look = false;
            while !is_last_look {
                is_last_look = writer.is_finished();
                let count = added.load(Ordering::Acquire);
                let newest = &keys[count.saturating_sub(50)..count];
                assert!(loaded.has_all(newest), "{kind:?}");
                assert!(kind.read(&loaded.to_bytes()).unwrap().has_all(newest), "{kind:?}");
            }
        });
    }
}

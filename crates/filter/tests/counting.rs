//! Removing a member from a counting filter never loses another.

mod support;

use forestall_filter::CountingFilter;

#[test]
fn no_member_is_lost_under_random_inserts_and_removals() {
    let mut random = forestall_testing::random();
    // The smaller filters are so crowded that most of their counters saturate.
    for planned in [1, 10, 300] {
        let keys = support::keys(&mut random, 200);
        let mut filter = CountingFilter::with_capacity(planned, 0.01).unwrap();
        let mut members = Vec::new();
        for step in 0..3_000 {
            let is_growing = step / 500 % 2 == 0;
            if members.is_empty() || random.f64() < if is_growing { 0.8 } else { 0.2 } {
                let key = random.choice(&keys).unwrap();
                filter.insert(key);
                members.push(key);
            } else {
                assert!(filter.remove(members.swap_remove(random.usize(..members.len()))));
            }
            assert!(step % 20 != 0 || members.iter().all(|key| filter.may_contain(*key)));
        }
    }
}

#[test]
fn removing_keys_leaves_the_filter_as_if_they_had_never_come() {
    let keys = support::keys(&mut forestall_testing::random(), 1_000);
    let mut shrunk = CountingFilter::with_capacity(2_000, 0.01).unwrap();
    let mut expected = shrunk.clone();
    keys.iter().for_each(|key| shrunk.insert(key));
    keys[..300].iter().for_each(|key| expected.insert(key));

    assert!(keys[300..].iter().all(|key| shrunk.remove(key)));
    assert_eq!(shrunk.to_bytes(), expected.to_bytes());
}

#[test]
fn a_saturated_counter_neither_wraps_nor_falls() {
    for inserts in [15, 16, 17, 300] {
        let mut filter = CountingFilter::with_capacity(10, 0.01).unwrap();
        (0..inserts).for_each(|_| filter.insert(b"popular"));
        filter.union_with(&filter.clone()).unwrap();

        assert!((0..2 * inserts).all(|_| filter.remove(b"popular")));
        assert!(filter.may_contain(b"popular"));
    }
}

#[test]
fn removing_a_key_that_is_certainly_absent_changes_nothing() {
    let mut random = forestall_testing::random();
    let mut filter = CountingFilter::with_capacity(100, 0.01).unwrap();
    support::keys(&mut random, 100).iter().for_each(|key| filter.insert(key));
    let before = filter.clone();

    for key in support::keys(&mut random, 100).iter().filter(|key| !before.may_contain(*key)) {
        assert!(!filter.remove(key));
    }
    assert_eq!(filter.to_bytes(), before.to_bytes());
}

//! The split-block filter's paths all give the same bits and the same answers.

mod support;

use forestall_filter::{Error, KeyHash, SplitBlockFilter};

/// Without this, the comparisons below could pass by comparing the scalar code with itself.
#[test]
fn vector_instructions_are_used_where_the_processor_has_them() {
    let expected = cfg_select! {
        target_arch = "x86_64" => { if is_x86_feature_detected!("avx2") { "avx2" } else { "scalar" } }
        target_arch = "aarch64" => { "neon" }
        _ => { "scalar" }
    };
    let filter = SplitBlockFilter::with_capacity(1, 0.01).unwrap();
    forestall_testing::assert_says(&format!("{filter:?}"), expected);
    forestall_testing::assert_says(&format!("{:?}", filter.into_scalar()), "scalar");
}

#[test]
fn vector_scalar_and_shared_inserts_set_the_same_bits() {
    let mut random = forestall_testing::random();
    for count in [1, 30, 5_000] {
        let hashes = hashes(&mut random, count);
        let shared = SplitBlockFilter::with_bits_per_key(count as u64, 10.0).unwrap();
        let mut vector = shared.clone();
        let mut scalar = shared.clone().into_scalar();

        hashes.iter().for_each(|&hash| shared.insert_hash(hash));
        vector.extend(hashes.iter().copied());
        scalar.extend(hashes.iter().copied());

        assert_eq!(vector.to_bytes(), scalar.to_bytes());
        assert_eq!(shared.to_bytes(), scalar.to_bytes());
    }
}

#[test]
fn vector_scalar_and_batched_lookups_give_the_same_answers() {
    let mut random = forestall_testing::random();
    // So full that about half of all keys pass, and most others miss in only one lane.
    let mut vector = SplitBlockFilter::with_bits_per_key(2_000, 3.0).unwrap();
    vector.extend(hashes(&mut random, 2_000));
    let scalar = vector.clone().into_scalar();

    for count in (0..70).chain([5_000]) {
        let keys = support::keys(&mut random, count);
        let hashes: Vec<_> = keys.iter().map(|key| KeyHash::new(key)).collect();
        let expected: Vec<_> = keys.iter().map(|key| scalar.may_contain(key)).collect();
        assert!(count < 100 || expected.contains(&true) && expected.contains(&false));

        assert_eq!(keys.iter().map(|key| vector.may_contain(key)).collect::<Vec<_>>(), expected);
        for filter in [&vector, &scalar] {
            let wrong = || expected.iter().map(|answer| !answer).collect::<Vec<_>>();
            let mut by_key = wrong();
            let mut by_hash = wrong();
            filter.may_contain_batch(&keys, &mut by_key);
            filter.may_contain_hash_batch(&hashes, &mut by_hash);
            assert_eq!((&by_key, &by_hash), (&expected, &expected));
        }
    }
}

#[test]
#[should_panic(expected = "one answer for each key")]
fn a_batch_never_leaves_a_key_unanswered() {
    let filter = SplitBlockFilter::with_capacity(1, 0.01).unwrap();
    filter.may_contain_batch(&["a", "b"], &mut [false]);
}

#[test]
fn sizes_are_as_the_documentation_says() {
    for (rate, bits_per_key) in [(0.01, 10.5), (0.001, 16.9), (0.0001, 26.3)] {
        let bits = SplitBlockFilter::with_capacity(10_000, rate).unwrap().size_bytes() * 8;
        assert!((bits as f64 / 10_000.0 - bits_per_key).abs() < 0.1, "{bits} bits for {rate}");
    }
    assert_eq!(SplitBlockFilter::with_bits_per_key(100, 10.0).unwrap().size_bytes(), 128);
    assert_eq!(SplitBlockFilter::with_bits_per_key(0, 10.0).unwrap().size_bytes(), 32);
}

#[test]
fn bits_per_key_must_be_a_positive_number() {
    for bits in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let refusal = SplitBlockFilter::with_bits_per_key(10, bits);
        assert!(matches!(refusal, Err(Error::InvalidSetting(_))), "{bits}");
    }
}

/// Random hashes, and the two that land at the filter's very ends.
fn hashes(random: &mut fastrand::Rng, count: usize) -> Vec<KeyHash> {
    (0..count).map(|_| random.u64(..)).chain([0, u64::MAX]).map(KeyHash::from_u64).collect()
}

//! What only the portable filter does.

mod support;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use forestall_filter::{
    Error, KeyType, PortableBuilder, PortableFilter, PortableHash, PortableView,
};
use twox_hash::XxHash64;

/// The two samples that Vercel has published.
const TEN_KEYS: &str = r#"{"version":"test","bloom":{"n":10,"p":1e-7,"m":336,"k":23,"s":0}}
"0kxC4anU4awVOYSs54vsAL7gBNGK/PrLjKrAJRil64mMxmiig1S+jqyC"
"#;
const REDIRECTS: &str = r#"{"version":"bulk-redirects","bloom":{"n":3,"p":1e-7,"m":102,"k":23,"s":0}}
"Mec7FxGVcJ0fHdj8HA=="
"#;

#[test]
fn the_second_line_is_plain_base64_of_a_plain_bit_array() {
    let mut random = forestall_testing::random();
    // Enough sizes to meet every length of padding.
    for count in (3_500..3_520).step_by(2) {
        let keys = support::keys(&mut random, count);
        let seed = random.u64(..1 << 53);
        let filter = PortableFilter::with_capacity(count as u64, 0.01, seed).unwrap();
        let m = filter.header().bits();
        let k = u64::from(filter.header().probes());
        let mut bytes = vec![0_u8; m.div_ceil(8) as usize];
        for key in &keys {
            filter.insert(key);
            let h1 = XxHash64::oneshot(seed, key);
            let h2 = XxHash64::oneshot(seed + 1, key);
            for bit in (0..k).map(|i| h1.wrapping_add(h2.wrapping_mul(i)) % m) {
                bytes[(bit / 8) as usize] |= 0x80 >> (bit % 8);
            }
        }

        let file = String::from_utf8(filter.to_bytes()).unwrap();
        assert_eq!(file.lines().nth(1).unwrap(), format!("\"{}\"", STANDARD.encode(&bytes)));
        let ones: u32 = bytes.iter().map(|byte| byte.count_ones()).sum();
        assert_eq!(filter.stats().fill, f64::from(ones) / m as f64);
    }
}

#[test]
fn vercels_samples_can_be_read_but_are_not_trusted_to_gate() {
    let view = PortableView::unverified(REDIRECTS.as_bytes()).unwrap();
    assert_eq!(view.verify(), Ok(()));
    assert!(view.may_contain(b"/old-path") && view.may_contain(b"/another-old-path"));
    assert!(!view.may_contain(b"/nope") && !view.may_contain(b"/x"));

    let unknown = Error::UnknownVersion("bulk-redirects".into());
    assert_eq!(PortableView::new(REDIRECTS.as_bytes()).unwrap_err(), unknown);
    assert_eq!(PortableFilter::from_bytes(REDIRECTS.into()).unwrap_err(), unknown);
}

#[test]
fn a_tiny_filter_planned_for_one_in_ten_million_reports_that_it_errs_far_more() {
    let view = PortableView::unverified(TEN_KEYS.as_bytes()).unwrap();
    let others = support::Keys::new(&mut forestall_testing::random()).take(300_000);
    let measured = others.filter(|key| view.may_contain(key)).count() as f64 / 300_000.0;

    let reported = view.stats().false_positive_rate;
    assert!(reported > 1e-4, "{reported}");
    // About 200 keys pass, so these bounds lie over five standard deviations out.
    assert!((0.6..1.5).contains(&(measured / reported)), "{measured} against {reported}");
}

#[test]
fn a_probe_that_meets_damage_says_maybe_or_names_the_byte() {
    let damaged = REDIRECTS.replace("Mec7FxGVcJ0fHdj8H", &"?".repeat(17));
    let view = PortableView::unverified(damaged.as_bytes()).unwrap();
    assert!(view.may_contain(b"/nope"));
    assert!(matches!(view.try_may_contain(b"/nope"), Err(Error::Damaged(_))));
    let first = damaged.find('?').unwrap();
    assert!(view.verify().unwrap_err().to_string().contains(&format!("byte {first} is '?'")));
}

#[test]
fn no_edit_of_an_unverified_file_panics() {
    let mut random = forestall_testing::random();
    let pieces = ["", "0", "9999999999", "18446744073709551615", "-1", "\"", "\n", "=", "}", "é"];
    let mut opened = 0;
    for _ in 0..5_000 {
        let mut file = REDIRECTS.to_owned();
        let start = random.usize(..file.len());
        let end = file.len().min(start + random.usize(..4));
        file.replace_range(start..end, random.choice(pieces).unwrap());
        if let Ok(view) = PortableView::unverified(file.as_bytes()) {
            opened += 1;
            let answer = view.try_may_contain(b"/old-path");
            assert!(answer.is_ok() || view.verify().is_err(), "{file}");
        }
    }
    assert!(opened > 100);
}

#[test]
fn a_later_version_with_other_fields_asks_for_an_upgrade() {
    let file = b"{\"version\":\"forestall-2\",\"ribbon\":{}}\n\"AAAA\"\n";
    let refusal = PortableView::unverified(file).unwrap_err();
    assert_eq!(refusal, Error::UnknownVersion("forestall-2".into()));
}

#[test]
fn no_text_of_a_header_reaches_a_message_as_control_characters() {
    let file = PortableFilter::with_capacity(10, 0.01, 0).unwrap().to_bytes();
    let file = String::from_utf8(file).unwrap();
    for value in ["forestall-1", "text", r#""xxh64":""#, r#""s":"#] {
        let hostile = match value.ends_with(':') {
            true => format!(r#"{value}"\u001b[2J\n","was":"#),
            false => format!(r"{value}\u001b[2J\n"),
        };
        let edited = file.replacen(value, &hostile, 1);
        let message = PortableFilter::from_bytes(edited.into_bytes()).unwrap_err().to_string();
        assert!(message.contains("[2J") && !message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn a_builder_sizes_for_distinct_keys_whatever_their_order() {
    let mut random = forestall_testing::random();
    let keys = support::keys(&mut random, 4_000);
    let mut repeated = keys.repeat(3);
    random.shuffle(&mut repeated);
    let mut builder = PortableBuilder::new(0.01, 5).unwrap();
    repeated.iter().for_each(|key| builder.insert(key));

    let expected = PortableFilter::with_capacity(4_000, 0.01, 5).unwrap();
    keys.iter().for_each(|key| expected.insert(key));
    assert_eq!(builder.build().unwrap().to_bytes(), expected.to_bytes());
}

#[test]
fn a_loaded_filter_takes_a_hash_in_place_of_its_key() {
    let file = PortableFilter::with_capacity(10, 0.01, 99).unwrap().to_bytes();
    let loaded = PortableFilter::from_bytes(file).unwrap();
    let (h1, h2) = PortableHash::new(b"1001", 99).parts();

    assert!(!loaded.may_contain(b"1001"));
    loaded.insert_hash(PortableHash::from_parts(h1, h2));
    assert!(loaded.may_contain(b"1001"));
}

#[test]
fn any_rate_survives_the_header_exactly() {
    let mut random = forestall_testing::random();
    for _ in 0..200 {
        let rate = (random.f64() * 0.9 + 0.05).powi(random.i32(1..20));
        let file = PortableFilter::with_capacity(1, rate, 0).unwrap().to_bytes();
        assert_eq!(PortableView::new(&file).unwrap().header().planned_rate(), rate);
    }
}

#[test]
fn a_seed_that_javascript_would_round_is_refused() {
    assert!(matches!(PortableBuilder::new(0.01, 1 << 53), Err(Error::InvalidSetting(_))));
    assert!(PortableBuilder::new(0.01, (1 << 53) - 1).is_ok());
}

#[test]
fn filters_that_hash_or_spell_differently_cannot_be_merged() {
    let new = |rate, seed| PortableFilter::with_capacity(10, rate, seed).unwrap();
    for (other, setting) in [
        (new(0.01, 1), "seed"),
        (new(0.1, 0), "probes"),
        (new(0.01, 0).with_key_type(KeyType::Int), "key type"),
    ] {
        assert_eq!(new(0.01, 0).union_with(&other), Err(Error::Incompatible(setting)));
    }
}

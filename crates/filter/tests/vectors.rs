//! The shared vectors in `spec/vectors/`. They were made by other code, and must never change.

mod support;

use forestall_filter::{
    CountingFilter, GuavaFilter, KeyType, PortableFilter, PortableHash, PortableView,
    RotatingFilter, SplitBlockFilter,
};
use serde_json::Value;
use support::any::{Any, Kind};
use support::{guava_key, strings, unhex, vectors};

#[test]
fn portable_sizes() {
    for case in vectors("portable", "sizes") {
        let filter = PortableFilter::with_capacity(int(&case["n"]), float(&case["p"]), 0).unwrap();
        let size = (filter.header().bits(), filter.header().probes().into());
        assert_eq!(size, (int(&case["m"]), int(&case["k"])), "{case}");
    }
}

#[test]
fn portable_hashes_and_bits_even_beyond_four_billion() {
    for case in vectors("portable", "hashes") {
        let key = text(&case["key"]);
        let [m, k, s] = ["m", "k", "s"].map(|name| int(&case[name]));
        let (h1, h2) = PortableHash::new(key.as_bytes(), s).parts();
        assert_eq!(
            [format!("{h1:016x}"), format!("{h2:016x}")],
            [text(&case["h1"]), text(&case["h2"])]
        );

        // Zeroed memory costs nothing until it is touched, and a probe that strays into it fails.
        let head = format!(r#"{{"version":"","bloom":{{"n":1,"p":0.1,"m":{m},"k":{k},"s":{s}}}}}"#);
        let head = head + "\n\"";
        let mut file = vec![0; head.len() + m.div_ceil(6) as usize + 1];
        file[..head.len()].copy_from_slice(head.as_bytes());
        *file.last_mut().unwrap() = b'"';
        for bit in case["bits"].as_array().unwrap().iter().map(int) {
            file[head.len() + (bit / 6) as usize] = b"gQIECB"[(bit % 6) as usize];
        }
        let view = PortableView::unverified(&file).unwrap();
        assert_eq!(view.try_may_contain(key.as_bytes()), Ok(true), "{case}");
    }
}

#[test]
fn portable_spellings() {
    for case in vectors("portable", "spellings") {
        let canonical = key_type(&case["type"]).canonical(text(&case["key"]).as_bytes());
        assert_eq!(canonical.as_deref(), case["canonical"].as_str().map(str::as_bytes), "{case}");
    }
}

#[test]
fn portable_files_are_built_byte_for_byte() {
    for case in vectors("portable", "built") {
        let keys = int(&case["n"]);
        let rate = float(&case["p"]);
        let seed = int(&case["s"]);
        let filter = PortableFilter::with_capacity(keys, rate, seed).unwrap();
        let filter = filter.with_key_type(key_type(&case["key"]));
        strings(&case["members"]).iter().for_each(|key| filter.insert(key.as_bytes()));
        assert_eq!(String::from_utf8(filter.to_bytes()).unwrap(), text(&case["file"]));
    }
}

#[test]
fn portable_files_are_read() {
    for case in [vectors("portable", "built"), vectors("portable", "readable")].concat() {
        let file = text(&case["file"]).as_bytes();
        let view = PortableView::new(file).unwrap();
        let loaded = PortableFilter::from_bytes(file.to_vec()).unwrap();
        assert_answers(&case, |key| view.may_contain(key.as_bytes()));
        assert_answers(&case, |key| loaded.may_contain(key.as_bytes()));
    }
}

#[test]
fn portable_files_are_refused() {
    for case in vectors("portable", "refused") {
        assert!(PortableView::new(text(&case["file"]).as_bytes()).is_err(), "{}", case["name"]);
    }
}

#[test]
fn guava_files_are_built_and_read() {
    for case in vectors("guava", "filters") {
        let funnel = text(&case["funnel"]);
        let strategy = support::guava_strategy(&case["strategy"]);
        let built =
            GuavaFilter::with_strategy(int(&case["n"]), float(&case["p"]), strategy).unwrap();
        strings(&case["members"]).iter().for_each(|key| built.insert(guava_key(funnel, key)));
        assert_eq!(built.to_bytes(), unhex(&case["file"]), "{case}");

        let read = GuavaFilter::from_bytes(&unhex(&case["file"])).unwrap();
        assert_answers(&case, |key| read.may_contain(guava_key(funnel, key)));
    }
}

#[test]
fn in_process_files_are_built_and_read() {
    let [block, pair, counting] =
        ["split_block", "rotating", "counting"].map(|list| vectors("in-process", list).remove(0));
    let empty = [
        SplitBlockFilter::with_bits_per_key(int(&block["keys"]), float(&block["bits_per_key"]))
            .map(Any::SplitBlock),
        RotatingFilter::with_bits_per_key(int(&pair["keys"]), float(&pair["bits_per_key"]))
            .map(Any::Rotating),
        CountingFilter::with_capacity(int(&counting["n"]), float(&counting["p"]))
            .map(Any::Counting),
    ];
    let cases = [(Kind::SplitBlock, block), (Kind::Rotating, pair), (Kind::Counting, counting)];
    for ((kind, case), filter) in cases.into_iter().zip(empty) {
        let mut built = filter.unwrap();
        let members = strings(&case["members"]);
        members.iter().for_each(|key| built.insert(key.as_bytes()));
        assert_eq!(built.to_bytes(), unhex(&case["file"]), "{kind:?}");

        let read = kind.read(&unhex(&case["file"])).unwrap();
        assert!(members.iter().all(|key| read.may_contain(key.as_bytes())), "{kind:?}");
    }
}

fn assert_answers(case: &Value, may_contain: impl Fn(&str) -> bool) {
    for (list, expected) in [("members", true), ("absent", false)] {
        for key in strings(&case[list]) {
            assert_eq!(may_contain(&key), expected, "{key} among the {list}");
        }
    }
}

fn key_type(name: &Value) -> KeyType {
    let mut types = [KeyType::Text, KeyType::Int, KeyType::Uuid].into_iter();
    types.find(|it| name == it.name()).expect("a key type")
}

fn int(value: &Value) -> u64 {
    value.as_u64().expect("an integer")
}

fn float(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

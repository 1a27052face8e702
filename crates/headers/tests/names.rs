//! What an operator may write, and what a client cannot get past it.

use forestall_headers::NameSet;
use http::{HeaderMap, HeaderName, HeaderValue};

#[test]
fn no_spelling_of_a_stripped_name_passes_but_a_harmless_underscore_does() {
    let set = NameSet::new(["X-Middleware-Subrequest", "x_internal-*"]).unwrap();
    let filler = (0..200).map(|i| format!("x-filler-{i}"));
    let late = ["X-MIDDLEWARE-subrequest", "x-middleware-subrequest", "x_middleware_subrequest"];
    let others = ["X-Internal_User", "api_key"];
    let mut headers = HeaderMap::new();
    for name in filler.chain(late.into_iter().chain(others).map(str::to_owned)) {
        headers.append(HeaderName::try_from(name).unwrap(), HeaderValue::from(1));
    }

    assert_eq!(set.strip(&mut headers), 4);
    assert_eq!(headers.len(), 201);
    assert!(headers.contains_key("api_key"));
}

#[test]
fn a_mistyped_name_is_refused_with_advice() {
    for (name, advice) in [
        ("", "is empty; remove it"),
        ("*", "put a prefix before the `*`"),
        ("x-*-id", "only a prefix can be matched"),
        ("x-**", "only a prefix can be matched"),
        ("x-user:", "contains ':'"),
        ("x-a, x-b", "give each name on its own"),
        ("x-ša", "contains 'š'"),
    ] {
        let error = NameSet::new(["x-fine", name]).unwrap_err();
        assert_eq!(error.name(), name);
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn a_set_holds_more_names_than_its_screen_has_bits() {
    let set = NameSet::with_values((0..40_000).map(|i| (format!("{i:x}-{}", 2 * i), i))).unwrap();

    for i in 0..40_000 {
        assert_eq!(set.get(format!("{i:X}_{}", 2 * i)), Some(&i));
        assert_eq!(set.get(format!("{i:x}-{}", 2 * i + 1)), None);
    }
}

#[test]
fn the_empty_set_matches_nothing() {
    let set = NameSet::<()>::default();

    assert!(set.is_empty());
    assert!(!set.contains("") && !set.contains("host"));
}

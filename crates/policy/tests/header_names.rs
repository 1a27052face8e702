//! A header means the same in any letter case, and however often it is repeated.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

use forestall_http1::{Headers, Name};
use forestall_policy::coding::{Coding, set_transcoded_headers};
use forestall_policy::fields::remove_hop_by_hop;
use forestall_policy::update::{freshen, take_private_headers};
use forestall_policy::{Bypass, RequestDirectives, Rules, Variant, bypass, credentials};
use http::{HeaderName, Method};

fn headers(lines: &[&str]) -> Headers {
    let mut headers = Headers::new();
    for line in lines {
        let (name, value) = line.split_once(": ").unwrap();
        headers.append(Name::parse(name.as_bytes()).unwrap(), value);
    }
    headers
}

#[test]
fn a_credential_counts_in_any_case() {
    let rules = Rules::default();
    for line in ["AUTHORIZATION: a", "X-Api-Key: a", "X_SID: a", "COOKIE: id=1", "Set-Cookie: a"] {
        let request = headers(&[line]);
        assert!(RequestDirectives::read(&request, &rules).has_credentials(), "{line}");
        assert!(credentials::has_any(&request), "{line}");
    }
    let harmless = headers(&["X-Device-User-Agent: a", "SEC-CH-Prefers-User: a", "Sec-GPC: 1"]);
    assert!(!credentials::has_any(&harmless));
}

#[test]
fn a_repeated_credential_is_one_credential() {
    let rules = Rules::default();
    let once = headers(&["x-token: 1", "x-api-key: 1"]);
    let twice = headers(&["X-Token: 1", "X-API-Key: 1", "X-TOKEN: 2"]);

    assert_eq!(rules.credential_names(&once), rules.credential_names(&twice));
    assert_eq!(rules.credentials(&twice).count(), 2);
    let credentials = RequestDirectives::read(&twice, &rules).credentials;
    assert!(twice.names().all(|name| credentials.are_in(name)));
    assert!(!credentials.are_in("X-Secret"));
}

#[test]
fn a_keyed_header_gives_one_key_in_any_case_and_is_no_credential() {
    let rules =
        Rules { key_headers: ["x-api-key", "x-b"].into_iter().collect(), ..Rules::default() };
    let request = headers(&["X-B: 2", "x-API-key: Secret"]);

    let key = rules.key("http", "a.test", "/", &request);

    assert_eq!(*key, b"http://a.test/\nheader x-api-key: Secret\nheader x-b: 2");
    assert!(!RequestDirectives::read(&request, &rules).has_credentials());
    assert_eq!(rules.anonymous_headers(&request, &[]), request);
}

#[test]
fn a_request_bypasses_the_cache_in_any_case() {
    let rules = Rules { bypass_headers: ["x-preview"].into_iter().collect(), ..Rules::default() };
    let reason = |line| bypass(&Method::GET, "/", &headers(&[line]), false, &rules);

    assert_eq!(reason("X_Preview: 1"), Some(Bypass::Header("x_preview".to_owned())));
    assert_eq!(
        reason("X-HTTP_Method: PUT"),
        Some(Bypass::MethodOverride("x-http_method".to_owned()))
    );
    assert_eq!(reason("IF-MATCH: *"), Some(Bypass::Precondition));
    assert_eq!(reason("X-Other: 1"), None);
}

#[test]
fn vary_compares_a_header_and_its_aliases_in_any_case() {
    let response = headers(&["VARY: X-Tenant"]);
    let is_match = |first: &[&str], second: &[&str]| {
        Variant::new(&response, &headers(first), false).mismatch(&headers(second)).is_none()
    };

    assert!(is_match(&["x-tenant: a"], &["X-TENANT: a"]));
    assert!(!is_match(&[], &["X-Tenant: a"]));
    assert!(!is_match(&[], &["X_Tenant: a"]));
    assert!(is_match(&["x_tenant: a"], &["X_Tenant: a"]));

    let request = headers(&["X_Tenant: a", "ACCEPT-Charset: b", "Accept-Token: c"]);
    let anonymous =
        Rules::default().anonymous_headers(&request, &[HeaderName::from_static("x-tenant")]);
    assert_eq!(anonymous, headers(&["X_Tenant: a", "ACCEPT-Charset: b"]));
}

#[test]
fn fields_for_one_client_are_not_stored_in_any_case() {
    let shared = ["Cache-Control: no-cache=\"x-USER, X-User\"", "X-Other: 1"];
    let unshared = ["X-User: a", "SET-COOKIE: id=1", "x-user: b"];
    let mut response = headers(&[&shared[..], &unshared[..], &["Trailer: x"]].concat());

    assert_eq!(take_private_headers(&mut response), headers(&unshared));
    assert_eq!(response, headers(&shared));
}

#[test]
fn hop_by_hop_fields_go_in_any_case() {
    let mut message = headers(&[
        "CONNECTION: x-a, Close",
        "X-A: 1",
        "close: 1",
        "Proxy-Authorization: a",
        "PROXY-Connection: a",
        "Proxy-Status: kept",
    ]);
    remove_hop_by_hop(&mut message);
    assert_eq!(message, headers(&["Proxy-Status: kept"]));
}

#[test]
fn a_transcoded_body_loses_its_digests_in_any_case() {
    let mut response = headers(&["Content-MD5: a", "Repr-Digest: b", "ETAG: \"v\""]);
    set_transcoded_headers(&mut response, Coding::Gzip);
    assert_eq!(response, headers(&["ETag: \"v-forestall-gzip\"", "Content-Encoding: gzip"]));
}

#[test]
fn a_304_replaces_every_line_of_a_field_but_not_what_describes_the_body() {
    let mut stored = headers(&["ETag: \"a\"", "Content-MD5: a", "link: <a>", "LINK: <b>"]);
    let newer = headers(&["Link: <c>", "etag: W/\"a\"", "CONTENT-MD5: b", "Link: <d>"]);

    freshen(&mut stored, &newer);

    assert_eq!(stored, headers(&["ETag: \"a\"", "Content-MD5: a", "Link: <c>", "Link: <d>"]));
}

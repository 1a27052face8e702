//! What the rules files refuse. What they do is told in the edge's tests.

use proptest::prelude::*;

use super::*;

fn parse(redirects: &str, headers: &str) -> Result<Option<Rules>, String> {
    let files = RuleFiles { redirects: redirects.to_owned(), headers: headers.to_owned() };
    Rules::parse(&files).map_err(|error| error.to_string())
}

#[test]
fn each_bad_redirect_is_named_with_its_line_and_its_cause() {
    for (line, cause) in [
        ("old /new", "neither a path nor a URL"),
        ("/old new", "neither a path nor a URL"),
        ("/old /new page 301", "one word too many"),
        ("/a /b 304", "not a status"),
        ("/a /b 301 !", "one word too many"),
        ("/a?x=1 /b", "id=:id"),
        ("/a#x /b", "never send"),
        ("/a/../b /c", "segment"),
        ("/a /b/:splat", "the source has no *"),
        ("/a/:x /b/:y", "the source has no :y"),
        ("/:x/:x /b", "stands twice"),
        ("/a/*/b/* /c", "more than one * is not supported"),
        ("/*/:x /c", "not supported"),
        ("/:a-:b /c", "not supported"),
        ("/a https://a.test/b 404", "a file of the site"),
        ("/a https://me:pw@a.test/b 200", "a password"),
        ("/a //a.test/b 200", "begins with https://"),
        ("/a /../b 200", "above the root"),
        ("/admin/* /admin/:splat 200! Role=admin", "\"Role\" is not supported"),
        ("/a /b 302 Language=de", "\"Language\" is not supported"),
        ("https://*.a.test/* /b", "not supported"),
        ("/a\u{200b} /b", "invisible"),
        ("[[redirects]]", "netlify.toml"),
    ] {
        let error = parse(&format!("# first\n/fine /too\n{line}"), "").unwrap_err();
        assert!(
            error.starts_with("_redirects, line 3: ") && error.contains(cause),
            "{line}: {error}"
        );
    }
}

#[test]
fn a_placeholder_makes_no_climb_with_what_stands_beside_it() {
    let rules = "/f* /pub/.:splat/a 200\n/g* /pub/%2E:splat 302\n/h a=:a b=:b /pub/:a:b 200";
    let rules = parse(rules, "").unwrap().unwrap();
    let target = |path, query| {
        let path = &RequestPath::parse(path).unwrap();
        let headers = &Headers::new();
        rules.choose(RuleInput { host: "", path, query, headers }).if_missing.map(|it| it.target)
    };
    assert_eq!([target("/f.", None), target("/g.", None)], [None, None]);
    assert_eq!(target("/h", Some("a=.&b=.")), None);
    assert_eq!(target("/f.x", None).unwrap(), "/pub/..x/a");
}

#[test]
fn each_bad_header_is_named_with_its_line_and_its_cause() {
    for (text, start) in [
        ("X-A: 1", "line 1: a path must stand above"),
        ("/a\n/b\n X-A: 1", "line 1: no header follows"),
        ("/a X-A: 1", "line 1: \"X-A:\" follows the path"),
        ("*.js\n X-A: 1", "line 1: \"*.js\" is neither a path nor a URL"),
        ("/a\n X-A = 1", "line 2: \"X-A = 1\" is neither a path nor a header"),
        ("/a\n X A: 1", "line 2: \"X A\" is not a header's name"),
        ("/a\n X-A: “1”", "line 2: the value is not plain ASCII"),
        ("/a\n Content-Length: 1", "line 2: changing Content-Length is not supported"),
    ] {
        let error = parse("", text).unwrap_err();
        assert!(error.starts_with(&format!("_headers, {start}")), "{text}: {error}");
    }
}

#[test]
fn the_limits_are_stated_and_a_flood_of_errors_is_cut_short() {
    let many =
        |count, line: fn(usize) -> String| (0..count).map(line).collect::<Vec<_>>().join("\n");
    assert!(parse(&many(1000, |_| "bad".into()), "").unwrap_err().ends_with("and 980 more"));
    let alike = parse(&many(10_001, |n| format!("/:lang/{n} /b")), "").unwrap_err();
    assert!(alike.starts_with("_redirects, line 10001: more than 10000 rules"), "{alike}");
    assert!(parse(&format!("/a /{}", "b".repeat(40_000)), "").unwrap_err().contains("32 KiB"));
    assert!(parse("# nothing\n\n", "").unwrap().is_none());
}

proptest! {
    #[test]
    fn no_rule_panics_or_sends_a_client_to_a_host_that_it_does_not_name(
        from in r"/(a|é|/|:x|:y|\*|%2F|\.){0,5}( x=:q)?",
        to in r"/(a|a/|:x|:y|:q|:splat|\?|#){0,4}",
        target in r"(/(a|é|\\|%2F|%5C|%09|\.){0,3}){1,4}",
        query in r"x=(a|/|%2F|\\|%0A){0,4}",
    ) {
        if let (Ok(Some(rules)), Ok(path)) = (parse(&format!("{from} {to}"), ""), RequestPath::parse(&target)) {
            let input = RuleInput { host: "a", path: &path, query: Some(&query), headers: &Headers::new() };
            if let Some(ResolvedRule { target, .. }) = rules.choose(input).if_missing {
                prop_assert!(!target.starts_with("//") && !target.starts_with("/\\"), "{}", target);
                prop_assert!(target.bytes().all(|byte| byte.is_ascii_graphic()), "{}", target);
            }
        }
    }
}

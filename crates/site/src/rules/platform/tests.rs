//! What the two files become. What the rules then do is told in the edge's tests.

use proptest::prelude::*;
use serde_json::json;

use super::super::Rules;
use super::*;

/// The lines without their comments, and the warnings.
fn converted(netlify: &str, vercel: &str) -> Result<(Vec<String>, String), String> {
    let mut files = RuleFiles::default();
    add(&mut files, netlify, vercel).map_err(|error| error.to_string())?;
    let rules = Rules::parse(&files).expect("what was converted can be read");
    let warnings = rules.iter().flat_map(Rules::warnings).cloned().collect::<Vec<_>>().join("\n");
    let all = lines(&files.redirects).chain(lines(&files.headers));
    let all = all.map(|(_, line)| line.unwrap().split(" # ").next().unwrap().to_owned());
    Ok((all.collect(), warnings))
}

fn vercel(document: Value) -> (Vec<String>, String) {
    converted("", &document.to_string()).unwrap()
}

#[test]
fn vercels_sources_become_patterns() {
    for (source, destination, expected) in [
        ("/a", "/b", &["/a /b 308!"][..]),
        ("/p/:id", "/q/:id?x=1", &["/p/:id /q/:id?x=1 308!"]),
        ("/a/(.*)", "https://b.test/$1", &["/a/* https://b.test/:splat 308!"]),
        ("/a/:path*", "/b/:path*", &["/a /b 308!", "/a/* /b/:splat 308!"]),
        ("/a/:p+", "/b/:p+", &["/a/:p /b/:p 308!", "/a/:p/* /b/:p/:splat 308!"]),
        ("/a/:p?", "/b/:p?", &["/a /b 308!", "/a/:p /b/:p 308!"]),
        ("/:lang(de|fr)/x", "/x/:lang", &["/de/x /x/de 308!", "/fr/x /x/fr 308!"]),
        (r"/(.*)\.php", "/$1", &["/*.php /:splat 308!"]),
    ] {
        let rule = json!({"source": source, "destination": destination});
        let (lines, warnings) = vercel(json!({"redirects": [rule]}));
        assert_eq!(lines, expected, "{source}: {warnings}");
    }
}

#[test]
fn a_rule_that_cannot_be_followed_whole_is_named_and_left_out() {
    for (kind, rule, cause) in [
        ("redirects", json!({"source": r"/:id(\d+)", "destination": "/b"}), "regular expression"),
        ("redirects", json!({"source": "/a", "destination": "/b\n/c /d"}), "line break"),
        ("redirects", json!({"source": "/a", "destination": "/b", "has": [{}]}), "`has`"),
        ("rewrites", json!({"source": "/a", "destination": "/b", "missing": []}), "\"missing\""),
        ("rewrites", json!({"source": "/(.*)", "destination": "api/index.js"}), "functions"),
        ("rewrites", json!({"source": "/:id", "destination": "https://a.test/"}), "query"),
    ] {
        let (lines, warnings) = vercel(json!({kind: [rule]}));
        assert!(lines.is_empty() && warnings.contains(cause), "{rule}: {lines:?} {warnings}");
    }
}

#[test]
fn what_a_skipped_rule_would_have_narrowed_is_left_out_too() {
    let header = |source, value| json!({"source": source, "headers": [{"key": "Cache-Control", "value": value}]});
    let (lines, warnings) = vercel(json!({
        "redirects": [{"source": "/api/(admin.+)", "destination": "/"}],
        "rewrites": [
            {"source": "/api/(.*)", "destination": "https://a.test/$1"},
            {"source": "/docs/(.*)", "destination": "https://b.test/$1"},
        ],
        "headers": [header("/(.*)", "max-age=600"), header(r"/me/(\d+)", "no-store")],
    }));
    assert_eq!(lines, ["/docs/* https://b.test/:splat 200"]);
    assert!(warnings.contains("rewrite 1:") && warnings.contains("header 1:"), "{warnings}");
}

#[test]
fn a_rule_that_keeps_visitors_out_is_an_error_if_it_cannot_be_followed() {
    let rule = "[[redirects]]\nfrom = '/a/*'\nto = '/b'\n";
    let missing = json!({"redirects": [{"source": "/a", "destination": "/b", "missing": [{}]}]});
    for (netlify, vercel) in [
        (format!("{rule}status = 200\nconditions = {{Role = ['admin']}}"), String::new()),
        (
            format!("{rule}status = 404\nforce = true\nconditions = {{Country = ['x']}}"),
            String::new(),
        ),
        ("[[headers]]\nfor = '/*'\nvalues = {Basic-Auth = 'a:SECRET'}".to_owned(), String::new()),
        (String::new(), missing.to_string()),
    ] {
        let error = converted(&netlify, &vercel).unwrap_err();
        assert!(error.contains("would be public") && !error.contains("SECRET"), "{error}");
    }
}

#[test]
fn no_secret_reaches_a_message_or_the_converted_text() {
    let proxy = "[[redirects]]\nfrom = '/a'\nto = 'https://a.test'\nstatus = 200\n";
    for text in [
        "[build.environment]\nKEY = 'SECRET".to_owned(),
        "[build.environment]\nKEY = 'SECRET'".to_owned(),
        format!("{proxy}headers = {{X-Key = 'SECRET'}}"),
        format!("{proxy}headers = 'SECRET'"),
        format!("{proxy}signed = 'SECRET'"),
    ] {
        let result = format!("{:?}", converted(&text, ""));
        assert!(!result.contains("SECRET") && !result.contains("a.test 200"), "{result}");
    }
}

#[test]
fn a_source_may_have_64_alternatives() {
    let rule =
        |count| json!({"redirects": [{"source": "/(a|b)".repeat(count), "destination": "/"}]});
    assert_eq!(vercel(rule(6)).0.len(), 64);
    assert!(vercel(rule(7)).1.contains("more than 64 alternatives"));
}

proptest! {
    #[test]
    fn whatever_is_converted_can_be_read(
        source in r"(/|a|é|:x|:y|\*|\+|\?|\(|\)|\.\*|\||\\|\(\(\?!|\)\.\*\)| |#|\n){0,7}",
        text in r"(/|a|é|:x|:splat|\*|\$1|\$|\?|https://a|!| |#|\n|\u{200b}|\[\[){0,5}",
    ) {
        let rule = json!([{"source": source, "destination": text}]);
        let fields = json!([{"key": text, "value": "a"}, {"key": "a", "value": text}]);
        let headers = json!([{"source": source, "headers": fields}]);
        vercel(json!({"redirects": rule, "headers": headers}));
        vercel(json!({"rewrites": rule}));
    }
}

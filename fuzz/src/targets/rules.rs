//! `_redirects`, `_headers`, and a request's target, host and fields.
//!
//! The table finds the rules that trying each would. No client chooses the host that it is sent to,
//! climbs out of a rule's folder, or ends a header. Errors are safe to print.

use forestall_site::{RequestPath, RuleInput};
use http::uri::PathAndQuery;

use super::{Target, assert_printable};
use crate::corpus;
use crate::input::{fields, join, texts};

pub(super) const TARGET: Target = Target {
    name: "rules",
    sources: &["site/src/rules", "site/src/asset.rs"],
    seeds,
    start: || Box::new(check),
};

fn seeds() -> Vec<Vec<u8>> {
    let example = ["_redirects", "_headers"].map(|it| corpus::read(&format!("examples/site/{it}")));
    let headers = "/*\n X-A: :splat\n ! Vary\n/a/:x\n Link: </:x>\n Cache-Control: immutable";
    let cases = [
        ["/a/* /b/:splat 302\n/a/b /c 301!", "/a/b/c?d=1"],
        ["/a/:x.html /:x 200\n/* /index.html 200", "/a/b.html"],
        ["/s id=:id k=v /item/:id?k=:id#top 308", "/s?id=%2F7&k=v"],
        ["https://:sub.a.test/* https://:sub.b.test/:splat 301!", "/%C3%A9/"],
        ["/f* /pub/.:splat/a 200", "/f."],
        ["/blog/ /blog 301!\n/x*.js /404.html 404", "/blog"],
        ["/a /b", "/a?q=é"],
    ];
    let seed = |[redirects, target]: [&str; 2]| {
        join([redirects, headers, target, "www.a.test", "sec-fetch-dest: script"])
    };
    cases.map(seed).into_iter().chain([join([&example[0][..], &example[1], b"/"])]).collect()
}

fn check(input: &[u8]) {
    let [redirects, headers, target, host, request] = texts(input);
    let target = target.parse().unwrap_or(PathAndQuery::from_static("/"));
    let Ok(path) = &RequestPath::parse(target.path()) else { return };
    let mut host = host.to_ascii_lowercase();
    host.retain(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    let request = &fields(request.as_bytes());
    let asked = RuleInput { host: &host, path, query: target.query(), headers: request };
    let messages = forestall_site::fuzzing::rules(redirects, headers, asked);
    messages.iter().for_each(|message| assert_printable(message));
}

//! What must hold for any rules and any request.

use http::{HeaderValue, StatusCode};

use super::pattern::split_url;
use super::*;

/// Returns the errors or the warnings.
pub fn rules(redirects: String, headers: String, input: RuleInput<'_>) -> Vec<String> {
    let rules = match Rules::parse(&RuleFiles { redirects, headers }) {
        Ok(Some(rules)) => rules,
        other => return other.err().iter().map(RulesError::to_string).collect(),
    };
    finds_all(&rules.redirects, &NormalisedRequest::of(input));
    finds_all(&rules.headers, &NormalisedRequest::of(input));

    let RedirectMatches { if_missing, forced } = rules.choose(input);
    for applied in if_missing.into_iter().chain(forced) {
        let row = rules.redirects.rows().iter().find(|row| row.line == applied.line);
        stays_put(&row.expect("a rule is on its line").rule.to, &applied);
    }

    let ours = [("content-length", "5"), ("etag", "\"a\""), ("content-encoding", "br")];
    let mut response = Headers::from_iter(ours);
    rules.edits(input).apply(StatusCode::NOT_FOUND, &mut response, false);
    assert!(ours.iter().all(|(name, value)| response.get_all(*name).eq([value.as_bytes()])));
    assert!(response.iter().all(|(_, value)| value.is_ascii()));
    [rules.warnings().to_vec(), rules.check_against_files(|path| path.has_trailing_slash())]
        .concat()
}

fn finds_all<T>(table: &Table<T>, request: &NormalisedRequest<'_>) {
    let plainly = table.rows().iter().filter(|row| row.pattern.matches(request).is_some());
    let found = table.matching(request);
    assert!(found.iter().map(|(row, _)| row.line).eq(plainly.map(|row| row.line)));
}

/// The client's words do not take `to` to another host, or up a folder.
fn stays_put(to: &str, ResolvedRule { target, status, .. }: &ResolvedRule) {
    let is_local = |text: &str| text.starts_with('/') && !text[1..].starts_with(['/', '\\']);
    assert!(!is_local(to) || is_local(target), "{to} became {target}");
    // As the edge makes it: a query is passed on as it came, which need not be in ASCII.
    assert!(HeaderValue::from_bytes(target.as_bytes()).is_ok(), "{target:?}");
    if let Some((Some(ours), _)) = split_url(to)
        && status.as_u16() < 400
    {
        let theirs = split_url(target).and_then(|(host, _)| host).unwrap_or_default();
        let shape = |host: &str| host.matches(['.', '@', '%']).count();
        assert!(theirs == ours || ours.contains(':'), "{to} became {target}");
        assert_eq!(shape(theirs), shape(ours), "{to} became {target}");
    }
    let count_dot_dots = |text: &str| {
        let path = text.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
        path.replace("%2e", ".").split('/').filter(|&segment| segment == "..").count()
    };
    assert!(count_dot_dots(target) <= count_dot_dots(to), "{to} became {target}");
}

//! What must hold for any rules and any request.

use http::{HeaderValue, StatusCode};

use super::pattern::split_url;
use super::*;

/// Returns the errors or the warnings.
pub fn rules(redirects: String, headers: String, asked: Asked<'_>) -> Vec<String> {
    let rules = match Rules::parse(&RuleFiles { redirects, headers }) {
        Ok(Some(rules)) => rules,
        other => return other.err().iter().map(RulesError::to_string).collect(),
    };
    finds_all(&rules.redirects, &Subject::of(asked));
    finds_all(&rules.headers, &Subject::of(asked));

    let Choice { if_missing, forced } = rules.choose(asked);
    for applied in if_missing.into_iter().chain(forced) {
        let row = rules.redirects.rows().iter().find(|row| row.line == applied.line);
        stays_put(&row.expect("a rule is on its line").rule.to, &applied);
    }

    let ours = [("content-length", "5"), ("etag", "\"a\""), ("content-encoding", "br")];
    let mut response = Headers::from_iter(ours);
    rules.edits(asked).apply(StatusCode::NOT_FOUND, &mut response, false);
    assert!(ours.iter().all(|(name, value)| response.get_all(*name).eq([value.as_bytes()])));
    assert!(response.iter().all(|(_, value)| value.is_ascii()));
    [rules.warnings().to_vec(), rules.misfits(|path| path.has_trailing_slash())].concat()
}

fn finds_all<T>(table: &Table<T>, subject: &Subject<'_>) {
    let plainly = table.rows().iter().filter(|row| row.pattern.matches(subject).is_some());
    let found = table.matching(subject);
    assert!(found.iter().map(|(row, _)| row.line).eq(plainly.map(|row| row.line)));
}

/// The client's words do not take `to` to another host, or up a folder.
fn stays_put(to: &str, Applied { target, status, .. }: &Applied) {
    let is_local = |text: &str| text.starts_with('/') && !text[1..].starts_with(['/', '\\']);
    assert!(!is_local(to) || is_local(target), "{to} became {target}");
    // As the edge makes it: a query is passed on as it came, which need not be in ASCII.
    assert!(HeaderValue::from_bytes(target.as_bytes()).is_ok(), "{target:?}");
    if let Some((Some(ours), _)) = split_url(to).filter(|_| status.is_redirection()) {
        let theirs = split_url(target).and_then(|(host, _)| host).unwrap_or_default();
        let shape = |host: &str| host.matches(['.', '@', '%']).count();
        assert!(theirs == ours || ours.contains(':'), "{to} became {target}");
        assert_eq!(shape(theirs), shape(ours), "{to} became {target}");
    }
    let climbs = |text: &str| {
        let path = text.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
        path.replace("%2e", ".").split('/').filter(|&segment| segment == "..").count()
    };
    assert!(climbs(target) <= climbs(to), "{to} became {target}");
}

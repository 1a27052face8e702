//! What the targets in `fuzz/` check of private parsers. Each function panics at a fault.

use forestall_site::RequestPath;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Version};

use crate::admin::PurgeOrder;
pub use crate::connection::fuzzing::{forwarded_address, head, proxy_header};
use crate::gate::IdPlace;
use crate::inbound::{Inbound, target_of};
use crate::purge_method::read_tags;
use crate::route::{Parameter, Pattern, Prefix};

/// A route matches what a search with backtracking would. Stripping its prefix leaves the rest of
/// the path that was routed. An id that a gate may refuse is one that a create would announce.
pub fn route(route: &str, prefix: &str, target: &str) {
    let Ok(target) = target.parse::<PathAndQuery>() else { return };
    let Ok(path) = RequestPath::parse(target.path()) else { return };
    assert!(target_of(target.path(), route).is_none_or(|target| target.starts_with('/')));
    let (Ok(pattern), Ok(spelt)) = (route.parse::<Pattern>(), RequestPath::parse(route)) else {
        return;
    };
    let segments = |path| <[u8]>::split(path, |&byte| byte == b'/').skip(1).collect::<Vec<_>>();
    let matches = pattern.matches(path.as_bytes());
    assert_eq!(matches, plainly_matches(&segments(spelt.as_bytes()), &segments(path.as_bytes())));
    if !matches {
        return;
    }
    if let Ok(prefix) = Prefix::new(prefix, route) {
        let stripped = prefix.strip(&target);
        let whole = format!("{}{}", prefix.0, stripped.path());
        assert_eq!(RequestPath::parse(&whole).expect("it is a path").as_bytes(), path.as_bytes());
        assert_eq!(stripped.query(), target.query());
    }
    let parameters = Parameter::all(route).into_iter().map(|(_, at)| IdPlace::Segment(at));
    for place in parameters.chain([IdPlace::Query("id".to_owned())]) {
        let possible = place.possible(&path, target.query());
        let certain = place.certain(&path, target.query());
        assert!(certain.is_none_or(|id| possible.iter().any(|it| it.as_bytes() == &*id)));
    }
}

fn plainly_matches(pattern: &[&[u8]], path: &[&[u8]]) -> bool {
    match (pattern, path) {
        ([b"*" | b"**"], _) => true,
        ([b"**", rest @ ..], _) => (0..=path.len()).any(|at| plainly_matches(rest, &path[at..])),
        ([glob, rest @ ..], [text, others @ ..]) => {
            (glob.starts_with(b"{") || glob_matches(glob, text)) && plainly_matches(rest, others)
        }
        _ => pattern.is_empty() && path.is_empty(),
    }
}

/// `ends[n]` says whether the glob so far matches the first `n` bytes.
fn glob_matches(glob: &[u8], text: &[u8]) -> bool {
    let mut ends: Vec<_> = (0..=text.len()).map(|at| at == 0).collect();
    for &sign in glob {
        let first = ends.iter().position(|&end| end).unwrap_or(usize::MAX);
        let follows = |at: usize| at > 0 && ends[at - 1] && text[at - 1] == sign;
        ends = (0..=text.len())
            .map(|at| if sign == b'*' { at >= first } else { follows(at) })
            .collect();
    }
    ends[text.len()]
}

/// A host that is accepted cannot pass for part of a path, or for a user.
pub fn inbound(target: &[u8], headers: HeaderMap) {
    for version in [Version::HTTP_10, Version::HTTP_11, Version::HTTP_2] {
        let Ok(request) = Request::builder().uri(target).version(version).body(()) else { return };
        let (mut head, ()) = request.into_parts();
        head.headers = headers.clone();
        let Ok(request) = Inbound::clean(head, None, &HeaderValue::from_static("local")) else {
            continue;
        };
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9') || ".-_:[]".contains(c);
        assert!(!request.host().is_empty() && request.host().chars().all(is_plain));
        assert!(headers.get_all("host").iter().count() <= 1);
    }
}

/// An expression that is accepted purges something, and one of plain tags purges just those.
pub fn ban(expression: &str) {
    let mut order = PurgeOrder::default();
    let is_read = read_tags(expression, &mut order).is_some();
    assert!(!is_read || order.all || !order.tags.is_empty());
    assert!(order.all || !is_read || !expression.split('|').any(|part| part == ".*"));
    let is_tag = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_alphanumeric());
    if expression.split([' ', ',', '|']).all(is_tag) {
        assert!(is_read && order.tags.iter().eq(expression.split([' ', ',', '|'])));
    }
    assert!(!PurgeOrder::is_valid_url(expression) || expression.contains('/'));
}

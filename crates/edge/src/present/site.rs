//! Answers for a site, whether its files lie in a folder or in a deployment: its `_redirects`, its
//! files, its 404 page, and its `_headers`.
//!
//! The path filter is asked only inside [`Files::get`], so it never pre-empts a rule.

use std::borrow::Cow;

use forestall_site::{Applied, Asked, Charset, Choice, HeaderEdits, RequestPath, Rules};
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG,
    IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, LAST_MODIFIED, LOCATION,
    RANGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::admin::Explanation;
use crate::body::Body;
use crate::inbound::{Inbound, without_port};
use crate::reply::{Outcome, Reason, Reply};

pub(crate) const NO_SUCH_FILE: &str = "there is no such file";
pub(crate) const NOT_FOUND_PAGE: &str = "/404.html";

const REVALIDATE: HeaderValue = HeaderValue::from_static("public, max-age=0, must-revalidate");
const CONDITIONS: [HeaderName; 5] =
    [IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE];

/// A site's files.
pub(crate) trait Files: Sync {
    /// The answer by the path rules. If they find nothing, the error says how that was learnt.
    fn get(
        &self,
        request: &Inbound,
        path: &RequestPath<'_>,
    ) -> impl Future<Output = Result<Reply, Outcome>> + Send;

    /// Which file `get` would serve.
    fn name(
        &self,
        request: &Inbound,
        path: &RequestPath<'_>,
    ) -> impl Future<Output = FileName> + Send;

    /// The site's 404 page, if it has one and that can be read.
    fn not_found(&self, request: &Inbound) -> impl Future<Output = Option<Reply>> + Send;
}

/// Which file a path stands for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FileName {
    Found(Vec<u8>),
    /// It gets a 404, or a redirect to its other spelling.
    None,
    /// Storage has failed.
    Unknown,
}

/// Whether a look at a site's files may wait. The first is made without, so that a hit needs no
/// task and no copy of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// The future is polled once, and then dropped.
    Never,
    Allowed,
}

impl Waiting {
    /// Stands before anything that waits, or that must not be done twice.
    pub(crate) async fn begin(self) {
        if self == Waiting::Never {
            std::future::pending::<()>().await;
        }
    }
}

pub(crate) struct Answer {
    pub(crate) reply: Reply,
    /// A file for the path, or for its rewrite, was looked for in vain, whatever the rules then made of that.
    pub(crate) is_missing: bool,
}

pub(crate) async fn answer(
    files: &impl Files,
    rules: Option<&Rules>,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Answer {
    let asked = asked(request, path);
    let mut file = None;
    if is_read(request) && rules.is_some_and(|rules| rules.depend_on_file(asked)) {
        match files.name(request, path).await {
            FileName::Found(name) => file = Some(name),
            FileName::None => {}
            FileName::Unknown => return Answer { reply: unreadable(), is_missing: false },
        }
    }
    let (choice, edits) = matching_rules(rules, asked, file.as_deref());
    if let Some(why) = edits.refusal() {
        let reply = Reply::refuse(StatusCode::INTERNAL_SERVER_ERROR, why);
        return Answer { reply, is_missing: false };
    }
    if !is_read(request) {
        // These two are the redirects that keep the method.
        let rule =
            choice.if_missing.or(choice.forced).filter(|r| matches!(r.status.as_u16(), 307 | 308));
        let reply = rule.map_or_else(wrong_method, |rule| redirect(rule.status, &rule.target));
        return Answer { reply, is_missing: false };
    }
    let request = &*without(request, if edits.sets_coding() { &[ACCEPT_ENCODING] } else { &[] });

    let (mut own, mut missing) = (None, None);
    if choice.forced.is_none() || choice.if_missing.is_some() {
        match files.get(request, path).await {
            Ok(reply) => own = Some(reply),
            Err(outcome) => missing = Some(outcome),
        }
    }
    let rule = if missing.is_some() { choice.if_missing } else { choice.forced };
    let is_own_file = rule.as_ref().is_none_or(|rule| !rule.hides_an_asset);
    let found = match (rule, own) {
        // Storage has failed, so which rule applies is not known.
        (_, Some(reply)) if reply.status.is_server_error() => Ok(reply),
        (Some(rule), _) => follow(files, request, rule).await,
        (None, own) => own.ok_or(missing.unwrap_or(Outcome::Local)),
    };
    let is_missing = missing.is_some() || found.is_err();
    let mut reply = match found {
        Ok(reply) => reply,
        Err(outcome) => {
            // Trouble with the page must not change the answer.
            let page =
                files.not_found(request).await.filter(|page| page.status == StatusCode::NOT_FOUND);
            page.unwrap_or_else(|| Reply::refuse(StatusCode::NOT_FOUND, NO_SUCH_FILE))
                .because(outcome)
        }
    };
    if edits.names().next().is_some() {
        edits.apply(reply.status, reply.headers.map(), is_own_file);
    }
    Answer { reply, is_missing }
}

/// What the rules say of a request. Those for the other names of its `file` hold too.
fn matching_rules(
    rules: Option<&Rules>,
    asked: Asked<'_>,
    file: Option<&[u8]>,
) -> (Choice, HeaderEdits) {
    let Some(rules) = rules else { return Default::default() };
    let mut choice = rules.choose(asked);
    let Some(file) = file else { return (choice, rules.edits(asked)) };
    choice.forced = choice.forced.or_else(|| rules.error_for_file(asked, file));
    (choice, rules.edits_for_file(asked, file))
}

/// The answer when storage has failed.
pub(crate) fn unreadable() -> Reply {
    Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, "the file cannot be read")
        .because(Reason::UriMiss)
}

async fn follow(files: &impl Files, request: &Inbound, rule: Applied) -> Result<Reply, Outcome> {
    if rule.status.is_redirection() {
        return Ok(redirect(rule.status, &rule.target));
    }
    if rule.status != StatusCode::OK {
        return match error_page(files, request, &rule.target, rule.status).await {
            Some(page) => Ok(page),
            None if rule.status == StatusCode::NOT_FOUND => Err(Outcome::Local),
            None => Ok(Reply::refuse(rule.status, "the site's rules say so")),
        };
    }
    // A rule can change which file a path gets to one of the same date.
    let mut reply = file_at(files, &without(request, &[IF_MODIFIED_SINCE]), &rule.target).await?;
    reply.headers.remove(LAST_MODIFIED);
    Ok(reply)
}

/// The file at `target`, as the body of an error.
pub(crate) async fn error_page(
    files: &impl Files,
    request: &Inbound,
    target: &str,
    status: StatusCode,
) -> Option<Reply> {
    let page = file_at(files, &without(request, &CONDITIONS), target).await;
    let mut page = page.ok().filter(|page| page.status == StatusCode::OK)?;
    describe_as_error(page.headers.map());
    Some(Reply { status, ..page })
}

/// A rule's target needs no exact trailing slash.
async fn file_at(files: &impl Files, request: &Inbound, target: &str) -> Result<Reply, Outcome> {
    let path = RequestPath::parse(target).map_err(|_| Outcome::Local)?;
    match files.get(request, &path).await? {
        reply if reply.status == StatusCode::MOVED_PERMANENTLY => {
            files.get(request, &path.with_other_slash()).await
        }
        reply => Ok(reply),
    }
}

fn without<'a>(request: &'a Inbound, names: &[HeaderName]) -> Cow<'a, Inbound> {
    let mut request = Cow::Borrowed(request);
    for name in names {
        if request.headers.contains_key(name) {
            request.to_mut().headers.remove(name);
        }
    }
    request
}

pub(crate) fn is_read(request: &Inbound) -> bool {
    request.method == Method::GET || request.method == Method::HEAD
}

fn wrong_method() -> Reply {
    let mut reply = Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, "files can only be read");
    reply.headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    reply
}

/// Browsers keep a permanent redirect for ever unless they are told not to, and a rollback could
/// then not take it back.
pub(crate) fn redirect(status: StatusCode, location: &str) -> Reply {
    let mut headers = HeaderMap::from_iter([(CACHE_CONTROL, REVALIDATE)]);
    headers
        .extend(HeaderValue::from_bytes(location.as_bytes()).ok().map(|value| (LOCATION, value)));
    Reply::new(status, headers, Body::EMPTY)
}

/// The fields of a file, but for its entity tag. `modified` is in Unix seconds.
pub(crate) fn describe_file(name: &[u8], charset: Charset, modified: Option<u64>) -> HeaderMap {
    let media_type = HeaderValue::from_str(&forestall_site::media_type(name, charset));
    let mut headers = HeaderMap::with_capacity(12);
    headers.extend(media_type.ok().map(|value| (CONTENT_TYPE, value)));
    headers.insert(CACHE_CONTROL, REVALIDATE);
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    if let Some(coding) = forestall_site::content_coding(name) {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
    }
    if let Some(seconds) = modified {
        let date = forestall_policy::Time(seconds.saturating_mul(1000));
        headers.insert(LAST_MODIFIED, date.to_header());
    }
    headers
}

/// The same bytes get the same tag from a folder and from a deployment, on every edge.
pub(crate) fn entity_tag(blake3_hex: &str) -> HeaderValue {
    HeaderValue::try_from(["\"", &blake3_hex[..24], "\""].concat()).expect("hexadecimal digits")
}

pub(crate) fn describe_as_error(headers: &mut HeaderMap) {
    for name in [ETAG, LAST_MODIFIED, ACCEPT_RANGES] {
        headers.remove(name);
    }
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// The request's host without its port or a final dot.
pub(crate) fn host_name(request: &Inbound) -> &str {
    without_port(request.host()).trim_end_matches('.')
}

fn asked<'a>(request: &'a Inbound, path: &'a RequestPath<'a>) -> Asked<'a> {
    Asked {
        host: host_name(request),
        path,
        query: request.target.query(),
        headers: &request.headers,
    }
}

pub(crate) fn edits(
    rules: Option<&Rules>,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> HeaderEdits {
    rules.map(|rules| rules.edits(asked(request, path))).unwrap_or_default()
}

/// Notes what the rules do with a request, given whether the path has a file, and the `file` that
/// it serves. Returns the verdict if the file is not what decides.
pub(crate) fn explain(
    steps: &mut Explanation,
    rules: Option<&Rules>,
    request: &Inbound,
    path: &RequestPath<'_>,
    exists: bool,
    file: Option<&[u8]>,
) -> Option<String> {
    let (choice, edits) = matching_rules(rules, asked(request, path), file);
    let rule = match choice.if_missing {
        Some(rule) if exists && is_read(request) => {
            steps.step("_redirects", format_args!("line {} matches, but a file wins", rule.line));
            choice.forced
        }
        unforced => unforced.or(choice.forced),
    };
    if let Some(why) = edits.refusal() {
        return Some(format!("A 500: {why}."));
    }
    let names: Vec<_> = edits.names().map(HeaderName::as_str).collect();
    if !names.is_empty() {
        steps.step("_headers", names.join(", "));
    }
    match rule.filter(|rule| is_read(request) || matches!(rule.status.as_u16(), 307 | 308)) {
        Some(Applied { line, status, target, .. }) => {
            let what = if status.is_redirection() { "to" } else { "with the file at" };
            Some(format!("A {} {what} {target}, by line {line} of _redirects.", status.as_str()))
        }
        None => (!is_read(request)).then(|| "A 405: a site answers only GET and HEAD.".to_owned()),
    }
}

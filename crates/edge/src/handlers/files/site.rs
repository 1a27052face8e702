//! Answers for a site, whether it is a folder or a deployment: first its `_redirects` and its
//! files, then its 404 page, then its `_headers`.
//!
//! The path filter is asked only inside [`SiteFiles::get`], so it never overrides a rule.

use std::borrow::Cow;

use forestall_http1::name::{
    ACCEPT_ENCODING, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE,
    LAST_MODIFIED, RANGE,
};
use forestall_http1::{KnownNames, Name};
use forestall_site::{
    HeaderEdits, NOT_FOUND_PAGE, RedirectMatches, RequestPath, ResolvedRule, RuleInput, Rules,
};
use http::StatusCode;

use super::{explain, responses};
use crate::context::Context;
use crate::message::{Outcome, Request, Response, without_port};
use crate::throttle::Throttle;

/// Deeper folders are not searched for a `404.html`, since each look may cost a read.
const NOT_FOUND_DEPTH_MAX: usize = 8;

const CONDITIONS: KnownNames =
    KnownNames::of(&[IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE]);

/// A site's files, as one request reads them.
pub(super) trait SiteFiles {
    /// The file at `path`, a redirect that corrects its trailing slash, or a 503.
    async fn get(&self, request: &Request, path: &RequestPath<'_>) -> Result<Response, NotFound>;

    /// Which file `get` would serve.
    async fn file_name(&self, request: &Request, path: &RequestPath<'_>) -> FileName;

    /// The site's 404 page, if it has one and that can be read.
    async fn not_found_page(&self, request: &Request) -> Option<Response>;

    /// `false` saves looking for a `404.html` in subfolders.
    fn may_have_nested_404_page(&self) -> bool {
        true
    }
}

/// Tells the steps in `rules` whose file a line of `_redirects` has served, so that they check its
/// access rules. They remove it.
pub(crate) const RULE_TARGET: Name<'static> = Name::from_static("x-forestall-rule-target");

/// Tells those steps the URL that a line proxies to. They remove it too.
pub(crate) const RULE_PROXY: Name<'static> = Name::from_static("x-forestall-rule-proxy");

/// A path has no file. The outcome says how that was found out.
#[derive(Clone, Copy, Debug)]
pub(super) struct NotFound(pub(super) Outcome);

/// Which file a path stands for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FileName {
    Found(Vec<u8>),
    /// It gets a 404, or a redirect that corrects its trailing slash.
    None,
    /// Storage has failed.
    Unknown,
}

pub(super) struct SiteResponse {
    pub(super) response: Response,
    /// The path, or the target of its rewrite, has no file. A rule may have answered all the same.
    pub(super) is_file_missing: bool,
}

pub(super) async fn serve(
    cx: &Context,
    files: &impl SiteFiles,
    rules: Option<&Rules>,
    request: &Request,
    path: &RequestPath<'_>,
) -> SiteResponse {
    let without_files = |response| SiteResponse { response, is_file_missing: false };
    let input = rule_input(request, path);
    let mut file = None;
    if request.is_read() && rules.is_some_and(|rules| rules.depend_on_file(input)) {
        match files.file_name(request, path).await {
            FileName::Found(name) => file = Some(name),
            FileName::None => {}
            FileName::Unknown => return without_files(responses::storage_error()),
        }
    }
    let (matches, edits) = matching_rules(rules, input, file.as_deref());
    if let Some(why) = edits.limit_error() {
        if let Some(trace) = cx.dry_run() {
            explain::too_many_headers(trace, why);
        }
        return without_files(Response::message(StatusCode::INTERNAL_SERVER_ERROR, why));
    }
    if !request.is_read() {
        return without_files(respond_to_write(cx, matches));
    }

    // A file that `_headers` calls compressed must not be compressed again.
    let mut request = Cow::Borrowed(request);
    if edits.sets_coding() {
        request.to_mut().headers.remove(ACCEPT_ENCODING);
    }
    serve_read(cx, files, &request, path, matches, edits).await
}

async fn serve_read(
    cx: &Context,
    files: &impl SiteFiles,
    request: &Request,
    path: &RequestPath<'_>,
    matches: RedirectMatches,
    edits: HeaderEdits,
) -> SiteResponse {
    let mut result = Err(NotFound(Outcome::Local));
    let mut is_file_missing = false;
    if matches.forced.is_none() || matches.if_missing.is_some() {
        result = files.get(request, path).await;
        is_file_missing = result.is_err();
    }
    // If storage has failed, it is not known which rule applies.
    let has_failed = result.as_ref().is_ok_and(|response| response.status.is_server_error());
    if let Some(trace) = cx.dry_run() {
        if let Some(rule) = &matches.if_missing
            && !is_file_missing
            && !has_failed
        {
            explain::file_wins(trace, rule);
        }
        explain::header_edits(trace, &edits);
    }

    let rule = if is_file_missing { matches.if_missing } else { matches.forced };
    let is_own_file = rule.as_ref().is_none_or(|rule| !rule.is_page_for_asset_path);
    let rule = rule.filter(|_| !has_failed);
    if let Some(rule) = &rule {
        // `_headers` is for the site's own files. Its `Cache-Control` could share a private answer.
        if rule.is_proxy() {
            return SiteResponse { response: proxy(cx, rule), is_file_missing: false };
        }
        result = apply_rule(cx, files, request, rule).await;
        is_file_missing |= result.is_err();
    }
    let mut response = match result {
        Ok(response) => response,
        Err(NotFound(outcome)) => not_found(cx, files, request, path).await.with_outcome(outcome),
    };
    edits.apply(response.status, &mut response.headers, is_own_file);
    if let Some(rule) = rule
        && cx.route().has_rules
        && !rule.status.is_redirection()
    {
        response.headers.insert(RULE_TARGET, rule.target);
    }
    SiteResponse { response, is_file_missing }
}

/// The rules for a request. Those for the other names of its `file` hold too.
fn matching_rules(
    rules: Option<&Rules>,
    input: RuleInput<'_>,
    file: Option<&[u8]>,
) -> (RedirectMatches, HeaderEdits) {
    let Some(rules) = rules else { return Default::default() };
    let mut matches = rules.choose(input);
    let Some(file) = file else { return (matches, rules.edits(input)) };
    matches.forced = matches.forced.or_else(|| rules.error_for_file(input, file));
    (matches, rules.edits_for_file(input, file))
}

/// The edits of `_headers`, if they are all that the rules do to this read. `None` if it must go
/// through [`serve`].
#[inline(never)]
pub(super) fn only_header_edits(
    rules: &Rules,
    request: &Request,
    path: &RequestPath<'_>,
) -> Option<HeaderEdits> {
    let input = rule_input(request, path);
    if rules.depend_on_file(input) {
        return None;
    }
    let matches = rules.choose(input);
    if matches.forced.is_some() || matches.if_missing.is_some() {
        return None;
    }
    let edits = rules.edits(input);
    if edits.limit_error().is_some() || edits.sets_coding() { None } else { Some(edits) }
}

/// A method other than `GET` or `HEAD` is proxied or gets a redirect that keeps the method, or else
/// a 405.
fn respond_to_write(cx: &Context, matches: RedirectMatches) -> Response {
    let rule = matches.if_missing.or(matches.forced);
    if let Some(rule) = rule.as_ref().filter(|rule| rule.is_proxy()) {
        return proxy(cx, rule);
    }
    if let Some(rule) = rule
        && matches!(rule.status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
    {
        if let Some(trace) = cx.dry_run() {
            explain::rule_applies(trace, &rule);
        }
        return responses::redirect(rule.status, &rule.target);
    }
    if let Some(trace) = cx.dry_run() {
        explain::method_not_allowed(trace);
    }
    responses::method_not_allowed()
}

/// A 502, which the steps in `rules` replace with the origin's response if that is allowed.
fn proxy(cx: &Context, rule: &ResolvedRule) -> Response {
    if let Some(trace) = cx.dry_run() {
        explain::proxy_rule(trace, rule);
    }
    let why = "the site's rules proxy this path to an origin that the edge does not allow";
    let mut response = Response::message(StatusCode::BAD_GATEWAY, why);
    if cx.route().may_proxy {
        response.headers.insert(RULE_PROXY, rule.target.as_str());
    } else if let Some((origin, _)) = ResolvedRule::split_origin(&rule.target) {
        report_refused_proxy(cx, origin);
    }
    response
}

pub(crate) fn report_refused_proxy(cx: &Context, origin: &str) {
    static LOG: Throttle = Throttle::new();
    if let Some(trace) = cx.dry_run() {
        explain::refused_proxy(trace, origin);
    } else if LOG.allows() {
        let route = &cx.route().name;
        tracing::warn!(
            "{route}: a rule proxies to {origin:?}; add that to the site's `allow_proxy`"
        );
    }
}

/// Carries out a line of `_redirects`: a redirect, an error page or a rewrite.
async fn apply_rule(
    cx: &Context,
    files: &impl SiteFiles,
    request: &Request,
    rule: &ResolvedRule,
) -> Result<Response, NotFound> {
    if let Some(trace) = cx.dry_run() {
        return Ok(explain::rule_applies(trace, rule));
    }
    if rule.status.is_redirection() {
        return Ok(responses::redirect(rule.status, &rule.target));
    }
    if rule.status != StatusCode::OK {
        return match error_page(files, request, &rule.target, rule.status).await {
            Some(page) => Ok(page),
            None if rule.status == StatusCode::NOT_FOUND => Err(NotFound(Outcome::Local)),
            None => Ok(Response::message(rule.status, "the site's rules say so")),
        };
    }
    // A changed rule can give the path another file of the same date, so dates cannot validate it.
    let request = without_headers(request, const { KnownNames::of(&[IF_MODIFIED_SINCE]) });
    let mut response = get_target(files, &request, &rule.target).await?;
    response.headers.remove(LAST_MODIFIED);
    Ok(response)
}

/// The nearest `404.html` above `path`. It is a 404 even if no page can be read. A dry run reads none.
pub(super) async fn not_found(
    cx: &Context,
    files: &impl SiteFiles,
    request: &Request,
    path: &RequestPath<'_>,
) -> Response {
    if cx.dry_run().is_some() {
        return responses::default_not_found();
    }
    if files.may_have_nested_404_page() {
        let encoded = path.encode();
        let ends = encoded.match_indices('/').skip(1).take(NOT_FOUND_DEPTH_MAX);
        for (end, _) in ends.collect::<Vec<_>>().into_iter().rev() {
            let target = [&encoded[..end], NOT_FOUND_PAGE].concat();
            if let Some(page) = error_page(files, request, &target, StatusCode::NOT_FOUND).await {
                return page;
            }
        }
    }
    if let Some(page) = files.not_found_page(request).await
        && page.status == StatusCode::NOT_FOUND
    {
        return page;
    }
    responses::default_not_found()
}

/// The file at `target`, as the body of an error.
pub(super) async fn error_page(
    files: &impl SiteFiles,
    request: &Request,
    target: &str,
    status: StatusCode,
) -> Option<Response> {
    let mut page = get_target(files, &without_headers(request, CONDITIONS), target).await.ok()?;
    if page.status != StatusCode::OK {
        return None;
    }
    page.status = status;
    responses::mark_as_error_page(&mut page.headers);
    Some(page)
}

/// The file at a rule's target, which need not have the right trailing slash.
async fn get_target(
    files: &impl SiteFiles,
    request: &Request,
    target: &str,
) -> Result<Response, NotFound> {
    let path = RequestPath::parse(target).map_err(|_| NotFound(Outcome::Local))?;
    let response = files.get(request, &path).await?;
    if response.status == StatusCode::MOVED_PERMANENTLY {
        return files.get(request, &path.with_other_slash()).await;
    }
    Ok(response)
}

fn without_headers(request: &Request, names: KnownNames) -> Cow<'_, Request> {
    let mut request = Cow::Borrowed(request);
    if request.headers.contains_any(names) {
        request.to_mut().headers.remove_known(names);
    }
    request
}

/// The request's host, without its port or a final dot.
pub(super) fn host_name(request: &Request) -> &str {
    without_port(&request.authority).trim_end_matches('.')
}

/// The parts of a request that rules can match.
pub(super) fn rule_input<'a>(request: &'a Request, path: &'a RequestPath<'a>) -> RuleInput<'a> {
    RuleInput {
        host: host_name(request),
        path,
        query: request.target.query(),
        headers: &request.headers,
    }
}

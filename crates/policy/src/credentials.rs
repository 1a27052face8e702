//! Recognises the parts of a request by which an origin may know who is asking.
//!
//! A credential that is missed here can hand one user's page to everyone. One that is seen where
//! there is none only costs hits. So the lists lean towards "credential".

use std::collections::HashSet;
use std::fmt;

use forestall_http1::name::{AUTHORIZATION, COOKIE, HOST, SET_COOKIE};
use forestall_http1::{Headers, KnownNames, Name};
use http::{HeaderName, Method};
use twox_hash::XxHash3_64;

use crate::Rules;
use crate::fields::dashed;
use crate::key::parameter_name;
use crate::request::{cookies, join_cookies};

/// A name with one of these anywhere in it is a credential's.
pub const CREDENTIAL_MARKERS: &[&str] = &[
    "assertion",
    "auth",
    "bearer",
    "cookie",
    "credential",
    "hmac",
    "identity",
    "jwt",
    "key",
    "login",
    "passw",
    "principal",
    "secret",
    "sess",
    "signature",
    "ticket",
    "token",
    "user",
];

/// These count only as a whole word, since many harmless words contain them.
pub const CREDENTIAL_WORDS: &[&str] =
    &["cert", "dn", "email", "oidc", "otp", "pass", "pwd", "saml", "sid", "sig", "sso", "uid"];

/// Cookies that scripts in the browser set for analytics, and that origins do not read.
pub const ANALYTICS_COOKIES: &[&str] = &[
    "_ga",
    "_ga_*",
    "_gac_*",
    "_gat",
    "_gat_*",
    "_gcl_*",
    "_gid",
    "__gads",
    "__gpi",
    "__utm*",
    "_fbc",
    "_fbp",
    "_hj*",
    "_pk_id*",
    "_pk_ref*",
    "_pk_ses*",
    "_clck",
    "_clsk",
    "_uetsid",
    "_uetvid",
    "_ym_*",
    "_ttp",
    "_tt_enable_cookie",
    "_pin_unauth",
    "_rdt_uuid",
    "_scid",
    "__hssc",
    "__hssrc",
    "__hstc",
];

/// The known names that are credentials as a whole. `Cookie` is checked cookie by cookie.
const KNOWN_CREDENTIALS: KnownNames = KnownNames::of(&[AUTHORIZATION, SET_COOKIE]);

/// One credential in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential<'a> {
    /// `Authorization`, or a header with a key, a token or the like.
    Header(Name<'a>),
    /// A cookie, by its name.
    Cookie(&'a [u8]),
}

/// The headers in which a request has credentials.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub(crate) cookie: bool,
    /// All but `Cookie`, sorted, and each once.
    pub(crate) headers: Vec<HeaderName>,
}

impl Credentials {
    pub(crate) fn is_empty(&self) -> bool {
        !self.cookie && self.headers.is_empty()
    }

    /// Whether the header `name` holds any of them.
    pub fn are_in<'n>(&self, name: impl Into<Name<'n>>) -> bool {
        let name = name.into();
        if name == COOKIE {
            return self.cookie;
        }
        let name = name.to_lowercase();
        self.headers.binary_search_by(|other| other.as_str().as_bytes().cmp(&name)).is_ok()
    }

    /// Every kind of credential that the request has.
    pub(crate) fn ignoring_vary(&self) -> CredentialKinds {
        self.not_covered_by_vary(|_| false)
    }

    /// The kinds of credential whose headers `Vary` does not name. `is_varied` says which it names.
    pub(crate) fn not_covered_by_vary(
        &self,
        is_varied: impl Fn(&HeaderName) -> bool,
    ) -> CredentialKinds {
        CredentialKinds {
            cookie: self.cookie && !is_varied(&http::header::COOKIE),
            header: !self.headers.iter().all(is_varied),
        }
    }
}

/// The kinds of credential that count for one response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CredentialKinds {
    pub(crate) cookie: bool,
    pub(crate) header: bool,
}

impl CredentialKinds {
    pub(crate) fn any(self) -> bool {
        self.cookie || self.header
    }
}

impl Rules {
    /// Each credential in `headers` that counts on this route.
    pub fn credentials<'a>(&self, headers: &'a Headers) -> impl Iterator<Item = Credential<'a>> {
        let mut seen = HashSet::new();
        let in_headers = headers
            .names()
            .filter(move |&name| self.counts_header(name) && seen.insert(name.to_lowercase()));
        in_headers
            .map(Credential::Header)
            .chain(self.login_cookies(headers).map(Credential::Cookie))
    }

    /// A hash of the names of the request's credentials, in any order.
    pub fn credential_names(&self, headers: &Headers) -> u64 {
        let hash = |credential: Credential<'_>| match credential {
            Credential::Header(name) => XxHash3_64::oneshot(&name.to_lowercase()),
            Credential::Cookie(name) => XxHash3_64::oneshot(name),
        };
        self.credentials(headers).map(hash).fold(0, u64::wrapping_add)
    }

    /// The headers in which a request has credentials that count on this route.
    #[inline]
    pub(crate) fn read_credentials(&self, headers: &Headers) -> Credentials {
        let mut credentials = Credentials::default();
        if headers.contains(COOKIE) {
            credentials.cookie = self.login_cookies(headers).next().is_some();
        }
        if has_credential_header(headers) || !self.identity_headers.is_empty() {
            let names = headers.names().filter(|&name| self.counts_header(name));
            credentials.headers = names.map(Name::to_header_name).collect();
            credentials.headers.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
            credentials.headers.dedup();
        }
        credentials
    }

    fn counts_header(&self, name: Name<'_>) -> bool {
        if self.share_credentialed {
            return name == AUTHORIZATION;
        }
        (is_credential_header(name) || self.is_identity_header(name))
            && !self.key_headers.matches(&dashed(name))
    }

    fn is_identity_header(&self, name: Name<'_>) -> bool {
        !self.identity_headers.is_empty() && self.identity_headers.matches(&dashed(name))
    }

    /// The names of the cookies that count as credentials. A route with `bypass_cookies` has listed
    /// its login cookies, and requests with those never get here, so no cookie counts.
    pub(crate) fn login_cookies<'a>(&self, headers: &'a Headers) -> impl Iterator<Item = &'a [u8]> {
        let counts = |&(name, pair): &(&[u8], &[u8])| {
            self.bypass_cookies.is_empty()
                && !self.key_cookies.matches(name)
                && !is_analytics(name, pair)
        };
        cookies(headers).filter(counts).map(|(name, _)| name)
    }

    /// The headers of `request` that an anonymous fetch keeps: `Host`, `Accept*`, those in the key,
    /// and those in `vary`.
    pub fn anonymous_headers(&self, request: &Headers, vary: &[HeaderName]) -> Headers {
        let varied: HashSet<_> = vary.iter().map(|name| dashed(name.into())).collect();
        let is_kept = |name: Name<'_>| {
            name == HOST
                || (name.starts_with("accept") && !is_credential_header(name))
                || self.key_headers.matches(&dashed(name))
                || varied.contains(&dashed(name))
        };
        let mut kept: Headers = request.iter().filter(|&(name, _)| is_kept(name)).collect();
        if !kept.contains(COOKIE) {
            let keyed = cookies(request).filter(|(name, _)| self.key_cookies.matches(name));
            if let Some(line) = join_cookies(keyed.map(|(_, pair)| pair)) {
                kept.append(COOKIE, line.as_slice());
            }
        }
        kept
    }
}

/// Whether a request has any credential at all, whatever its route makes of it.
pub fn has_any(headers: &Headers) -> bool {
    has_credential_header(headers) || cookies(headers).any(|(name, pair)| !is_analytics(name, pair))
}

/// Whether a request logs in its connection, as NTLM and Negotiate do (RFC 4559 §6).
pub fn has_connection_auth(headers: &Headers) -> bool {
    headers.get_all(AUTHORIZATION).any(|value| {
        let scheme = value.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        let schemes: [&[u8]; 4] = [b"ntlm", b"negotiate", b"nego2", b"kerberos"];
        schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known))
    })
}

/// Whether a URL is signed in a way that a change of the request would break. A presigned URL of
/// S3 and its like always signs the method, and lists the headers that it signs.
pub fn signs_request(method: &Method, query: &str) -> bool {
    query.split('&').any(|parameter| {
        let name = parameter_name(parameter).to_ascii_lowercase();
        let signs_more_than_host = || !parameter.to_ascii_lowercase().ends_with("=host");
        (method == Method::HEAD && (name.ends_with(b"signature") || name == b"sig"))
            || (name.ends_with(b"-signedheaders") && signs_more_than_host())
    })
}

#[inline]
fn has_credential_header(headers: &Headers) -> bool {
    headers.contains_any(KNOWN_CREDENTIALS) || headers.unknown_names().any(is_credential_header)
}

fn is_credential_header(name: Name<'_>) -> bool {
    if name.is_known() {
        return KNOWN_CREDENTIALS.contains(name);
    }
    // Browsers send these with every request, and searching each would take a tenth of a hit.
    let is_from_browser =
        name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") || name.is("sec-gpc");
    !is_from_browser && is_credential_name(&name.to_lowercase())
}

/// Whether the name of a header or a parameter, in lower case, marks it as a credential.
pub fn is_credential_name(name: &[u8]) -> bool {
    let name = name.strip_suffix(b"user-agent").unwrap_or(name);
    let starts_with_marker = |at: usize| {
        let rest = &name[at..];
        let starts =
            |marker: &&str| marker.as_bytes()[0] == rest[0] && rest.starts_with(marker.as_bytes());
        MARKER_STARTS[usize::from(rest[0] % 32)] >> (rest[1] % 32) & 1 == 1
            && CREDENTIAL_MARKERS.iter().any(starts)
    };
    (0..name.len().saturating_sub(1)).any(starts_with_marker)
        || name.split(|byte| b"-_.".contains(byte)).any(|word| {
            word.len() <= 4 && CREDENTIAL_WORDS.iter().any(|known| known.as_bytes() == word)
        })
}

/// For each first letter of a marker, the second letters that follow it, a bit each. This one
/// lookup rules out most positions in a name.
const MARKER_STARTS: [u32; 32] = {
    let mut starts = [0; 32];
    let mut at = 0;
    while at < CREDENTIAL_MARKERS.len() {
        let marker = CREDENTIAL_MARKERS[at].as_bytes();
        starts[(marker[0] % 32) as usize] |= 1 << (marker[1] % 32);
        at += 1;
    }
    starts
};

fn is_analytics(name: &[u8], pair: &[u8]) -> bool {
    let is_listed = |pattern: &&str| crate::patterns::matches(pattern, name);
    name.starts_with(b"_")
        && ANALYTICS_COOKIES.iter().any(is_listed)
        // Rails calls an application's session `_NAME_session`.
        && !name.ends_with(b"_session")
        // Some origins also split cookies at these, and would find another inside this one.
        && !pair.iter().any(|byte| matches!(byte, b' ' | b'\t' | b','))
}

impl fmt::Display for Credential<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Credential::Header(name) => write!(f, "the header `{}`", name.to_header_name()),
            Credential::Cookie(name) => write!(f, "the cookie `{}`", name.escape_ascii()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    fn counts(rules: &Rules, line: &str) -> bool {
        rules.credentials(&headers(&[line])).next().is_some()
    }

    #[test]
    fn keys_tokens_and_logins_count_in_every_usual_spelling() {
        let names = "authorization x-api-key apikey x_api_key ocp-apim-subscription-key \
                     private-token x-accesstoken x-amz-security-token x-client-secret x-session-id \
                     x-hub-signature-256 signature x-login remote-user x-user-id x-userid x-sid \
                     cf-access-jwt-assertion x-amzn-oidc-data x-ms-client-principal x-auth-request-email \
                     ssl-client-cert x-ssl-client-s-dn x-password";
        for name in names.split(' ') {
            assert!(counts(&Rules::default(), &format!("{name}: x")), "{name}");
        }
    }

    #[test]
    fn what_browsers_and_proxies_add_does_not_count() {
        let names = "user-agent x-device-user-agent sec-fetch-user sec-ch-ua keep-alive traceparent \
                     x-request-id x-requested-with cdn-loop cf-ray x-amzn-trace-id rsc x-inside \
                     next-router-state-tree access-control-request-method x-design k";
        for name in names.split(' ') {
            assert!(!counts(&Rules::default(), &format!("{name}: x")), "{name}");
        }
    }

    #[test]
    fn the_mask_of_known_credentials_agrees_with_their_text() {
        // Cookies are checked one by one, and `Sec-Fetch-User` only says that a user clicked.
        let is_exception = |name: Name<'_>| name == COOKIE || name.is("sec-fetch-user");
        let by_text = KnownNames::matching(|name| {
            is_credential_name(&name.to_lowercase()) && !is_exception(name)
        });
        assert_eq!(by_text, KNOWN_CREDENTIALS);
    }

    #[test]
    fn every_cookie_counts_but_those_of_analytics() {
        let rules = Rules::default();
        assert!(!counts(&rules, "cookie: _ga=GA1.1.2; _ga_AB12=GS1.1; __utmz=1.(direct)|a=b"));
        for cookies in
            ["_ga=1; a=2", "_gateway=1", "_ga_session=1", "_ga=1, id=2", "_ga=1 id=2", "x"]
        {
            assert!(counts(&rules, &format!("cookie: {cookies}")), "{cookies}");
        }
    }

    #[test]
    fn an_anonymous_request_keeps_only_what_chooses_the_response() {
        let rules = Rules {
            key_headers: ["x-region"].into_iter().collect(),
            key_cookies: ["lang"].into_iter().collect(),
            ..Rules::default()
        };
        let kept = ["host: a", "accept-language: de", "x-region: eu", "x_theme: dark"];
        let dropped = ["cookie: id=1; lang=de", "x-api-key: k", "accept-token: t", "referer: b"];
        let request = headers(&[&kept[..], &dropped[..]].concat());

        let anonymous = rules.anonymous_headers(&request, &[HeaderName::from_static("x-theme")]);

        assert_eq!(anonymous, headers(&[&kept[..], &["cookie: lang=de"]].concat()));
    }
}

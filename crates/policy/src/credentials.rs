//! Recognises the parts of a request by which an origin may know who is asking.
//!
//! A credential that is missed here can hand one user's page to everyone. One that is seen where
//! there is none only costs hits. So the lists lean towards "credential".

use std::fmt;

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderMap, HeaderName, Method};
use twox_hash::XxHash3_64;

use crate::Rules;
use crate::fields::{dashed, is_everyday};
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

/// One credential in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential<'a> {
    /// `Authorization`, or a header with a key, a token or the like.
    Header(&'a HeaderName),
    /// A cookie, by its name.
    Cookie(&'a [u8]),
}

/// The headers in which a request has credentials.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub(crate) cookie: bool,
    /// All but `Cookie`.
    pub(crate) headers: Vec<HeaderName>,
}

impl Credentials {
    pub(crate) fn is_empty(&self) -> bool {
        !self.cookie && self.headers.is_empty()
    }

    /// Whether the header `name` holds any of them.
    pub fn are_in(&self, name: &HeaderName) -> bool {
        if name == COOKIE { self.cookie } else { self.headers.contains(name) }
    }

    /// Whether a cookie, and whether another header, still counts for a response that varies by
    /// the headers for which `is_varied` holds.
    pub(crate) fn counted(&self, is_varied: impl Fn(&HeaderName) -> bool) -> CredentialKinds {
        CredentialKinds {
            cookie: self.cookie && !is_varied(&COOKIE),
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
    pub fn credentials<'a>(&self, headers: &'a HeaderMap) -> impl Iterator<Item = Credential<'a>> {
        let in_headers = headers.keys().filter(|name| self.counts_header(name));
        in_headers
            .map(Credential::Header)
            .chain(self.login_cookies(headers).map(Credential::Cookie))
    }

    /// A hash of the names of the request's credentials, in any order.
    pub fn credential_names(&self, headers: &HeaderMap) -> u64 {
        let hash = |credential| match credential {
            Credential::Header(name) => XxHash3_64::oneshot(name.as_str().as_bytes()),
            Credential::Cookie(name) => XxHash3_64::oneshot(name),
        };
        self.credentials(headers).map(hash).fold(0, u64::wrapping_add)
    }

    #[inline(always)]
    pub(crate) fn counts_header(&self, name: &HeaderName) -> bool {
        if self.share_credentialed {
            return name == AUTHORIZATION;
        }
        is_credential_header(name) && !self.key_headers.matches(dashed(name).as_bytes())
    }

    /// A route with `bypass_cookies` has named its logins, and those never get this far.
    pub(crate) fn login_cookies<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = &'a [u8]> {
        let all = self.bypass_cookies.is_empty().then(|| cookies(headers));
        let counts = |&(name, pair): &(&[u8], &[u8])| {
            !self.key_cookies.matches(name) && !is_analytics(name, pair)
        };
        all.into_iter().flatten().filter(counts).map(|(name, _)| name)
    }

    /// What is left of `request` for a fetch on everybody's behalf: `Host`, `Accept*`, what the key
    /// names, and the headers in `vary`.
    pub fn anonymous_headers(&self, request: &HeaderMap, vary: &[HeaderName]) -> HeaderMap {
        let is_kept = |name: &HeaderName| {
            name == HOST
                || (name.as_str().starts_with("accept") && !is_credential_header(name))
                || self.key_headers.matches(dashed(name).as_bytes())
                || vary.iter().any(|varied| dashed(varied) == dashed(name))
        };
        let mut kept = HeaderMap::new();
        for (name, value) in request.iter().filter(|(name, _)| is_kept(name)) {
            kept.append(name, value.clone());
        }
        if !kept.contains_key(COOKIE) {
            let keyed = cookies(request).filter(|(name, _)| self.key_cookies.matches(name));
            kept.extend(join_cookies(keyed.map(|(_, pair)| pair)).map(|line| (COOKIE, line)));
        }
        kept
    }
}

/// Whether a request has any credential at all, whatever its route makes of it.
pub fn has_any(headers: &HeaderMap) -> bool {
    headers.keys().any(is_credential_header)
        || cookies(headers).any(|(name, pair)| !is_analytics(name, pair))
}

/// Whether a request logs in its connection, as NTLM and Negotiate do (RFC 4559 §6).
pub fn logs_in_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| {
        let scheme = value.as_bytes().split(u8::is_ascii_whitespace).next().unwrap_or_default();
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

#[inline(always)]
fn is_credential_header(name: &HeaderName) -> bool {
    if is_everyday(name) {
        return false;
    }
    let name = name.as_str();
    // Browsers send these with every request, and searching each would take a tenth of a hit.
    let is_usual = name.starts_with("sec-fetch-")
        || name.starts_with("sec-ch-")
        || matches!(name, "priority" | "sec-gpc");
    !is_usual && is_credential_name(name)
}

/// Whether the name of a header or a parameter, in lower case, marks it as a credential.
pub(crate) fn is_credential_name(name: &str) -> bool {
    let name = name.strip_suffix("user-agent").unwrap_or(name);
    let starts_with_marker = |at: usize| {
        let rest = &name.as_bytes()[at..];
        let starts =
            |marker: &&str| marker.as_bytes()[0] == rest[0] && rest.starts_with(marker.as_bytes());
        MARKER_STARTS[usize::from(rest[0] % 32)] >> (rest[1] % 32) & 1 == 1
            && CREDENTIAL_MARKERS.iter().any(starts)
    };
    (0..name.len().saturating_sub(1)).any(starts_with_marker)
        || name.as_bytes().split(|byte| b"-_.".contains(byte)).any(|word| {
            word.len() <= 4 && CREDENTIAL_WORDS.iter().any(|known| known.as_bytes() == word)
        })
}

/// For each first letter of a marker, the second letters that follow it, a bit each. Most places
/// in a name are ruled out by this one look.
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
            Credential::Header(name) => write!(f, "the header `{name}`"),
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

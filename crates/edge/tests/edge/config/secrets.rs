//! No error, warning or printed file shows a secret.

use forestall_testing::assert_says;

use super::{ROUTE, check_text};

const SECRET: &str = "swordfish";
const GENERATED: &str = "8f3a61c0d27b94e5";
const VARIABLES: &[(&str, &str)] = &[
    ("API_TOKEN", SECRET),
    ("PLAIN", SECRET),
    ("DATABASE", "postgres://app:swordfish@db/shop"),
    ("ODD_PASSWORD", "{swordfish} \"/swordfish?"),
    ("STAGE", "production"),
];

fn assert_hidden(output: &str) {
    let output = output.to_lowercase();
    assert!(!output.contains(SECRET) && !output.contains(GENERATED), "{output}");
}

#[test]
fn the_printed_file_hides_them() {
    for keys in [
        "headers.set_request.Authorization = 'swordfish'",
        "headers.set_request.X-Api-Key = 'swordfish'",
        "headers.set_request.Cookie = 'a=swordfish'",
        "headers.set_request.X-Origin-Verify = 'swordfish'",
        "headers.set_request.X-Guard = 'swordfish7'",
        "headers.set_request.X-Guard = 'Bearer swordfish'",
        "headers.set_request.X-Guard = 'v1 ${API_TOKEN}'",
        "headers.set_request.X-Guard = '${UNSET_SECRET:-swordfish}'",
        "headers.set_request.X-Guard = '${DATABASE}'",
        "headers.set_request.X-Guard = 'host=db password=swordfish'",
        "headers.set_request = { X-Key = '${PLAIN}', X-Other = '${PLAIN}' }",
        "headers.set_response.Set-Cookie = 'a=swordfish'",
        "when.header.X-Preview = ['a', 'swordfish']",
        "when.query.preview = { regex = '^swordfish$' }",
        "unless.cookie.preview = 'swordfish'",
        "forward_auth = 'http://127.0.0.1:9091/check?a=1&access_token=swordfish'",
        "[[site.route]]\npath = '/r'\nredirect = 'https://me:a/swordfish@a.test/'",
        "[[site.route]]\npath = '/hook/8f3a61c0d27b94e5'\nrespond = ''",
        "[[site.route]]\npath = '/hook/${API_TOKEN}'\nrespond = ''",
        "[[site.route]]\npath = '/a'\norigin = 'uwsgi://127.0.0.1:1'\ncgi_params.DB_PASS = 'swordfish'",
    ] {
        let printed = check_text(&format!("{ROUTE}{keys}"), VARIABLES).unwrap().printed;

        assert_hidden(&printed);
        assert_says(&printed, "***");
    }
}

#[test]
fn the_printed_file_shows_the_rest() {
    let keys = "
        key_cookies = 'session'
        when.header = { Accept = '*json*', Authorization = true }
        headers.set_request = { X-Stage = '${STAGE}', X-Key = '{header.X-Other-Key}' }
        headers.set_response.Access-Control-Allow-Credentials = 'true'
        headers.set_response.Link = '<https://cdn.test:8443/npm/a@1?v=2>; rel=preload'
        [cache]
        memory = '512MiB'";

    let printed = check_text(&format!("{ROUTE}{keys}"), VARIABLES).unwrap().printed;

    assert!(!printed.contains("***"), "{printed}");
    assert_says(&printed, "X-Stage = \"production\"");
}

#[test]
fn errors_hide_them_and_still_show_the_line_number() {
    for keys in [
        "ttl = '${API_TOKEN}'",
        "ttl = '${PLAIN}'",
        "ttl = '${ODD_PASSWORD}'",
        "ttl = '${UNSET_SECRET:-swordfish}'",
        "ttl = '8f3a61c0d27b94e5'",
        "origin_ca = '${API_TOKEN}'",
        "origin_host = '${DATABASE}'",
        "origin_host = 'me:swordfish@a.test'",
        "headers.set_request.X-Guard = '${ODD_PASSWORD}'",
        "headers.set_request.X-Api-Key = '{swordfish}'",
        "headers.set_request.X-Api-Key = 'swordfish",
        "headers.set_request.X-Api-Key = swordfish",
        "headers = { set_request.Authorization = 'swordfish', wrong = 1 }",
        "headers.set_request = 'Authorization: swordfish'",
        "when.header.X-Preview = { regex = '(swordfish' }",
        "when.header.X-Preview = 'swordfish",
        "forward_auth = 'ftp://me:swordfish@a.test'",
    ] {
        let message = check_text(&format!("{ROUTE}{keys}"), VARIABLES).unwrap_err();

        assert_hidden(&message);
        assert!(message.starts_with("edge.toml:5:"), "{message}");
    }
    let unclosed = format!("{ROUTE}[site.route.when.header]\nX-Preview = 'swordfish");
    assert_hidden(&check_text(&unclosed, VARIABLES).unwrap_err());
    let origin = ROUTE.replace("127.0.0.1:3000", "me:a/${PLAIN}@a.test");
    assert_hidden(&check_text(&origin, VARIABLES).unwrap_err());
}

#[test]
fn warnings_hide_them() {
    let text = "[[site]]\nrespond = ''\n[[site.route]]\npath_regex = '^/'\n\
                [[site.route]]\npath = '/${API_TOKEN}/*'";

    let warnings = check_text(text, VARIABLES).unwrap().warnings;

    assert_hidden(&warnings);
    assert_says(&warnings, "/***/* on any host (line 6) can never match");
}

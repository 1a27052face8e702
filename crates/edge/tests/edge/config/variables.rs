//! Environment variables in the file.

use forestall_testing::assert_says;

use super::{ROUTE, check, check_text, folder_of};
use crate::support::Edge;

#[test]
fn a_variable_may_stand_in_any_value_or_name() {
    let text = r#"
        include = "${STAGE}.toml"
        listen = "${PORT}"
        workers = "${WORKERS:-2}"
        io_uring = "${RING}"
        clients.trusted_proxies = ["192.0.2.1", "${PROXIES[@]}"]
        origins.app = { servers = "${SERVERS[@]}", weights = "${WEIGHTS[@]}" }
        [[site]]
        origin = "app"
        response = [{ location = { "http://${STAGE}/" = "/" } }]
        route = [{ path = "/build", respond = "${PORT}", status = "${STATUS}" }]"#;
    let folder = folder_of(&[("edge.toml", text), ("test.toml", "cache.disk = '${DISK:-0}'")]);
    let variables = [
        ("STAGE", "test"),
        ("PORT", "8081"),
        ("RING", "off"),
        ("PROXIES", "10.0.0.0/8, 10.1.0.0/16"),
        ("SERVERS", "http://127.0.0.1:3000 http://127.0.0.1:3001"),
        ("WEIGHTS", "1,3"),
        ("STATUS", "202"),
    ];

    let printed = check(&folder, &variables).unwrap().printed;

    assert_says(&printed, r#"trusted_proxies = ["192.0.2.1", "10.0.0.0/8", "10.1.0.0/16"]"#);
    assert_says(&printed, r#""http://test/" = "/""#);
    assert_says(&printed, r#"disk = "0""#);
}

#[test]
fn a_value_stays_one_string_whatever_it_holds() {
    let value = "\"'\n[[site]]\nhosts = 'b', ${OTHER} $host \\u0041 # '''";

    let checked = check_text("[[site]]\nrespond = \"${BODY}\"", &[("BODY", value)]).unwrap();

    assert_eq!(checked.routes, 1);
    let escaped = value.replace("${", "$${");
    assert_eq!(checked.merged["site"][0]["respond"].as_str(), Some(&*escaped));
}

#[test]
fn a_mistake_shows_the_line_as_it_was_written() {
    let variables = [("WORD", "soon"), ("ZERO", "0"), ("HOSTS", "a.test,b.test"), ("EMPTY", "")];
    for (keys, expected) in [
        ("ttl = '${UNSET}'", ":5:7: the environment variable UNSET is not set"),
        ("ttl = '${EMPTY}'", ":5:7: the environment variable EMPTY is empty"),
        ("ttl = '${WORD}'", ":5:7: \"${WORD}\" is not a duration"),
        ("ttl = '${WORD}'", "5 | ttl = '${WORD}'"),
        ("priority = '${WORD}'", ":5:12: \"${WORD}\" is not a number"),
        ("priority = '1'", ":5:12: invalid type: string"),
        ("burst = '${ZERO}'", ":5:9: invalid value"),
        ("ttl = ${WORD}", "put a variable in quotes"),
        ("ttl = '${word}'", "a variable is in capitals, as ${WORD} is"),
        ("[[site]]\nhosts = '${HOSTS}'", "if HOSTS is a list, write \"${HOSTS[@]}\""),
        ("cgi_params = { soon = 1, '${WORD}' = 2 }", "this key repeats another"),
    ] {
        assert_says(&check_text(&format!("{ROUTE}{keys}"), &variables).unwrap_err(), expected);
    }
}

#[test]
fn a_name_in_lower_case_gets_a_warning() {
    let text = format!("{ROUTE}headers.set_response.X-Stage = 'at ${{stage}}'");

    assert_eq!(check_text(&text, &[]).unwrap().warnings, "");
    let warnings = check_text(&text, &[("stage", "test")]).unwrap().warnings;
    assert_says(&warnings, "edge.toml:5: ${stage} is plain text");
}

#[test]
fn variables_cannot_grow_the_configuration_without_bound() {
    let large = "x".repeat(1 << 20);
    let growing = |text: &str| check_text(text, &[("LARGE", &large)]).unwrap_err();

    assert_says(&growing(&format!("a = '{}'", "${LARGE}".repeat(17))), "over 16 MiB");
    assert_says(&growing(&format!("a = [{}]", "'${LARGE}',".repeat(128))), "larger than 128 MiB");
}

#[tokio::test]
async fn other_dollar_signs_reach_the_client_as_they_are() {
    let script = "<script>`$${price} ${a.b} ${MAX + 1}`</script>";
    let edge = Edge::configured(&format!(
        "# ${{UNSET}}\n[[site]]\nrespond = '{script}'\n\
         [[site.route]]\npath_regex = '^/escaped$'\nrespond = '$${{HOME}}'"
    ));

    assert_eq!(edge.send("GET", "/", &[], "").await.text(), script);
    assert_eq!(edge.send("GET", "/escaped", &[], "").await.text(), "${HOME}");
}

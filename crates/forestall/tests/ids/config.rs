//! The edge's keys for sets and gates.

use crate::support::*;

const URL: &str = "url = 'http://127.0.0.1:1/sets/things'";
const GATED: &str = "path = '/t/{id}'\nids = 'things'";

#[test]
fn a_gate_that_could_not_work_is_an_error_that_shows_its_line() {
    let home = Home::new();
    let check = |set: &str, route: &str| {
        let site = format!("[[site]]\n[[site.route]]\norigin = 'http://127.0.0.1:1'\n{route}");
        home.write("edge.toml", format!("[ids.things]\n{set}\n{site}"));
        home.run("check --config edge.toml")
    };
    assert_eq!(check(URL, GATED).0, 0);
    assert_eq!(check(URL, "path = '/carts/{_}'\nids = 'things'").0, 0);
    let sets = [
        ("", "missing field `url`"),
        ("url = 'http://127.0.0.1:1'", "not a set's URL"),
        (&format!("{URL}\nmode = 'on'"), "none of shadow, enforce"),
        (&format!("{URL}\nmod = 'enforce'"), "did you mean `mode`?"),
        (&format!("{URL}\nannounce_also = 'x'"), "`announce_also`"),
        (&format!("{URL}\nread_token_file = 'none'"), "check the path"),
    ];
    let routes = [
        ("path = '/t/{id}'\nids = 'thing'", "add [ids.thing]"),
        ("path = '/t/{key}'\nids = 'things'", "call this parameter {id}"),
        ("path = '/{id}/{id}'\nids = 'things'", "twice"),
        ("path = '/t/{id}'\nid_pattern = 'a'", "needs a set"),
        ("path = '/t'\nids = 'things'\nid_pattern = 'a'", "needs an id to gate"),
        (&format!("{GATED}\nid_query = 'id'"), "has an {id} already"),
        (&format!("{GATED}\nid_pattern = 'a)|(.*'"), "not a regular expression"),
        (
            &format!("{GATED}\nid_not_found.headers.CDN-Cache-Control = 'max-age=9'"),
            "no cache may keep it",
        ),
        (&format!("{GATED}\nid_not_found.file = 'none'"), "check the path"),
    ];
    let sets = sets.map(|(set, words)| (check(set, GATED), words));
    for ((status, _, message), words) in
        sets.into_iter().chain(routes.map(|(route, words)| (check(URL, route), words)))
    {
        assert_eq!(status, 1, "{words}");
        assert_says(&message, words);
        assert_says(&message, "edge.toml:");
    }
}

//! A configuration file, in any encoding.
//!
//! It is accepted, or refused by a message that is safe to print and names a line that exists.
//! An input that would have a name resolved, or a file outside its own folder read, is left out.

use std::fs;
use std::net::SocketAddr;

use forestall_edge::config::{Flags, Settings, Source};
use toml::Value;

use super::{Check, Target, assert_printable};
use crate::corpus;

pub(super) const TARGET: Target = Target {
    name: "config",
    sources: &["edge/src/config", "edge/src/route", "setup/src/config"],
    seeds,
    start,
};

/// The keys whose text is neither a file's path nor an address to resolve.
const INERT: &str = "path health_path strip_prefix redirect respond origin servers backups nats \
                     url announce_also origin_host host edge id_pattern path_regex regex \
                     rewrite reroute name php front_controller try_files index";

/// The examples, and the blocks of TOML in the manual.
fn seeds() -> Vec<Vec<u8>> {
    const SITE: &str = "[[site]]\n[[site.route]]\npath = \"/*\"\norigin = \"http://a.test\"\n";
    let mut seeds = Vec::new();
    for path in [corpus::files("examples"), corpus::files("docs")].concat() {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        if path.extension().is_some_and(|ending| ending == "toml") {
            seeds.push(text.clone());
        }
        let blocks = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        seeds.extend(blocks.map(|block| match block {
            _ if block.contains("[[site]]") => block.to_owned(),
            _ if block.contains("[[site.route]]") => format!("[[site]]\n{block}"),
            _ => format!("{block}{SITE}"),
        }));
    }
    seeds.push(format!("\"\\u001b\" = 1\n{SITE}"));
    seeds.push(format!("{SITE}ids = \"\\u001b\""));
    seeds.push(
        "[[site]]\n[[site.route]]\nrespond = \"$${A} ${UNSET:-${ALSO:-a}}\"\npath = \"${UNSET[@]:-/a,/b}\"".into(),
    );
    let utf16 = SITE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    seeds.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

fn start() -> Check {
    let scratch = tempfile::tempdir().unwrap();
    fs::create_dir(scratch.path().join("dist")).unwrap();
    fs::write(scratch.path().join("404.html"), "word").unwrap();
    Box::new(move |input| {
        let path = scratch.path().join("forestall.toml");
        fs::write(&path, input).unwrap();
        let text = forestall_setup::decode_text(&path).unwrap_or_default();
        if text.parse().is_ok_and(|table| !stays_inside("", &Value::Table(table))) {
            return;
        }
        match Settings::new(&Source::File(path.clone()), &Flags::default()) {
            Ok(settings) => assert!(settings.route_count() > 0),
            Err(error) => {
                let message = error.to_string();
                assert_printable(&message);
                let place = message.strip_prefix(&format!("{}:", path.display()));
                let line = place.and_then(|place| place.split(':').next()?.parse::<usize>().ok());
                assert!(line.is_none_or(|line| line <= text.lines().count() + 1), "{message}");
            }
        }
    })
}

fn stays_inside(key: &str, value: &Value) -> bool {
    match value {
        Value::Table(table) => table.iter().all(|(key, value)| stays_inside(key, value)),
        // A table may be written as a list of its values, which then have no keys.
        Value::Array(list) => list.iter().all(|value| {
            let is_path = value.as_str().is_some_and(|text| text.trim().starts_with('/'));
            stays_inside(if is_path { "" } else { key }, value)
        }),
        Value::String(text) => {
            let text = text.trim();
            let has_port = text.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
            let is_name = has_port && text.parse::<SocketAddr>().is_err();
            let is_inert = INERT.split(' ').any(|inert| inert == key);
            // A variable may come to anything.
            let leads_outside = is_name || text.starts_with('/') || text.contains("${");
            !text.contains("..") && (is_inert || !leads_outside)
        }
        _ => true,
    }
}

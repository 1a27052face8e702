//! The page of configuration keys, from the source of the structs that the files are read into.

use std::collections::BTreeMap;

use clap::Command;
use forestall_policy::TRACKING_PARAMETERS;
use forestall_policy::credentials::{ANALYTICS_COOKIES, CREDENTIAL_MARKERS, CREDENTIAL_WORDS};
use syn::{ItemStruct, Type};

use super::definitions::{Definitions, Key, comment, split};
use super::table;

const OPENING: &str = "\
# Configuration keys

[The guide](../configuration.md) shows a whole file, and how it is read. A flag beside a key is one of
`forestall serve`, or in [the publisher's file](#the-publishers-file), of `forestall ids publish`.
";

pub(super) fn page() -> String {
    let root = crate::manual::documented_command();
    let serve = root.find_subcommand("serve").unwrap();
    let publish = root.find_subcommand("ids").unwrap().find_subcommand("publish").unwrap();
    let edge = Tables::read("crates/edge/src/config", serve).describe("The edge's file");
    let publisher = Tables::read("crates/forestall/src/ids", publish);
    let list = |names: &[&str]| format!("`{}`", names.join("`, `"));
    format!(
        "{OPENING}{edge}\n## Tracking parameters\n\n`ignore_tracking` drops {}.\n\n\
         ## Credentials\n\nA header is a [credential](../caching.md#credentials) if its name \
         contains {}, or has {} as a word of its own. `Sec-Fetch-*`, `Sec-CH-*` and `User-Agent` \
         are none.\n\nEvery cookie is one, except {}.\n{}",
        list(TRACKING_PARAMETERS),
        list(CREDENTIAL_MARKERS),
        list(CREDENTIAL_WORDS),
        list(ANALYTICS_COOKIES),
        publisher.describe("The publisher's file")
    )
}

/// The tables of one kind of file, of which the outermost is `File`.
struct Tables<'a> {
    structs: BTreeMap<String, ItemStruct>,
    /// The command whose flags stand for keys.
    command: &'a Command,
}

/// A table, as it is written in the file.
struct TableUse {
    name: String,
    path: String,
    is_repeated: bool,
}

impl<'a> Tables<'a> {
    fn read(folder: &str, command: &'a Command) -> Tables<'a> {
        Tables { structs: Definitions::read(folder).structs, command }
    }

    /// A table that can stand in several places is described at the outermost.
    fn describe(&self, title: &str) -> String {
        let mut tables =
            vec![TableUse { name: "File".into(), path: "".into(), is_repeated: false }];
        let mut sections = BTreeMap::new();
        let mut order = vec![Vec::new()];
        for at in 0.. {
            let Some(table_use) = tables.get(at) else { break };
            let heading = if at == 0 { title.to_owned() } else { table_use.heading() };
            let known = tables.len();
            let text = self.section(at, &mut tables);
            // Inner tables follow the one that holds them.
            let outer: Vec<usize> = order[at].clone();
            order.extend((known..tables.len()).map(|inner| [&outer[..], &[inner]].concat()));
            sections.insert(outer, format!("\n## {heading}\n{text}"));
        }
        sections.into_values().collect()
    }

    /// Describes `tables[at]`, and adds the tables that it is the first to hold.
    fn section(&self, at: usize, tables: &mut Vec<TableUse>) -> String {
        let shape = &self.structs[&tables[at].name];
        let outer = tables[at].path.clone();
        let about = comment(&shape.attrs);
        let mut text = if about.is_empty() { about } else { format!("\n{about}\n") };
        let head = ["Key", "Value", "Default", "Meaning"];
        let mut rows = Vec::new();
        for field in &shape.fields {
            let Key { name: key, heading, meaning, default, flag, is_required } =
                Key::new(shape, field);
            if let Some(heading) = heading {
                text += &format!("{}\n##{heading}\n", table(head, rows.drain(..)));
            }
            let flag = flag.map(|flag| self.flag(&flag));
            let default = match default {
                None if is_required => Some("required".to_owned()),
                default => default,
            };
            let value = self.value(&field.ty, format!("{outer}{key}"), false, tables);
            let key = format!("`{key}`");
            let meaning = meaning.trim_end_matches('.').to_owned();
            rows.push([
                key + &flag.unwrap_or_default(),
                value,
                default.unwrap_or_default(),
                meaning,
            ]);
        }
        text + &table(head, rows)
    }

    fn flag(&self, flag: &str) -> String {
        let exists =
            self.command.get_arguments().any(|it| it.get_long() == flag.strip_prefix("--"));
        assert!(exists, "{flag} is no flag of {}", self.command);
        format!(", `{flag}`")
    }

    /// What is written at `path`, in words.
    fn value(
        &self,
        kind: &Type,
        path: String,
        is_repeated: bool,
        tables: &mut Vec<TableUse>,
    ) -> String {
        let (name, inner) = split(kind);
        match (name.as_str(), &inner[..]) {
            ("Option" | "Spanned", [inner]) => self.value(inner, path, is_repeated, tables),
            ("Vec", [inner]) if split(inner).0.starts_with("NonZero") => "list".to_owned(),
            ("Vec", [inner]) => self.value(inner, path, true, tables),
            ("TextOr", [inner]) => self.value(inner, path, is_repeated, tables) + ", or text",
            ("List", [_]) => "list".to_owned(),
            ("BTreeMap", [_, inner]) => match self.value(inner, path + ".NAME", false, tables) {
                link if link.starts_with('[') => link,
                _ => "table".to_owned(),
            },
            (name, []) if self.structs.contains_key(name) => {
                let at = tables.iter().position(|table_use| table_use.name == name).unwrap_or_else(
                    || {
                        tables.push(TableUse {
                            name: name.to_owned(),
                            path: path + ".",
                            is_repeated,
                        });
                        tables.len() - 1
                    },
                );
                tables[at].link()
            }
            (name, _) => scalar(name).to_owned(),
        }
    }
}

impl TableUse {
    fn heading(&self) -> String {
        let path = self.path.trim_end_matches('.');
        if self.is_repeated { format!("`[[{path}]]`") } else { format!("`[{path}]`") }
    }

    fn link(&self) -> String {
        format!("[{}](#{})", self.heading(), self.path.replace('.', "").to_lowercase())
    }
}

fn scalar(name: &str) -> &'static str {
    match name {
        "Switch" | "bool" => "true or false",
        "Size" | "Disk" | "WriteBudget" => "size",
        "Timeout" | "Lifetime" => "duration",
        "PathBuf" | "LogTarget" => "path",
        "Address" | "AdminPort" => "address",
        "PagesTable" | "Fields" => "table",
        "u16" | "u32" | "i32" | "usize" | "f64" => "number",
        _ if name.starts_with("NonZero") => "number",
        _ => "text",
    }
}

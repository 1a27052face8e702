//! The JSON Schema of the edge's file, from the same structs as the page of keys.
//!
//! It follows draft 7, which every TOML editor reads. It knows keys and the forms of their values.
//! Whether they fit together is for `check` to say.

use forestall_edge::config::{all_site_keys, is_path_key};
use serde_json::{Map, Value, json};
use syn::Type;

use super::definitions::{Definitions, Key, comment, split};

/// The types of `parse_from_text!` that take one of some words.
const CHOICES: &[&str] =
    &["Admission", "Balance", "Challenge", "GateMode", "LogLevel", "MessageFormat", "Satisfy"];

pub(super) fn text() -> String {
    let definitions = Definitions::read("crates/edge/src/config");
    let mut schema = Schema { definitions: &definitions, named: common_forms() };
    let mut root = schema.table("File");
    schema.add_route_keys_to_site();
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["$comment"] = json!("`make reference` writes this file from the code.");
    root["title"] = json!("Forestall's configuration");
    root["definitions"] = schema.named.into();
    root.sort_all_objects();
    format!("{root:#}\n")
}

struct Schema<'a> {
    definitions: &'a Definitions,
    named: Map<String, Value>,
}

impl Schema<'_> {
    fn table(&mut self, name: &str) -> Value {
        let shape = &self.definitions.structs[name];
        let mut table = json!({ "type": "object", "additionalProperties": false });
        let about = comment(&shape.attrs);
        if !about.is_empty() {
            table["description"] = without_links(&about).into();
        }
        let mut required = Vec::new();
        for field in &shape.fields {
            let key = Key::new(shape, field);
            let mut value = self.value(&field.ty, &key.name);
            // Draft 7 ignores whatever stands beside a reference.
            if value.get("$ref").is_some() {
                value = json!({ "allOf": [value] });
            }
            value["description"] = description(&key).into();
            table["properties"][&key.name] = value;
            if key.is_required {
                required.push(key.name);
            }
        }
        if !required.is_empty() {
            table["required"] = required.into();
        }
        table
    }

    fn add_route_keys_to_site(&mut self) {
        let mut site = self.named["SiteTable"].take();
        for key in all_site_keys() {
            if site["properties"].get(key).is_none() {
                site["properties"][key] =
                    json!({ "$ref": format!("#/definitions/RouteTable/properties/{key}") });
            }
        }
        self.named["SiteTable"] = site;
    }

    fn value(&mut self, kind: &Type, key: &str) -> Value {
        let (name, inner) = split(kind);
        match (name.as_str(), &inner[..]) {
            ("Option" | "Spanned", [inner]) => self.value(inner, key),
            ("Vec", [inner]) if split(inner).0.starts_with("NonZero") => {
                or_variable(json!({ "type": "array", "items": self.value(inner, key) }))
            }
            ("Vec", [inner]) => json!({ "type": "array", "items": self.value(inner, key) }),
            ("List", [inner]) => {
                let item = self.value(inner, key);
                json!({ "anyOf": [item, { "type": "array", "items": item }] })
            }
            ("TextOr", [inner]) => {
                json!({ "anyOf": [{ "type": "string" }, self.value(inner, key)] })
            }
            ("BTreeMap", [names, inner]) => {
                let mut map = json!({ "type": "object" });
                map["additionalProperties"] = self.value(inner, key);
                if split(names).0 != "String" {
                    map["propertyNames"] = self.value(names, key);
                }
                map
            }
            (name, []) if let Some(aliased) = self.definitions.aliases.get(name) => {
                self.value(aliased, key)
            }
            (name, []) if self.definitions.structs.contains_key(name) => {
                if !self.named.contains_key(name) {
                    let table = self.table(name);
                    self.named.insert(name.to_owned(), table);
                }
                reference(name)
            }
            (name, _) => self.scalar(name, key),
        }
    }

    fn scalar(&self, name: &str, key: &str) -> Value {
        let choices = || json!({ "enum": self.definitions.choices(name) });
        match name {
            "PathBuf" => {
                assert!(
                    is_path_key(key) || matches!(key, "include" | "error_pages"),
                    "`{key}` is a path; add it to PATH_KEYS in crates/edge/src/config/paths.rs"
                );
                json!({ "type": "string" })
            }
            "String" | "CopiedHeader" | "FieldName" | "HostName" | "ListedHost" | "NamePattern"
            | "Network" | "OriginItem" | "OriginUrl" | "SiteHost" | "StripName"
            | "UpgradeProtocol" | "UrlPath" => json!({ "type": "string" }),
            "Address" | "PhpItem" | "SitePort" => json!({ "type": ["string", "integer"] }),
            "AdminPort" | "ByteRate" | "FieldValue" => {
                json!({ "type": ["string", "integer", "boolean"] })
            }
            "LogTarget" | "Rate" | "RequestIdHeader" => {
                json!({ "anyOf": [{ "type": "string" }, { "const": false }] })
            }
            "LogFormat" => {
                json!({ "anyOf": [{ "enum": ["combined", "json"] }, { "type": "string" }] })
            }
            "Switch" => reference("switch"),
            "Size" | "Disk" | "WriteBudget" => reference("size"),
            "Timeout" => reference("duration"),
            "Lifetime" => json!({ "anyOf": [reference("duration"), { "enum": [0, "0"] }] }),
            "StatusKey" => reference("status"),
            "Wanted" => reference("condition"),
            "Announce" => json!({ "anyOf": [choices(), reference("switch")] }),
            _ if CHOICES.contains(&name) => or_variable(choices()),
            "f64" => or_variable(json!({ "type": "number" })),
            "i32" => or_variable(json!({ "type": "integer" })),
            "u8" | "u16" | "u32" | "u64" | "usize" => {
                or_variable(json!({ "type": "integer", "minimum": 0 }))
            }
            _ if name.starts_with("NonZeroU") => {
                or_variable(json!({ "type": "integer", "minimum": 1 }))
            }
            _ => panic!(
                "the schema does not know the type {name}, of the key `{key}`; add it to CHOICES or \
                 to `scalar` in {}",
                file!()
            ),
        }
    }
}

fn common_forms() -> Map<String, Value> {
    let text = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    let variable = reference("variable");
    let regex = json!({
        "type": "object",
        "properties": { "regex": { "type": "string", "description": "A regular expression." } },
        "required": ["regex"],
        "additionalProperties": false,
    });
    let forms = json!({
        "variable": text(r"\$\{_*[A-Z][A-Z0-9_]*(\[@\])?(\}|:-)"),
        "switch": { "anyOf": [
            { "type": "boolean" },
            text("^([Oo][Nn]|[Oo][Ff][Ff]|true|false)$"),
            variable,
        ] },
        "size": { "anyOf": [
            { "type": "integer", "minimum": 0 },
            text("^ *[0-9][0-9.]* *([KMGTPkmgtp][Ii]?)?[Bb]?(/day)? *$"),
            variable,
        ] },
        "duration": { "anyOf": [text("^( *[0-9][0-9.]* *[A-Za-zµ]+)+ *$"), variable] },
        "status": { "anyOf": [
            { "type": "integer", "minimum": 200, "maximum": 599 },
            text("^([2-5]([0-9]{2}|xx|XX)|any)$"),
            variable,
        ] },
        "condition": { "anyOf": [{ "type": ["string", "integer", "boolean"] }, regex] },
    });
    serde_json::from_value(forms).unwrap()
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn or_variable(form: Value) -> Value {
    json!({ "anyOf": [form, reference("variable")] })
}

fn description(key: &Key) -> String {
    let mut text = without_links(&key.meaning);
    if let Some(default) = &key.default {
        text += &format!(" Default: {}.", without_links(default));
    }
    text
}

/// Keeps each link's text. Its target is relative to the manual, which an editor does not have.
fn without_links(markdown: &str) -> String {
    let mut text = markdown.to_owned();
    while let Some(close) = text.find("](") {
        let mut depth = 0;
        let open = text[..close].rfind(|c| {
            depth += i32::from(c == ']') - i32::from(c == '[');
            depth < 0
        });
        let end = close + text[close..].find(')').unwrap();
        text.replace_range(close..=end, "");
        text.remove(open.unwrap());
    }
    text
}

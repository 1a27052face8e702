//! Reads the source of the structs that configuration files are read into.
//!
//! A field's comment is the key's meaning. It may end in `[default: …]` and then `[flag: …]`, and
//! may begin with a `# Heading` for the keys from there on.

use std::collections::BTreeMap;
use std::fs;

use syn::ext::IdentExt;
use syn::{Attribute, Expr, Field, GenericArgument, Item, ItemStruct, Lit, PathArguments, Type};

use super::{in_repository, take_annotation};

/// What one folder of source files defines.
#[derive(Default)]
pub(super) struct Definitions {
    /// The tables, by their structs' names.
    pub(super) structs: BTreeMap<String, ItemStruct>,
    pub(super) aliases: BTreeMap<String, Type>,
    source: String,
}

/// What a field and its comment say of a key.
pub(super) struct Key {
    pub(super) name: String,
    pub(super) heading: Option<String>,
    pub(super) meaning: String,
    pub(super) default: Option<String>,
    pub(super) flag: Option<String>,
    pub(super) is_required: bool,
}

impl Definitions {
    pub(super) fn read(folder: &str) -> Definitions {
        let mut definitions = Definitions::default();
        let paths = fs::read_dir(in_repository(folder)).unwrap().map(|it| it.unwrap().path());
        for file in paths.filter(|path| path.is_file()) {
            let text = fs::read_to_string(file).unwrap();
            for item in syn::parse_file(&text).unwrap().items {
                match item {
                    Item::Struct(it) if has_serde(&it.attrs, "deny_unknown_fields") => {
                        definitions.structs.insert(it.ident.to_string(), it);
                    }
                    Item::Type(it) => {
                        definitions.aliases.insert(it.ident.to_string(), *it.ty);
                    }
                    _ => {}
                }
            }
            definitions.source += &text;
        }
        definitions
    }

    /// The words that a type of `parse_from_text!` lists in pairs, such as `("on", true)`.
    pub(super) fn choices(&self, name: &str) -> Vec<&str> {
        let start = format!("\n    {name}(text) {{");
        let (_, rest) = self.source.split_once(&start).unwrap_or_default();
        let (body, _) = rest.split_once("\n    }\n").unwrap_or_default();
        let pairs = body.split("(\"").skip(1).filter_map(|pair| pair.split_once("\", "));
        let words: Vec<_> = pairs.map(|(word, _)| word).collect();
        assert!(!words.is_empty(), "`parse_from_text!` has no choices for {name}");
        words
    }
}

impl Key {
    pub(super) fn new(shape: &ItemStruct, field: &Field) -> Key {
        let name = field.ident.as_ref().unwrap().unraw().to_string();
        let text = comment(&field.attrs);
        assert!(!text.is_empty(), "the key {name} of {} needs a comment", shape.ident);
        let (heading, mut meaning) = match text.split_once("  ") {
            Some((heading, rest)) => (Some(heading.to_owned()), rest.to_owned()),
            None => (None, text),
        };
        let flag = take_annotation(&mut meaning, "flag");
        let default = take_annotation(&mut meaning, "default");
        Key { name, heading, meaning, default, flag, is_required: is_required(shape, field) }
    }
}

fn is_required(shape: &ItemStruct, field: &Field) -> bool {
    split(&field.ty).0 != "Option"
        && !has_serde(&shape.attrs, "default")
        && !has_serde(&field.attrs, "default")
}

/// A type's name and its arguments.
pub(super) fn split(kind: &Type) -> (String, Vec<&Type>) {
    let Type::Path(path) = kind else { panic!("a key's type is a path") };
    let last = path.path.segments.last().unwrap();
    let mut inner = Vec::new();
    if let PathArguments::AngleBracketed(list) = &last.arguments {
        inner.extend(list.args.iter().filter_map(|argument| match argument {
            GenericArgument::Type(kind) => Some(kind),
            _ => None,
        }));
    }
    (last.ident.to_string(), inner)
}

fn has_serde(attributes: &[Attribute], word: &str) -> bool {
    let serde = attributes.iter().filter(|it| it.path().is_ident("serde"));
    let mut words = serde.flat_map(|it| it.meta.require_list().unwrap().tokens.clone());
    words.any(|token| token.to_string() == word)
}

/// The doc comment on one line, where a blank line has become two spaces.
pub(super) fn comment(attributes: &[Attribute]) -> String {
    let docs = attributes.iter().filter(|it| it.path().is_ident("doc"));
    let lines = docs.filter_map(|it| match &it.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
        _ => None,
    });
    lines.collect::<Vec<_>>().join(" ")
}

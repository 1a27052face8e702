//! Fills `${NAME}`, `${NAME:-default}` and `${NAME[@]}` into a string.
//!
//! Only a name in capitals is a variable. `${name}` is also a dollar sign before a placeholder,
//! and a JavaScript template in a fixed response.

use std::borrow::Cow;
use std::ffi::OsString;

/// How deep variables may nest in each other's defaults.
const DEPTH_MAX: usize = 8;
const GROWTH_BYTES_MAX: usize = 16 << 20;
const LIST_MARK: &str = "[@]";
const ESCAPE_ADVICE: &str = "for the text itself, write $${";

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A string with its variables filled in.
#[derive(Debug, Default)]
pub(super) struct Expansion {
    pub(super) text: String,
    /// The same with `_` for each variable and each escaped `${`.
    pub(super) literal_text: String,
    pub(super) variables: Vec<Variable>,
    /// The string was `${NAME[@]}`.
    pub(super) is_list: bool,
    /// A name that is not in capitals, and yet seems to be meant as a variable.
    ignored_name: Option<String>,
}

#[derive(Debug)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

/// What stands between `${` and `}`.
struct Reference<'a> {
    name: &'a str,
    is_list: bool,
    default: Option<&'a str>,
}

impl Expansion {
    pub(super) fn new(text: &str, environment: Environment<'_>) -> Result<Expansion, String> {
        Expansion::nested(text, environment, 0)
    }

    /// The items of a list, which commas or white space separate.
    pub(super) fn items(&self) -> impl Iterator<Item = &str> {
        self.text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
    }

    pub(super) fn advice_on_ignored_name(&self) -> Option<String> {
        let name = self.ignored_name.as_ref()?;
        let capitals = name.to_ascii_uppercase();
        Some(format!("${{{name}}} is plain text; a variable is in capitals, as ${{{capitals}}} is"))
    }

    fn nested(text: &str, environment: Environment<'_>, depth: usize) -> Result<Expansion, String> {
        if depth > DEPTH_MAX {
            return Err(format!("defaults may nest {DEPTH_MAX} deep; use fewer variables here"));
        }
        let mut expansion = Expansion::default();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if !starts_with_variable(after) {
                expansion.note_ignored_name(text, after, environment);
                expansion.push_literal(before);
                expansion.push_literal("${");
                rest = after;
                continue;
            }
            // Before a variable, each pair of dollar signs stands for one.
            let literal = before.trim_end_matches('$');
            let dollars = before.len() - literal.len() + 1;
            expansion.push_literal(literal);
            expansion.text += &"$".repeat(dollars / 2);
            expansion.literal_text.push('_');
            if dollars.is_multiple_of(2) {
                expansion.text.push('{');
                rest = after;
                continue;
            }
            let (reference, after) = Reference::parse(after)?;
            if reference.is_list
                && (depth > 0 || expansion.literal_text != "_" || !after.is_empty())
            {
                let name = reference.name;
                return Err(format!("${{{name}[@]}} is a list, so it must be the whole string"));
            }
            expansion.push_variable(&reference, environment, depth)?;
            if expansion.text.len() > text.len() + GROWTH_BYTES_MAX {
                return Err("its variables add over 16 MiB to this string; shorten it".to_owned());
            }
            rest = after;
        }
        expansion.push_literal(rest);
        Ok(expansion)
    }

    fn push_literal(&mut self, text: &str) {
        self.text += text;
        self.literal_text += text;
    }

    /// An empty variable counts as unset: an empty `dir` or an empty secret would open too much.
    fn push_variable(
        &mut self,
        reference: &Reference<'_>,
        environment: Environment<'_>,
        depth: usize,
    ) -> Result<(), String> {
        let name = reference.name;
        let value = match (environment(name), reference.default) {
            (Some(value), _) if !value.is_empty() => value
                .into_string()
                .map_err(|_| format!("the environment variable {name} is not UTF-8"))?,
            (_, Some(default)) => {
                let inner = Expansion::nested(default, environment, depth + 1)?;
                self.variables.extend(inner.variables);
                inner.text
            }
            (Some(_), None) => {
                return Err(format!(
                    "the environment variable {name} is empty; give it a value, or write \
                     ${{{name}:-}} if it may be empty"
                ));
            }
            (None, None) => {
                return Err(format!(
                    "the environment variable {name} is not set; set it, or write \
                     ${{{name}:-default}}; {ESCAPE_ADVICE}{name}}}"
                ));
            }
        };
        self.text += &value;
        self.is_list = reference.is_list;
        self.variables.push(Variable { name: name.to_owned(), value });
        Ok(())
    }

    /// `after` follows a `${` in `text`.
    fn note_ignored_name(&mut self, text: &str, after: &str, environment: Environment<'_>) {
        let (name, rest) = split_name(after);
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return;
        }
        let is_whole_text = text.len() == name.len() + "${}".len();
        let seems_meant = rest.starts_with(":-")
            || rest.starts_with('}') && (is_whole_text || environment(name).is_some());
        if seems_meant {
            self.ignored_name = Some(name.to_owned());
        }
    }
}

impl<'a> Reference<'a> {
    /// `text` follows a `${`. Also returns what follows the `}`.
    fn parse(text: &'a str) -> Result<(Reference<'a>, &'a str), String> {
        let (name, rest) = split_name(text);
        let is_list = rest.starts_with(LIST_MARK);
        let rest = rest.strip_prefix(LIST_MARK).unwrap_or(rest);
        if let Some(after) = rest.strip_prefix('}') {
            return Ok((Reference { name, is_list, default: None }, after));
        }
        match rest.strip_prefix(":-").and_then(split_at_closing_brace) {
            Some((default, after)) => {
                Ok((Reference { name, is_list, default: Some(default) }, after))
            }
            None => Err(format!(
                "a variable is written ${{{name}}} or ${{{name}:-default}}; {ESCAPE_ADVICE}{name}"
            )),
        }
    }
}

/// Writes `text` so that no part of it is read as a variable.
pub fn escape_variables(text: &str) -> Cow<'_, str> {
    if !text.contains("${") {
        return text.into();
    }
    let mut escaped = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        escaped += before;
        if starts_with_variable(after) {
            let dollars = before.len() - before.trim_end_matches('$').len() + 1;
            escaped += &"$".repeat(dollars);
        }
        escaped += "${";
        rest = after;
    }
    (escaped + rest).into()
}

/// Whether `text`, which follows a `${`, is a variable or a mistake in one. An expression such as
/// `${MAX + 1}` or `${URL.host}` is neither.
fn starts_with_variable(text: &str) -> bool {
    let (name, rest) = split_name(text);
    let is_in_capitals = name.trim_start_matches('_').starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(|c: char| c.is_ascii_lowercase());
    let is_expression = rest.starts_with([' ', '.', '(', '[', '+', '*', '/', '?', '|', '&'])
        && !rest.starts_with(LIST_MARK)
        && rest.split('$').next().is_some_and(|own| own.contains('}'));
    is_in_capitals && !is_expression
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Skips pairs of braces, so that a default may hold placeholders and variables.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "{" => depth += 1,
            _ if depth > 0 => depth -= 1,
            _ => return Some((&text[..at], &text[at + 1..])),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<Expansion, String> {
        let set =
            [("A", "a"), ("EMPTY", ""), ("NESTED", "${A}"), ("LIST", "x, y\nz,"), ("low", "l")];
        Expansion::new(text, &|name| set.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    #[test]
    fn variables_and_defaults_are_filled_in_once() {
        for (written, filled) in [
            ("${A}/${A}", "a/a"),
            ("${A:-b}", "a"),
            ("${A:-${UNSET}}", "a"),
            ("${UNSET:-b}", "b"),
            ("${EMPTY:-b}", "b"),
            ("${EMPTY:-}", ""),
            ("${UNSET:-/new{path}}?", "/new{path}?"),
            ("${UNSET:-${EMPTY:-${A}}}", "a"),
            ("${NESTED}", "${A}"),
            ("$${A}", "${A}"),
            ("$$${A}", "$a"),
        ] {
            assert_eq!(expand(written).unwrap().text, filled, "{written}");
        }
    }

    #[test]
    fn other_dollar_signs_stay() {
        for text in ["$5 $$ $A", "^/a$", "`$${price} ${a.b} ${MAX + 1} ${_}`", "/${id}/${1}", "${"]
        {
            let expansion = expand(text).unwrap();
            assert_eq!(expansion.text, text);
            assert_eq!(expansion.ignored_name, None, "{text}");
        }
    }

    #[test]
    fn a_name_in_lower_case_is_noted_if_it_seems_meant_as_a_variable() {
        for text in ["${unset}", "a ${low}", "a ${unset:-b}"] {
            assert!(expand(text).unwrap().ignored_name.is_some(), "{text}");
        }
    }

    #[test]
    fn a_list_is_split_at_commas_and_white_space() {
        assert_eq!(Vec::from_iter(expand("${LIST[@]}").unwrap().items()), ["x", "y", "z"]);
        assert_eq!(Vec::from_iter(expand("${UNSET[@]:-a,b}").unwrap().items()), ["a", "b"]);
        assert!(!expand("${LIST}").unwrap().is_list);
    }

    #[test]
    fn mistakes_say_what_to_write() {
        let deep = "${UNSET:-".repeat(10_000) + &"}".repeat(10_000);
        for (written, advice) in [
            ("${UNSET}", "UNSET is not set"),
            ("${EMPTY}", "${EMPTY:-} if it may be empty"),
            ("${A", "${A:-default}"),
            ("${A/x/${A}", "${A:-default}"),
            ("${A:b}", "${A:-default}"),
            ("${A-b}", "${A:-default}"),
            ("${A:?b}", "${A:-default}"),
            ("${A:-b", "${A:-default}"),
            ("a${LIST[@]}", "the whole string"),
            (&deep, "8 deep"),
        ] {
            assert!(expand(written).unwrap_err().contains(advice), "{written:.40}");
        }
    }

    #[test]
    fn any_escaped_text_comes_back() {
        let pieces = ["$", "${", "{", "}", "A", "a", ":-", " "];
        for number in 0..pieces.len().pow(6) {
            let text: String = (0..6).map(|at| pieces[number >> (3 * at) & 7]).collect();
            assert_eq!(expand(&escape_variables(&text)).unwrap().text, text);
        }
    }
}

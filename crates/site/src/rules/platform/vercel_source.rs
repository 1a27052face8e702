//! Turns a `source` of `vercel.json`, in the syntax of path-to-regexp 6, into patterns of ours.

use super::super::pattern::split_name;

/// What the alternatives in one source may multiply to.
const FORMS_MAX: usize = 64;
const UNSUPPORTED: &str = "its source has a regular expression that is not supported; \
                           use :name, :name*, :name+, (.*) or (a|b)";

/// One of the patterns that together match what a source does.
#[derive(Clone, Debug, Default)]
pub(super) struct Form {
    pub(super) path: String,
    /// Each parameter's name, which may be empty, and what stands for it in a target.
    parameters: Vec<(String, String)>,
    /// The next form matches its paths too, but would give a target a trailing slash.
    pub(super) is_covered_by_next: bool,
}

pub(super) fn forms_of(source: &str) -> Result<Vec<Form>, String> {
    let mut forms = vec![Form::default()];
    let mut rest = source.trim();
    if !rest.starts_with('/') {
        forms[0].path.push('/');
    }
    while let Some(first) = rest.chars().next() {
        let named = rest.strip_prefix(':').and_then(split_name);
        if named.is_none() && first != '(' {
            let (text, after) = take_literal(rest).ok_or(UNSUPPORTED)?;
            forms.iter_mut().for_each(|form| form.path.push(text));
            rest = after;
            continue;
        }
        let (name, after) = named.unwrap_or(("", rest));
        let (expression, after) = match after.strip_prefix('(') {
            Some(group) => group.split_once(')').ok_or(UNSUPPORTED)?,
            None => ("", after),
        };
        let (modifier, after) = after.split_at(usize::from(after.starts_with(['*', '+', '?'])));
        let mut longer = Vec::new();
        for form in &forms {
            longer.extend(form.extend(name, expression, modifier, after).ok_or(UNSUPPORTED)?);
        }
        if longer.len() > FORMS_MAX {
            return Err(format!("its source has more than {FORMS_MAX} alternatives"));
        }
        forms = longer;
        rest = after;
    }
    for form in forms.iter_mut().filter(|form| form.path.is_empty()) {
        form.path.push('/');
    }
    Ok(forms)
}

/// Splits `/((?!api/|docs).*)` into `/(.*)`, and the patterns for what it leaves out.
pub(super) fn split_exceptions(source: &str) -> Option<(String, Vec<String>)> {
    let (start, rest) = source.split_once("((?!")?;
    let list = rest.strip_suffix(").*)")?;
    let own_start = literal(start.split(':').next()?)?;
    let patterns = list.split('|').map(|text| {
        let text = literal(text.trim_end_matches(".*"))?;
        Some(format!("{own_start}{text}*"))
    });
    Some((format!("{start}(.*)"), patterns.collect::<Option<_>>()?))
}

impl Form {
    /// The forms after one more parameter, which `after` follows.
    fn extend(
        &self,
        name: &str,
        expression: &str,
        modifier: &str,
        after: &str,
    ) -> Option<Vec<Form>> {
        let with = |start: &str, pattern: &str, value: &str, is_covered_by_next| {
            let mut parameters = self.parameters.clone();
            parameters.push((name.to_owned(), value.to_owned()));
            Form { path: format!("{start}{pattern}"), parameters, is_covered_by_next }
        };
        let path = &*self.path;
        let one = if name.is_empty() {
            format!(":group{}", self.parameters.len() + 1)
        } else {
            format!(":{name}")
        };
        let parent = path.strip_suffix('/');
        let last = parent.filter(|_| matches!(after, "" | "/"));
        Some(match (expression, modifier) {
            (".*", "") => vec![with(path, "*", ":splat", false)],
            ("" | "[^/]+", "") if parent.is_some() => vec![with(path, &one, &one, false)],
            ("", "?") => vec![with(last?, "", "", false), with(path, &one, &one, false)],
            ("" | ".*", "*") => vec![with(last?, "", "", true), with(path, "*", ":splat", false)],
            ("", "+") | (".+", "") if last.is_some() => vec![
                with(path, &one, &one, true),
                with(path, &format!("{one}/*"), &format!("{one}/:splat"), false),
            ],
            ("", _) => return None,
            (_, "") => {
                let texts = expression.trim_start_matches("?:").split('|').map(literal);
                texts
                    .map(|text| Some(with(path, text.as_ref()?, text.as_ref()?, false)))
                    .collect::<Option<_>>()?
            }
            _ => return None,
        })
    }

    /// Replaces each `:name`, `:name*` and `$1` in a destination.
    pub(super) fn fill(&self, destination: &str) -> String {
        let mut filled = String::new();
        let mut rest = destination;
        while let Some(at) = rest.find([':', '$']) {
            filled.push_str(&rest[..at]);
            match self.parameter_at(&rest[at..]) {
                Some((value, after)) => {
                    // An absent parameter takes its slash along.
                    if value.is_empty() && filled.len() > 1 && filled.ends_with('/') {
                        filled.pop();
                    }
                    filled.push_str(value);
                    rest = after;
                }
                None => {
                    filled.push_str(&rest[at..=at]);
                    rest = &rest[at + 1..];
                }
            }
        }
        filled + rest
    }

    /// Whether it has named parameters, and `destination` uses none of them.
    pub(super) fn has_only_unused_names(&self, destination: &str) -> bool {
        let mut uses = destination.match_indices([':', '$']);
        self.parameters.iter().any(|(name, _)| !name.is_empty())
            && uses.all(|(at, _)| self.parameter_at(&destination[at..]).is_none())
    }

    /// The value of the parameter with which `text` starts, and the rest.
    fn parameter_at<'t>(&self, text: &'t str) -> Option<(&str, &'t str)> {
        if let Some(number) = text.strip_prefix('$') {
            let (digit, after) = number.split_at_checked(1)?;
            let (_, value) = self.parameters.get(digit.parse::<usize>().ok()?.checked_sub(1)?)?;
            return Some((value, after));
        }
        let (name, after) = split_name(&text[1..])?;
        let (_, value) = self.parameters.iter().find(|(known, _)| known == name)?;
        let after = after.strip_prefix(['*', '+']).unwrap_or(after);
        Some((value, after.strip_suffix('?').filter(|rest| rest.is_empty()).unwrap_or(after)))
    }
}

/// One character that stands for itself, in their syntax and in ours.
fn take_literal(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    let first = match chars.next()? {
        '\\' => chars.next().filter(|escaped| "./-_()+".contains(*escaped))?,
        special if "*+?:(){}[]|^$".contains(special) => return None,
        plain => plain,
    };
    Some((first, chars.as_str()))
}

fn literal(mut text: &str) -> Option<String> {
    let mut plain = String::new();
    while !text.is_empty() {
        let (first, rest) = take_literal(text)?;
        plain.push(first);
        text = rest;
    }
    Some(plain)
}

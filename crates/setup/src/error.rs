//! Says what is wrong with a configuration, on which line, and what to do.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;

/// A longer line is not quoted.
const QUOTED_CHARS_MAX: usize = 200;

/// Settings that cannot be used. The message is whole: where, what, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// What is wrong, and at which bytes of the configuration.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub(crate) span: Option<Range<usize>>,
    pub(crate) message: String,
}

impl ConfigError {
    /// An error about the whole file.
    pub fn about(path: &Path, why: String) -> ConfigError {
        ConfigError::new(&format!("{}: {why}", path.display()))
    }

    /// A message may quote a key or a value, in which TOML can spell any character.
    fn new(message: &str) -> ConfigError {
        ConfigError(message.replace(|c: char| c.is_control() && c != '\n', " "))
    }
}

impl Problem {
    /// A problem that is not tied to a line.
    pub fn new(message: impl Into<String>) -> Problem {
        Problem { span: None, message: message.into() }
    }

    /// A problem with `value`.
    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Problem {
        Problem { span: Some(value.span()), message: message.into() }
    }

    /// `key` is none of the `known` ones. The message suggests the nearest.
    pub fn unknown_key<T: AsRef<str>>(key: &Spanned<T>, known: &[&str]) -> Problem {
        Problem::at(key, unknown_key_message(key.get_ref().as_ref(), known))
    }

    /// Names the file, whose content is `text`. It quotes the line if `may_quote` allows that.
    pub(crate) fn in_file(
        self,
        path: &Path,
        text: &str,
        may_quote: impl Fn(Range<usize>) -> bool,
    ) -> ConfigError {
        let Some((before, span)) = self.span.and_then(|s| Some((text.get(..s.start)?, s))) else {
            return ConfigError::about(path, self.message);
        };
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let line = text[start..].lines().next().unwrap_or_default();
        let number = before.matches('\n').count() + 1;
        let column = before[start..].chars().count();
        let mut message = format!("{}:{number}:{}: {}", path.display(), column + 1, self.message);
        if let Some(advice) = advice(line, &self.message) {
            message.extend(["; ", advice]);
        }
        if line.chars().count() <= QUOTED_CHARS_MAX && may_quote(start..start + line.len()) {
            let marked =
                text.get(span).and_then(|marked| marked.lines().next()).unwrap_or_default();
            let marks = "^".repeat(marked.chars().count().max(1));
            let line = line.replace(char::is_control, " ");
            message += &format!("\n{number:>5} | {line}\n      | {:column$}{marks}", "");
        }
        ConfigError::new(&message)
    }
}

/// Hints for causes that are hard to see, or that the parser's message does not name.
fn advice(line: &str, message: &str) -> Option<&'static str> {
    if line.contains(['“', '”', '‘', '’', '„']) {
        Some("this line has curly quotes, so retype them as \"")
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{3000}', '\u{feff}']) {
        Some("this line has an invisible character or a no-break space, so retype it")
    } else if line.trim_start().starts_with("```") {
        Some("this is a Markdown fence, so remove it and the one at the end")
    } else if line.contains("${") && !line.contains(['"', '\'']) {
        Some("put a variable in quotes, also for a number: \"${NAME}\"")
    } else if message.contains("expected a sequence") {
        Some("write [[site]] and [[site.route]] with double brackets, and a [[site]] first")
    } else {
        None
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> ConfigError {
        ConfigError::new(&problem.message)
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Problem {
        Problem { span: error.span(), message: error.message().trim().to_owned() }
    }
}

impl serde::de::Error for Problem {
    fn custom<T: Display>(message: T) -> Problem {
        Problem::new(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Problem {
        Problem::new(unknown_key_message(key, known))
    }
}

fn unknown_key_message(key: &str, known: &[&str]) -> String {
    if key == "include" {
        return "`include` is for the top of an edge's file, above its first table".to_owned();
    }
    let typed: String = key.to_ascii_lowercase().replace('-', "_").chars().take(64).collect();
    let distance = |name: &&&str| strsim::damerau_levenshtein(&typed, name);
    match known.iter().min_by_key(distance) {
        Some(name) if distance(&name) <= name.len().div_ceil(3) => {
            format!("unknown key `{key}`; did you mean `{name}`?")
        }
        _ => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_steers_a_terminal() {
        let path = Path::new("edge.toml");
        let why = "unknown key `\u{1b}[2J`";
        let placed = Problem::at(&Spanned::new(0..1, ()), why).in_file(path, "a = 1", |_| true);
        let unplaced = Problem::new(why).in_file(path, "", |_| true);
        for error in [placed, unplaced, Problem::new(why).into()] {
            assert!(error.to_string().contains("unknown key ` [2J`"), "{error:?}");
        }
    }
}

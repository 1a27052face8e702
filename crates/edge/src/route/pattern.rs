//! A route's path: literals, `{parameters}` and globs, matched segment by segment.

use std::str::FromStr;

use forestall_site::{RequestPath, has_other_spellings, is_server_script, uncompressed_name};

use super::path::{fold_case, segments};

/// Two patterns are equal if they differ only in the names of their parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Literal(Vec<u8>),
    /// The texts between its stars, of which there are at least two.
    Glob(Vec<Vec<u8>>),
    /// `{name}`, or a `*` that is not the last segment.
    One,
    /// `**`: any number of segments. A pattern has at most one, so matching never backtracks.
    Many,
    /// A final `*` or `**`: whatever is left, or nothing.
    Rest,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        if !text.starts_with('/') {
            return Err(format!("a path starts with a slash, as in \"/{text}\""));
        }
        if text.contains(['?', '#']) {
            return Err("a route matches the path alone; remove the query or fragment".to_owned());
        }
        let path = RequestPath::parse(text).map_err(|bad| bad.to_string())?;
        let texts: Vec<_> = segments(path.as_bytes()).collect();
        let mut parts = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            parts.push(Segment::parse(text, index + 1 == texts.len())?);
        }
        if parts.iter().filter(|part| matches!(part, Segment::Many | Segment::Rest)).count() > 1 {
            return Err("a path may have one `**` or a final `*`, but not two of them".to_owned());
        }
        Ok(Pattern(parts))
    }
}

impl Pattern {
    /// `path` is normalised: a slash before each segment.
    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        let mut texts = segments(path);
        for (index, part) in self.0.iter().enumerate() {
            match part {
                Segment::Rest => return true,
                Segment::Many => {
                    let mut tail = self.0[index + 1..].iter().rev();
                    return tail
                        .all(|part| texts.next_back().is_some_and(|text| part.matches(text)));
                }
                _ if texts.next().is_some_and(|text| part.matches(text)) => {}
                _ => return false,
            }
        }
        texts.next().is_none()
    }

    pub(super) fn matches_everything(&self) -> bool {
        self.0 == [Segment::Rest]
    }

    /// Whether it matches everything below one folder, as `/api/*` does, and that folder's name
    /// could not be the alias of a file.
    pub(super) fn is_plain_folder(&self) -> bool {
        let is_plain = |part: &Segment| match part {
            Segment::Literal(text) => {
                !text.ends_with(b".html")
                    && !has_other_spellings(text)
                    && uncompressed_name(text).is_none()
            }
            _ => false,
        };
        matches!(&self.0[..], [folders @ .., Segment::Rest] if folders.iter().all(is_plain))
    }

    /// Whether it matches scripts by name, as `/**/*.php` and `/index.php/*` do.
    pub(crate) fn names_a_script(&self) -> bool {
        self.0.iter().any(|part| match part {
            Segment::Literal(text) => is_server_script(text),
            Segment::Glob(texts) => texts.last().is_some_and(|ending| is_server_script(ending)),
            _ => false,
        })
    }

    /// Whether it matches files by their name or extension, as `/dumps/*.sql` does.
    pub(crate) fn names_a_file_ending(&self) -> bool {
        match self.0.last() {
            Some(Segment::Literal(_)) => true,
            Some(Segment::Glob(texts)) => texts.last().is_some_and(|ending| !ending.is_empty()),
            _ => false,
        }
    }

    /// The pattern for paths that have been through [`fold_case`].
    pub(crate) fn folded(&self) -> Pattern {
        let fold_part = |part: &Segment| match part {
            Segment::Literal(text) => Segment::Literal(fold_case(text)),
            Segment::Glob(texts) => {
                Segment::Glob(texts.iter().map(|text| fold_case(text)).collect())
            }
            other => other.clone(),
        };
        Pattern(self.0.iter().map(fold_part).collect())
    }

    /// How specific each segment is. Compared from the left, the greater rank wins.
    pub(crate) fn rank(&self) -> impl Iterator<Item = (u8, usize)> {
        let ranks = self.0.iter().enumerate().map(|(index, part)| match part {
            Segment::Literal(_) => (4, 0),
            Segment::Glob(texts) => (3, texts.iter().map(Vec::len).sum()),
            Segment::One => (2, 0),
            Segment::Many => (1, self.0.len() - index),
            Segment::Rest => (0, 0),
        });
        ranks.chain([(5, 0)])
    }
}

/// Which segment of a matching path a `{parameter}` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    FromStart(usize),
    /// It follows a `**`.
    FromEnd(usize),
}

impl Parameter {
    /// The parameters of a valid pattern, with their names.
    pub(crate) fn all(pattern: &str) -> Vec<(String, Parameter)> {
        let Ok(path) = RequestPath::parse(pattern) else { return Vec::new() };
        let texts: Vec<_> = segments(path.as_bytes()).collect();
        let mut parameters = Vec::new();
        let mut follows_double_star = false;
        for (index, &text) in texts.iter().enumerate() {
            follows_double_star |= text == b"**";
            let [b'{', name @ .., b'}'] = text else { continue };
            let parameter = if follows_double_star {
                Parameter::FromEnd(texts.len() - 1 - index)
            } else {
                Parameter::FromStart(index)
            };
            parameters.push((String::from_utf8_lossy(name).into_owned(), parameter));
        }
        parameters
    }

    /// Its text in a normalised path that the pattern matches.
    pub(crate) fn capture(self, path: &[u8]) -> Option<&[u8]> {
        match self {
            Parameter::FromStart(index) => segments(path).nth(index),
            Parameter::FromEnd(index) => segments(path).nth_back(index),
        }
    }
}

impl Segment {
    fn parse(text: &[u8], is_last: bool) -> Result<Segment, &'static str> {
        match text {
            b"*" | b"**" if is_last => Ok(Segment::Rest),
            b"**" => Ok(Segment::Many),
            b"*" => Ok(Segment::One),
            [b'{', name @ .., b'}'] if is_parameter_name(name) => Ok(Segment::One),
            _ if text.contains(&b'{') || text.contains(&b'}') => {
                Err("a parameter is a whole segment, as in \"/products/{id}\"; \
                     for alternatives, write a route for each")
            }
            _ if text.windows(2).any(|pair| pair == b"**") => {
                Err("`**` is a whole segment, as in \"/**/*.php\"")
            }
            _ if text.contains(&b'*') => {
                Ok(Segment::Glob(text.split(|&byte| byte == b'*').map(Vec::from).collect()))
            }
            _ => Ok(Segment::Literal(text.to_vec())),
        }
    }

    fn matches(&self, text: &[u8]) -> bool {
        match self {
            Segment::Literal(literal) => literal == text,
            Segment::Glob(literals) => glob_matches(literals, text),
            _ => true,
        }
    }
}

/// `literals` are the texts between the glob's stars.
fn glob_matches(literals: &[Vec<u8>], text: &[u8]) -> bool {
    let [first, middle @ .., last] = literals else { return false };
    let Some(rest) = text.strip_prefix(&first[..]) else { return false };
    let Some(mut rest) = rest.strip_suffix(&last[..]) else { return false };
    for literal in middle {
        let Some(start) = rest.windows(literal.len()).position(|window| window == literal) else {
            return false;
        };
        rest = &rest[start + literal.len()..];
    }
    true
}

/// Whether `name` may stand between braces, in a pattern or a template.
pub(super) fn is_parameter_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

//! A route's path: literals, `{parameters}` and globs, matched segment by segment.

use std::str::FromStr;

use forestall_site::{RequestPath, has_other_spellings, is_server_script, nfc, uncompressed_name};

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
        let read = |(at, text): (usize, &&[u8])| match **text {
            [b'*'] | [b'*', b'*'] if at + 1 == texts.len() => Ok(Segment::Rest),
            [b'*', b'*'] => Ok(Segment::Many),
            [b'*'] => Ok(Segment::One),
            [b'{', ref name @ .., b'}'] if is_name(name) => Ok(Segment::One),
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
        };
        let parts = texts.iter().enumerate().map(read).collect::<Result<Vec<_>, _>>()?;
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
        for (at, part) in self.0.iter().enumerate() {
            match part {
                Segment::Rest => return true,
                Segment::Many => {
                    let mut tail = self.0[at + 1..].iter().rev();
                    return tail.all(|part| texts.next_back().is_some_and(|t| part.matches(t)));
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

    /// Whether it is all below one folder, as `/api/*` is, whose name no file could have in
    /// another form.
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

    /// Whether it asks for scripts by name, as `/**/*.php` and `/index.php/*` do.
    pub(crate) fn names_a_script(&self) -> bool {
        self.0.iter().any(|part| match part {
            Segment::Literal(text) => is_server_script(text),
            Segment::Glob(texts) => texts.last().is_some_and(|ending| is_server_script(ending)),
            _ => false,
        })
    }

    /// Whether it chooses files by their name or its end, as `/dumps/*.sql` does.
    pub(crate) fn names_an_ending(&self) -> bool {
        match self.0.last() {
            Some(Segment::Literal(_)) => true,
            Some(Segment::Glob(texts)) => texts.last().is_some_and(|ending| !ending.is_empty()),
            _ => false,
        }
    }

    /// The same for paths that have been through [`fold`].
    pub(crate) fn folded(&self) -> Pattern {
        let fold_part = |part: &Segment| match part {
            Segment::Literal(text) => Segment::Literal(fold(text)),
            Segment::Glob(texts) => Segment::Glob(texts.iter().map(|text| fold(text)).collect()),
            other => other.clone(),
        };
        Pattern(self.0.iter().map(fold_part).collect())
    }

    /// Compared from the left, the greater rank is the more specific.
    pub(crate) fn rank(&self) -> impl Iterator<Item = (u8, usize)> {
        let ranks = self.0.iter().enumerate().map(|(at, part)| match part {
            Segment::Literal(_) => (4, 0),
            Segment::Glob(texts) => (3, texts.iter().map(Vec::len).sum()),
            Segment::One => (2, 0),
            Segment::Many => (1, self.0.len() - at),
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
        let read = |(at, text): (usize, &&[u8])| {
            let name = String::from_utf8_lossy(text.strip_prefix(b"{")?.strip_suffix(b"}")?);
            let place = if texts[..at].contains(&&b"**"[..]) {
                Parameter::FromEnd(texts.len() - 1 - at)
            } else {
                Parameter::FromStart(at)
            };
            Some((name.into_owned(), place))
        };
        texts.iter().enumerate().filter_map(read).collect()
    }

    /// Its text in a normalised path that the pattern matches.
    pub(crate) fn capture(self, path: &[u8]) -> Option<&[u8]> {
        match self {
            Parameter::FromStart(at) => segments(path).nth(at),
            Parameter::FromEnd(at) => segments(path).nth_back(at),
        }
    }
}

impl Segment {
    fn matches(&self, text: &[u8]) -> bool {
        match self {
            Segment::Literal(literal) => literal == text,
            Segment::Glob(texts) => glob_matches(texts, text).is_some(),
            _ => true,
        }
    }
}

fn glob_matches(texts: &[Vec<u8>], text: &[u8]) -> Option<()> {
    let [first, middle @ .., last] = texts else { return None };
    let mut rest = text.strip_prefix(&first[..])?.strip_suffix(&last[..])?;
    for wanted in middle {
        rest = &rest[rest.windows(wanted.len()).position(|seen| seen == wanted)? + wanted.len()..];
    }
    Some(())
}

/// In lower case, and in Unicode's NFC.
pub(super) fn fold(text: &[u8]) -> Vec<u8> {
    let normal = nfc(text);
    match str::from_utf8(&normal) {
        Ok(text) if !text.is_ascii() => text.to_lowercase().into_bytes(),
        _ => normal.to_ascii_lowercase(),
    }
}

pub(super) fn segments(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty())
}

fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

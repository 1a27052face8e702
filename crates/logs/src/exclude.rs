//! The patterns of `--exclude`.

use std::str::FromStr;

use memchr::memmem;

/// A path with all that is below it, or a pattern in which `*` stands for any text.
#[derive(Debug, Clone)]
pub struct Exclude {
    /// Each alternative is a pattern, split at its `*`s.
    alternatives: Vec<Vec<Vec<u8>>>,
}

impl FromStr for Exclude {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.starts_with(['/', '*']) {
            return Err("start with / or *, as in /health, '/api/*' or '*.png'".to_owned());
        }
        if text.contains('?') {
            return Err("only the path is matched; remove the query".to_owned());
        }
        // As in a route, `/api/*` covers `/api`, and `/**/` may stand for no folder at all.
        let alternatives = match text.strip_suffix("/*") {
            _ if !text.contains('*') => {
                vec![text.to_owned(), format!("{}/*", text.trim_end_matches('/'))]
            }
            Some(folder) => vec![text.to_owned(), folder.to_owned()],
            None => vec![text.to_owned(), text.replace("/**/", "/")],
        };
        let split = |text: &String| text.split('*').map(Vec::from).collect();
        Ok(Self { alternatives: alternatives.iter().map(split).collect() })
    }
}

impl Exclude {
    pub(super) fn covers(&self, target: &[u8]) -> bool {
        let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
        self.alternatives.iter().any(|parts| match &parts[..] {
            [first, middle @ .., last] => path
                .strip_prefix(&first[..])
                .and_then(|rest| rest.strip_suffix(&last[..]))
                .and_then(|rest| {
                    middle.iter().try_fold(rest, |rest, part| {
                        Some(&rest[memmem::find(rest, part)? + part.len()..])
                    })
                })
                .is_some(),
            whole => whole == [path],
        })
    }
}

//! The other ways in which an origin may read a request's path.
//!
//! The edge sends a path on as it came. A reading that is missing here lets a request past a route
//! to an origin that reads it so.

use forestall_site::ENCODED_SLASH;
use percent_encoding::percent_decode;

/// Each step can double the readings. No honest path comes near this many.
const READINGS_MAX: usize = 64;
/// Of all readings together, so that a long path cannot hold up a worker.
const READINGS_BYTES_MAX: usize = 64 << 10;

type Step = fn(&[u8]) -> Vec<u8>;

/// What some servers do to a path before they decode it.
const BEFORE_DECODING: [Step; 4] = [drop_host, split_at_backslashes, drop_parameters, resolve_dots];
/// And after.
const AFTER_DECODING: [Step; 7] = [
    split_at_encoded_slashes,
    decode_again,
    split_at_backslashes,
    drop_parameters,
    trim_as_windows,
    resolve_dots,
    merge_slashes_and_resolve_dots,
];

/// What a quick look at a path finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// Every server reads it alike.
    Plain,
    /// So does every server to which letter case matters.
    Capitals,
    Unusual,
}

/// A path in every combination of the steps.
#[derive(Debug)]
pub(super) struct Readings {
    /// Decoded. They may have empty segments and dot segments.
    pub(super) paths: Vec<Vec<u8>>,
    /// Some have a `..`.
    pub(super) climbs: bool,
    /// Some have a `..` that the edge does not see, as in `..%2F` or `..;`.
    pub(super) climbs_unseen: bool,
}

impl Spelling {
    #[inline]
    pub(super) fn of(raw: &[u8]) -> Spelling {
        const CAPITAL: u8 = 1;
        const DOT: u8 = 2;
        const UNUSUAL: u8 = 4;
        static CLASSES: [u8; 256] = {
            let mut classes = [0; 256];
            let mut byte = 0;
            while byte < classes.len() {
                classes[byte] = match byte as u8 {
                    b'A'..=b'Z' => CAPITAL,
                    b'.' => DOT,
                    b'%' | b'\\' | b';' | b'$' | 0x80.. => UNUSUAL,
                    _ => 0,
                };
                byte += 1;
            }
            classes
        };
        let found = raw.iter().fold(0, |found, &byte| found | CLASSES[usize::from(byte)]);
        // One dot inside the last segment is the common case, and means nothing to any step.
        let has_unusual_dot = || {
            let mut from_first_dot = raw.iter().skip_while(|&&byte| byte != b'.');
            raw.ends_with(b".") || from_first_dot.any(|&byte| byte == b'/')
        };
        if found & UNUSUAL != 0 || raw.starts_with(b"//") || found & DOT != 0 && has_unusual_dot() {
            Spelling::Unusual
        } else if found & CAPITAL != 0 {
            Spelling::Capitals
        } else {
            Spelling::Plain
        }
    }
}

impl Readings {
    /// `None` if there are too many.
    pub(super) fn of(raw: &[u8]) -> Option<Readings> {
        let mut paths = vec![raw.to_vec()];
        apply(&BEFORE_DECODING, &mut paths)?;
        for path in &mut paths {
            *path = decode(path);
        }
        let seen_climbs = count_climbs(&paths[0]);
        apply(&AFTER_DECODING, &mut paths)?;
        let most_climbs = paths.iter().map(|path| count_climbs(path)).max().unwrap_or(0);
        Some(Readings { paths, climbs: most_climbs > 0, climbs_unseen: most_climbs > seen_climbs })
    }
}

/// The script that PHP runs for a path which goes on after it: `/a.php` for `/a.php/b`.
pub(super) fn script_of(path: &[u8]) -> Option<&[u8]> {
    let at = path.windows(5).position(|five| five.eq_ignore_ascii_case(b".php/"))?;
    Some(&path[..at + ".php".len()])
}

/// Adds what each step makes of each path so far.
fn apply(steps: &[Step], paths: &mut Vec<Vec<u8>>) -> Option<()> {
    for step in steps {
        for at in 0..paths.len() {
            let changed = step(&paths[at]);
            if !paths.contains(&changed) {
                paths.push(changed);
            }
            if paths.len() > READINGS_MAX || paths.len() * paths[0].len() > READINGS_BYTES_MAX {
                return None;
            }
        }
    }
    Some(())
}

/// JavaScript's `new URL("//a/b", base)` has the host `a` and the path `/b`.
fn drop_host(path: &[u8]) -> Vec<u8> {
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    if !path.get(1).is_some_and(is_slash) {
        return path.to_vec();
    }
    let rest = path.iter().copied().skip_while(is_slash).skip_while(|byte| !is_slash(byte));
    [b'/'].into_iter().chain(rest.skip(1)).collect()
}

/// Keeps `%2F` inside its segment, as the edge does.
fn decode(path: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(path.len());
    for segment in segments(path) {
        decoded.push(b'/');
        decoded
            .extend(percent_decode(segment).map(|it| if it == b'/' { ENCODED_SLASH } else { it }));
    }
    decoded
}

/// nginx, WSGI and CGI.
fn split_at_encoded_slashes(path: &[u8]) -> Vec<u8> {
    replace(path, ENCODED_SLASH, b'/')
}

/// An application behind a proxy that has decoded the path already.
fn decode_again(path: &[u8]) -> Vec<u8> {
    percent_decode(path).collect()
}

/// IIS, and JavaScript's `URL`.
fn split_at_backslashes(path: &[u8]) -> Vec<u8> {
    replace(path, b'\\', b'/')
}

/// Tomcat, Jetty and Spring read `/a;x=1/b` as `/a/b`.
fn drop_parameters(path: &[u8]) -> Vec<u8> {
    shorten_segments(path, |segment| segment.split(|&byte| byte == b';').next().unwrap_or_default())
}

/// Windows opens the file `a` for `a.`, `a ` and `a::$DATA`.
fn trim_as_windows(path: &[u8]) -> Vec<u8> {
    shorten_segments(path, |segment| {
        let mut name = segment;
        if name.windows(2).any(|pair| pair == b":$") {
            name = name.split(|&byte| byte == b':').next().unwrap_or_default();
        }
        match name.iter().rposition(|byte| !b". ".contains(byte)) {
            Some(last) => &name[..=last],
            None => name.trim_ascii_end(),
        }
    })
}

/// As RFC 3986 §5.2.4 has it, where a `..` can take an empty segment with it. Express and WSGI do
/// not resolve dots at all.
fn resolve_dots(path: &[u8]) -> Vec<u8> {
    resolve(segments(path))
}

fn merge_slashes_and_resolve_dots(path: &[u8]) -> Vec<u8> {
    if count_climbs(path) == 0 {
        return path.to_vec();
    }
    resolve(segments(path).filter(|segment| !segment.is_empty()))
}

fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in segments {
        match segment {
            b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.insert(0, b"");
    kept.join(&b'/')
}

fn count_climbs(path: &[u8]) -> usize {
    segments(path).filter(|&segment| segment == b"..").count()
}

/// Empty ones included.
fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').skip(1)
}

fn shorten_segments(path: &[u8], shorten: impl Fn(&[u8]) -> &[u8]) -> Vec<u8> {
    let mut shorter = Vec::with_capacity(path.len());
    for segment in segments(path) {
        shorter.push(b'/');
        shorter.extend_from_slice(shorten(segment));
    }
    shorter
}

fn replace(path: &[u8], from: u8, to: u8) -> Vec<u8> {
    path.iter().map(|&byte| if byte == from { to } else { byte }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::pattern::segments;

    #[test]
    fn a_path_that_passes_the_quick_look_has_no_other_reading() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let pieces = ["/", "/", "a", "B", ".", "..", ".php", ";", "\\", "%2F", "%20", "::$DATA"];
        for _ in 0..20_000 {
            let rest = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]);
            let raw: String = ["/"].into_iter().chain(rest).collect();
            if Spelling::of(raw.as_bytes()) != Spelling::Unusual {
                for path in Readings::of(raw.as_bytes()).unwrap().paths {
                    assert!(segments(&path).eq(segments(raw.as_bytes())), "{raw}");
                    assert_eq!(script_of(&path), None, "{raw}");
                }
            }
        }
    }
}

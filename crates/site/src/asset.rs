//! Tells assets from pages, by their names and by how they are asked for.
//!
//! These are guesses. A hash that is seen where there is none keeps a deleted file reachable for a
//! day, so the test is strict for documents and lenient for scripts, styles and fonts.

use http::HeaderMap;
use http::header::{ACCEPT, REFERER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Page,
    /// What a bundler makes.
    Code,
    /// What else a page loads.
    Media,
    Other,
}

/// The kind of a name, and the name without its ending.
fn kind(name: &[u8]) -> (Kind, &[u8]) {
    let Some(dot) = name.iter().rposition(|&byte| byte == b'.' || byte == b'/') else {
        return (Kind::Other, name);
    };
    let (stem, ending) = name.split_at(dot);
    let is = |list: &str| list.split(' ').any(|one| ending.eq_ignore_ascii_case(one.as_bytes()));
    match () {
        () if ending[0] == b'/' => (Kind::Other, name),
        () if is(".html .htm") => (Kind::Page, stem),
        () if is(".map") => (Kind::Code, kind(stem).1),
        () if is(".js .mjs .cjs .css .wasm .woff2 .woff .ttf .otf .eot") => (Kind::Code, stem),
        () if is(".png .jpg .jpeg .gif .webp .avif .svg .ico .json .webmanifest")
            || is(".mp4 .webm .mp3 .ogg .vtt .txt .xml") =>
        {
            (Kind::Media, stem)
        }
        () => (Kind::Other, stem),
    }
}

pub(crate) fn is_page(name: &[u8]) -> bool {
    kind(name).0 == Kind::Page
}

/// Whether its ending is that of something which pages load.
pub fn is_asset(name: &[u8]) -> bool {
    matches!(kind(name).0, Kind::Code | Kind::Media)
}

/// Whether a name looks as if a build tool put a hash of the content into it.
pub(crate) fn has_hash(name: &[u8]) -> bool {
    let (kind, stem) = kind(name);
    let own = stem.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let words = |text| <[u8]>::split(text, |byte| !byte.is_ascii_alphanumeric());
    let is_hex =
        |word: &[u8], length| word.len() >= length && word.iter().all(u8::is_ascii_hexdigit);
    let is_mixed_hex = |word: &[u8]| {
        is_hex(word, 8)
            && word.iter().any(u8::is_ascii_digit)
            && word.iter().any(u8::is_ascii_alphabetic)
    };
    match kind {
        Kind::Page => false,
        Kind::Other => words(own).any(is_mixed_hex),
        Kind::Media => words(stem).any(is_mixed_hex) || tail(own).is_some_and(|t| turns(t) >= 2),
        Kind::Code => {
            words(stem).any(|word| is_hex(word, 5) && word.iter().any(u8::is_ascii_digit))
                || stem.split(|&byte| byte == b'/').any(|part| part.len() > 8 && turns(part) >= 5)
                || tail(own).is_some_and(|tail| {
                    tail.iter().any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
                })
        }
    }
}

/// The eight characters of Base64 or Base32 in which Vite, Rollup and esbuild end a name.
fn tail(name: &[u8]) -> Option<&[u8]> {
    let (before, tail) = name.split_last_chunk::<8>()?;
    let is_base64 = tail.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    (is_base64 && before.last().is_none_or(|byte| b"-._".contains(byte))).then_some(tail)
}

/// How often it turns between small letters, capitals and digits, other than as a word does.
fn turns(text: &[u8]) -> usize {
    let classes: Vec<_> = text
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| (byte.is_ascii_uppercase(), byte.is_ascii_lowercase()))
        .collect();
    classes.windows(2).filter(|pair| pair[0] != pair[1] && !(pair[0].0 && pair[1].1)).count()
}

/// What a browser says that it wants the response for.
fn destination(request: &HeaderMap) -> Option<&[u8]> {
    request.get("sec-fetch-dest").map(|value| value.as_bytes())
}

fn is_document(destination: &[u8]) -> bool {
    matches!(destination, b"document" | b"iframe" | b"frame")
}

/// Whether a page would be a wrong answer to this request, as it is for a script or an image.
pub(crate) fn wants_no_page(name: &[u8], request: &HeaderMap) -> bool {
    match destination(request) {
        Some(destination) if destination != b"empty" => !is_document(destination),
        _ => {
            let accept = request.get(ACCEPT).and_then(|value| value.to_str().ok());
            is_asset(name) && !accept.is_some_and(|types| types.contains("text/html"))
        }
    }
}

/// Whether the request shows that an open page made it.
pub fn is_from_a_page(name: &[u8], request: &HeaderMap) -> bool {
    match destination(request) {
        Some(destination) => destination != b"document",
        None => request.contains_key(REFERER) && is_asset(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_bundlers_make_have_a_hash() {
        for name in [
            "/static/js/main.3f9a1c2e.js",
            "/static/js/main.39481726.chunk.js",
            "/assets/index-BxK3_a-Z.js",
            "/assets/index-DiwrgTda.css",
            "/assets/index-DiwrgTda.js.map",
            "/chunk-QWERTZUI.js",
            "/_nuxt/Cq8zLm0p.js",
            "/_next/static/Xk2pQ9vLm4Rt7sWb1nYc0/_buildManifest.js",
            "/app.abc123.js",
            "/assets/logo-Cq8zLm0p.svg",
            "/static/0c5e7a9d41b2/photo.webp",
            "/model.9f86d081884c.bin",
        ] {
            assert!(has_hash(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn pages_and_the_names_that_people_give_have_none() {
        for name in [
            "/post-3f9a1c2e.html",
            "/app.js",
            "/jquery-3.7.1.min.js",
            "/bootstrap.css",
            "/report-20240101.pdf",
            "/sales-Q3Report.pdf",
            "/IMG_2024.jpg",
            "/photos/20240101-holidays.jpg",
            "/team-MyFamily.png",
            "/LICENSE",
        ] {
            assert!(!has_hash(name.as_bytes()), "{name}");
        }
    }
}

//! Tells assets from pages, by their names and by the request's headers.
//!
//! These are guesses. A hash that is seen where there is none keeps a deleted file reachable for a
//! day, so it is looked for only in scripts, styles and fonts.

use forestall_http1::Headers;
use forestall_http1::name::{ACCEPT, REFERER, SEC_FETCH_DEST};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Page,
    /// A script, a style or a font.
    Code,
    /// Any other subresource, such as an image.
    Media,
    Other,
}

/// The kind of a file, and its name without the extension.
fn kind(name: &[u8]) -> (Kind, &[u8]) {
    let Some(dot) = name.iter().rposition(|&byte| byte == b'.' || byte == b'/') else {
        return (Kind::Other, name);
    };
    let (stem, suffix) = name.split_at(dot);
    let is = |list: &str| list.split(' ').any(|one| suffix.eq_ignore_ascii_case(one.as_bytes()));
    match () {
        () if suffix[0] == b'/' => (Kind::Other, name),
        () if is(".html .htm") => (Kind::Page, stem),
        () if is(".map") => (Kind::Media, stem),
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

/// Whether it is a script, a style or a font.
pub(crate) fn is_code(name: &[u8]) -> bool {
    kind(name).0 == Kind::Code
}

/// Whether its extension is that of a subresource, such as a script or an image.
pub fn is_asset(name: &[u8]) -> bool {
    matches!(kind(name).0, Kind::Code | Kind::Media)
}

/// Whether it is a script, a style or a font, named as if a build tool put a hash into it.
pub(crate) fn is_hashed_code(name: &[u8]) -> bool {
    let (Kind::Code, stem) = kind(name) else { return false };
    let file_name = stem.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_hex = |word: &[u8]| {
        word.len() >= 5
            && word.iter().all(u8::is_ascii_hexdigit)
            && word.iter().any(u8::is_ascii_digit)
    };
    stem.split(|byte| !byte.is_ascii_alphanumeric()).any(is_hex)
        || stem
            .split(|&byte| byte == b'/')
            .any(|part| part.len() > 8 && character_class_changes(part) >= 5)
        || hash_suffix(file_name).is_some_and(|tail| {
            tail.iter().any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        })
}

/// Whether a build tool has certainly named it by its hash, so that its bytes never change. A wrong
/// `true` leaves browsers with an old file for a year, so this is far stricter than the guess above.
pub fn is_certainly_hashed(name: &[u8]) -> bool {
    // Next.js and SvelteKit put nothing else into these folders, and say so in their own headers.
    const HASHED_FOLDERS: [&[u8]; 2] = [b"/_next/static/", b"/_app/immutable/"];
    // Astro and Nuxt end each script's and style's name in these with a hash.
    const BUNDLE_FOLDERS: [&[u8]; 2] = [b"/_astro/", b"/_nuxt/"];
    let is_in = |folder: &&[u8]| memchr::memmem::find(name, folder).is_some();
    let (kind, stem) = kind(name);
    if !matches!(kind, Kind::Code | Kind::Media) {
        return false;
    }
    if HASHED_FOLDERS.iter().any(is_in) {
        return true;
    }
    if kind != Kind::Code {
        return false;
    }
    let file_name = stem.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    // Neither a date nor a version changes between letters and digits so often.
    let is_hex_hash = |word: &[u8]| {
        word.len() >= 8
            && word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            && character_class_changes(word) >= 3
    };
    let words = Vec::from_iter(file_name.split(|byte| b".-".contains(byte)));
    let is_uuid_group = |word: &&[u8]| word.len() == 4 && word.iter().all(u8::is_ascii_hexdigit);
    if words.windows(2).any(|pair| pair.iter().all(is_uuid_group)) {
        return false;
    }
    words.iter().skip(1).any(|word| is_hex_hash(word))
        || hash_suffix(file_name).is_some_and(|tail| {
            let is_word = tail[1..].iter().all(u8::is_ascii_lowercase);
            let has_both_cases =
                tail.iter().any(u8::is_ascii_uppercase) && tail.iter().any(u8::is_ascii_lowercase);
            let is_random = has_both_cases && character_class_changes(tail) >= 4;
            BUNDLE_FOLDERS.iter().any(is_in) && !is_word
                || is_in(&&b"/assets/"[..]) && file_name.len() > tail.len() && is_random
        })
}

/// The eight characters of Base64 or Base32 in which Vite, Rollup and esbuild end a name.
fn hash_suffix(name: &[u8]) -> Option<&[u8]> {
    let (before, tail) = name.split_last_chunk::<8>()?;
    let is_base64 = tail.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let follows_separator = before.last().is_none_or(|byte| b"-._".contains(byte));
    if is_base64 && follows_separator { Some(tail) } else { None }
}

/// How often it switches between lower case, upper case and digits. A capital followed by lower
/// case does not count, since words do that.
fn character_class_changes(text: &[u8]) -> usize {
    let classes: Vec<_> = text
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| (byte.is_ascii_uppercase(), byte.is_ascii_lowercase()))
        .collect();
    classes.windows(2).filter(|pair| pair[0] != pair[1] && !(pair[0].0 && pair[1].1)).count()
}

/// The request's `Sec-Fetch-Dest`.
fn destination(request: &Headers) -> Option<&[u8]> {
    request.get(SEC_FETCH_DEST)
}

fn is_document(destination: &[u8]) -> bool {
    matches!(destination, b"document" | b"iframe" | b"frame")
}

/// Whether a page would be a wrong answer to this request, as it is for a script or an image.
pub(crate) fn expects_non_html(name: &[u8], request: &Headers) -> bool {
    match destination(request) {
        Some(destination) if destination != b"empty" => !is_document(destination),
        _ => {
            let accept = request.get_str(ACCEPT);
            is_asset(name) && !accept.is_some_and(|types| types.contains("text/html"))
        }
    }
}

/// Whether the request shows that an open page made it.
pub fn is_subresource_request(name: &[u8], request: &Headers) -> bool {
    match destination(request) {
        Some(destination) => destination != b"document",
        None => request.contains(REFERER) && is_asset(name),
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
            "/chunk-QWERTZUI.js",
            "/_nuxt/Cq8zLm0p.js",
            "/_next/static/Xk2pQ9vLm4Rt7sWb1nYc0/_buildManifest.js",
            "/app.abc123.js",
            "/fonts/inter-Cq8zLm0p.woff2",
        ] {
            assert!(is_hashed_code(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn a_hash_is_certain_only_where_no_person_would_have_chosen_the_name() {
        for (name, is_certain) in [
            ("/static/js/main.3f9a1c2e.chunk.js", true),
            ("/assets/index-Cq8zLm0p.css", true),
            ("/_astro/index.DiwrgTda.css", true),
            ("/shop/_next/static/media/logo.1a2b3c4d.png", true),
            ("/_app/immutable/chunks/DiwrgTda.js", true),
            ("/_nuxt/builds/latest.json", false),
            ("/assets/app-I18nUtil.js", false),
            ("/assets/app-MyWidget.js", false),
            ("/assets/b2b-i18n.js", false),
            ("/assets/app-es6-i18n.js", false),
            ("/assets/mp3toMP4.js", false),
            ("/_nuxt/manifest.js", false),
            ("/widget-9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d.js", false),
            ("/app.20240101.js", false),
            ("/app-20240101a.js", false),
            ("/3f9a1c2e/app.js", false),
            ("/widgets/3f9a1c2e.js", false),
            ("/avatar-3f9a1c2e.png", false),
            ("/post-3f9a1c2e.html", false),
        ] {
            assert_eq!(is_certainly_hashed(name.as_bytes()), is_certain, "{name}");
        }
    }

    #[test]
    fn documents_and_the_names_that_people_give_are_no_hashed_code() {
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
            "/salaries-2f9a1c2e.pdf",
            "/passport-scan-Jan2024a.jpg",
            "/assets/index-DiwrgTda.js.map",
        ] {
            assert!(!is_hashed_code(name.as_bytes()), "{name}");
        }
    }
}

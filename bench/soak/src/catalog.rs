//! The paths that the sites have. A path's ending decides its size; see `content.rs`.

use std::time::Duration;

use fastrand::Rng;

/// The origin's paths are in this many sections, each with a prefix and a tag.
pub(crate) const SECTIONS: usize = 100;
pub(crate) const ITEMS: &str = "/items";
/// The ids below this exist from the start. Those that are created follow them.
pub(crate) const FIRST_NEW_ID: u64 = 2000;
/// Each query makes another body of these.
pub(crate) const BY_QUERY: [&str; 3] = ["/search.html", "/upload.png", "/upload.bin"];
/// A file above `cache.max_object`, in the folder and in the deployment.
pub(crate) const DISC: &str = "/disc.iso";
/// The origin's files of that size, by section. The first changes often, and the last is private.
pub(crate) const DISCS: [(usize, &str); 4] =
    [(0, "disc.iso"), (9, "disc.iso"), (40, "disc.iso"), (41, PRIVATE_DISC)];
const PRIVATE_DISC: &str = "backup.iso";
/// How long a brief page stays fresh.
pub(crate) const BRIEF: Duration = Duration::from_secs(1);

/// How the origin lets a path be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Page {
    Lasting,
    /// Never served stale, so a soft purge ends it at once.
    Strict,
    Brief,
    /// Mostly served stale while it is refreshed, and for longer while the origin fails.
    Refreshed,
    Translated,
    Private,
    Item,
}

/// What each section has.
pub(crate) const PAGES: [(&str, Page); 12] = [
    ("article.html", Page::Lasting),
    ("style.css", Page::Lasting),
    ("photo.png", Page::Lasting),
    ("icon.png", Page::Lasting),
    ("data.json", Page::Lasting),
    ("price.html", Page::Strict),
    ("ticker.html", Page::Brief),
    ("news.html", Page::Refreshed),
    ("welcome.html", Page::Translated),
    ("account.html", Page::Private),
    ("video.bin", Page::Lasting),
    ("book.txt", Page::Lasting),
];

impl Page {
    pub(crate) fn of(path: &str) -> Page {
        match PAGES.iter().find(|(name, _)| path.ends_with(name)) {
            Some(&(_, page)) => page,
            None if path.starts_with(ITEMS) => Page::Item,
            None if path.ends_with(PRIVATE_DISC) => Page::Private,
            None => Page::Lasting,
        }
    }

    pub(crate) fn cache_control(self) -> &'static str {
        match self {
            Page::Lasting | Page::Translated => "max-age=86400",
            Page::Strict => "max-age=86400, must-revalidate",
            Page::Brief => "max-age=1, must-revalidate",
            Page::Refreshed => "max-age=1, stale-while-revalidate=5, stale-if-error=60",
            Page::Private => "private, max-age=60",
            Page::Item => "no-store",
        }
    }

    /// The request header whose value is the variant.
    pub(crate) fn varies_by(self) -> Option<&'static str> {
        match self {
            Page::Translated => Some("accept-language"),
            Page::Private => Some("cookie"),
            _ => None,
        }
    }
}

/// Low numbers are far more likely, so that some sections stay in memory and others on disk.
pub(crate) fn popular_section(random: &mut Rng) -> usize {
    (random.f64().powi(4) * SECTIONS as f64) as usize
}

pub(crate) fn page(section: usize, name: &str) -> String {
    format!("/{section}/{name}")
}

pub(crate) fn section(section: usize) -> impl Iterator<Item = String> {
    let discs = DISCS.iter().filter(move |disc| disc.0 == section).map(|disc| disc.1);
    PAGES.iter().map(|page| page.0).chain(discs).map(move |name| page(section, name))
}

pub(crate) fn tag(path: &str) -> String {
    format!("section-{}", path.split('/').nth(1).unwrap_or_default())
}

pub(crate) fn item(id: u64) -> String {
    format!("{ITEMS}/{id}")
}

/// The small files that the folder and the deployment may have.
pub(crate) fn small_files() -> Vec<String> {
    let names =
        ["index.html", "about.html", "café menu.html", "main.css", "logo.png", "a/b/c.json"];
    (0..8).flat_map(|folder| names.map(|name| format!("/part{folder}/{name}"))).collect()
}

pub(crate) const LARGE_FILES: [&str; 3] = ["/film.bin", "/part0/talk.bin", "/part1/song.bin"];

/// The script of a deployment, whose name has a hash and so outlasts it.
pub(crate) fn asset(number: u32) -> String {
    format!("/assets/main.3f9a{number:04x}.js")
}

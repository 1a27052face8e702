//! Paths like those of a large generated site: products, articles, documentation and assets.

use std::collections::HashSet;

use fastrand::Rng;

const LOCALES: [&str; 6] = ["en", "de", "fr", "es", "ja", "pt-br"];
const WORDS: &str = "access account active advanced alpine api basic best black blue boots build \
    cache canvas carbon checkout classic client cloud coffee compact config cotton create custom \
    data deploy design desk edge error event fleece garden getting green guide home hooks image \
    install jacket kids kitchen lamp leather light linen manage migrate modern network new office \
    organic outdoor overview pack pattern plan premium query rain release review router running \
    search security server setup shirt shoes slim small smart sport started steel storage stream \
    summer table team testing travel upgrade user vintage water white winter wireless wool";

/// `count` distinct paths of files. The same seed gives the same.
pub(crate) fn site(count: usize, seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let mut paths = vec!["/index.html".to_owned(), "/404.html".to_owned()];
    let mut seen = HashSet::new();
    while paths.len() < count {
        let path = one(&mut random, &words);
        if seen.insert(path.clone()) {
            paths.push(path);
        }
    }
    paths
}

fn one(random: &mut Rng, words: &[&str]) -> String {
    let slug: Vec<_> =
        (0..random.usize(2..=4)).map(|_| words[random.usize(..words.len())]).collect();
    let (slug, section) = (slug.join("-"), words[random.usize(..24)]);
    let (locale, hash) = (LOCALES[random.usize(..LOCALES.len())], random.u32(..));
    match random.usize(..100) {
        0..35 => format!("/{locale}/products/{section}/{slug}-{}.html", hash % 100_000),
        35..55 => format!(
            "/{locale}/blog/{}/{:02}/{slug}/index.html",
            2015 + hash % 12,
            random.u8(1..=12)
        ),
        55..75 => format!("/docs/v{}/{section}/{slug}.html", 1 + hash % 8),
        75..90 => format!("/images/{section}/{slug}-{}w.webp", 320 << (hash % 3)),
        _ => format!("/_next/static/chunks/{section}-{hash:08x}.js"),
    }
}

/// A path that no site has: what scanners try, and near misses of `real`.
pub(crate) fn guess(random: &mut Rng, real: &str) -> String {
    let number = random.u64(..);
    match random.usize(..6) {
        0 => format!("/wp-admin/{number:x}.php"),
        1 => format!("/backup-{number}.zip"),
        2 => format!("/_next/static/chunks/{number:016x}.js"),
        3 => format!("/{number:x}/"),
        4 => format!("{real}.{number:x}"),
        _ => format!("{}{number}", real.trim_end_matches(".html")),
    }
}

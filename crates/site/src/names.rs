//! The paths under which one file can be read. A rule for one of them must apply to the others.

use forestall_policy::coding::Coding;

/// The suffixes of a file's compressed siblings.
pub(crate) const SIBLINGS: [(Coding, &str); 3] =
    [(Coding::Brotli, ".br"), (Coding::Zstd, ".zst"), (Coding::Gzip, ".gz")];

/// A file's own name, then the shorter paths that serve it: `/a/index.html`, `/a/index` and `/a`.
pub fn names_of_file(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let page = file.strip_suffix(b".html");
    let folder = page.and_then(|page| page.strip_suffix(b"/index"));
    [file].into_iter().chain(page).chain(folder)
}

/// The file of which this one would be a compressed sibling: `/a.js` for `/a.js.gz`.
pub fn uncompressed_name(file: &[u8]) -> Option<&[u8]> {
    SIBLINGS.iter().find_map(|(_, suffix)| file.strip_suffix(suffix.as_bytes()))
}

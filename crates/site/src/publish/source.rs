//! The folder that is deployed: its files, their hashes, and its rules.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use forestall_http1::Headers;
use forestall_http1::name::CONTENT_TYPE;
use forestall_policy::coding::{self, COMPRESS_BYTES_MIN};

use super::ignore_list::IgnoreList;
use super::routes::{NextBuild, Routes, read_routes_json};
use super::{Event, PublishError, Report};
use crate::asset::{is_hashed_code, is_page};
use crate::deployment::index::{Entry, IMMUTABLE, KEEP_WHEN_DROPPED, NOT_UTF8, TEXT};
use crate::folder::Listing;
use crate::media_type::has_charset;
use crate::path::nfc;
use crate::rules::RuleFiles;
use crate::unpublished::is_worker_file;
use crate::{
    Charset, File, FolderError, Object, Rules, TEXT_BYTES_MAX, content_coding, media_type,
};

const WARNINGS_MAX: usize = 20;
const FILES_PER_BATCH: usize = 64;
const BUFFER_BYTES: usize = 256 << 10;

/// A site that is ready to be deployed.
#[derive(Debug, Default)]
pub struct Source {
    pub(super) root: PathBuf,
    /// Each file's path in the site, and its real path.
    pub(super) files: Vec<(Vec<u8>, PathBuf)>,
    pub(super) rule_files: RuleFiles,
    rules: Option<Rules>,
    pub(super) unpublished: IgnoreList,
    /// Its application's routes, if the build lists them.
    pub(super) routes: Option<Routes>,
    /// What its author says of it.
    pub message: Option<String>,
    /// The commit that it was built from.
    pub commit: Option<String>,
}

/// A file that has been hashed.
#[derive(Debug)]
pub(super) struct Hashed {
    pub(super) entry: Entry,
    pub(super) path: PathBuf,
}

impl Source {
    /// Lists a folder by the path rules, and checks its `_redirects` and `_headers`. Of a Next.js
    /// build, it takes only the files that are public.
    pub fn read(root: &Path, allowed: &[PathBuf], report: &Report) -> Result<Source, PublishError> {
        if let Some(build) = NextBuild::find(root)? {
            let (listing, routes) = build.read(allowed, report)?;
            let mut source = Source::of_listing(&build.public, listing, report)?;
            source.unpublished.add_guarded(&routes.own_files);
            return Ok(Source { routes: Some(routes), ..source });
        }
        let listing = Listing::of(root, allowed)?;
        let mut routes = read_routes_json(root, report);
        if let Some(routes) = &mut routes {
            routes.build_id = hash_worker(&listing)?;
        }
        Ok(Source { routes, ..Source::of_listing(root, listing, report)? })
    }

    /// Leaves out the files that these patterns match. Each is like a line of `.gitignore`.
    pub fn ignore(&mut self, patterns: &[String]) -> Result<(), PublishError> {
        self.unpublished.set_patterns(patterns)?;
        self.files.retain(|(name, _)| !self.unpublished.matches_pattern(name));
        Ok(())
    }

    /// `root` holds the site's rules.
    fn of_listing(root: &Path, listing: Listing, report: &Report) -> Result<Source, PublishError> {
        let Listing { mut files, skipped, .. } = listing;
        let bad = |error| FolderError::Rules(root.to_owned(), error);
        let unpublished = IgnoreList::read(root).map_err(bad)?;
        if files.iter().any(|(name, _)| name.starts_with(b"/_worker.js")) {
            let why =
                "_worker.js is neither published nor run; give its paths a route to an origin";
            report(Event::Warning(why.to_owned()));
        }
        files.retain(|(name, _)| !unpublished.contains(name));
        let rule_files = RuleFiles::read(root).map_err(bad)?;
        let rules = Rules::parse(&rule_files).map_err(bad)?;
        let skipped = skipped.iter().map(|(link, why)| format!("{link:?} is left out: {why}"));
        warn(skipped.collect(), report);
        if let Some(rules) = &rules {
            let names: HashSet<_> = files.iter().map(|(name, _)| nfc(name)).collect();
            warn(rules.warnings().to_vec(), report);
            warn(
                rules.check_against_files(|path| path.any_name(|name| names.contains(name))),
                report,
            );
        }
        Ok(Source {
            root: root.to_owned(),
            files,
            rule_files,
            rules,
            unpublished,
            ..Source::default()
        })
    }

    /// A site without rules, of files at any paths. Each name begins with a slash.
    pub fn of_files(files: Vec<(Vec<u8>, PathBuf)>) -> Source {
        Source { files, ..Source::default() }
    }

    /// Hashes every file, on all cores.
    pub(super) fn hash(&mut self, report: &Report) -> Result<Vec<Hashed>, PublishError> {
        report(Event::Hashing(self.files.len() as u64));
        let files = Mutex::new(std::mem::take(&mut self.files).into_iter());
        let work = || {
            let mut done = Vec::new();
            let mut buffer = vec![0; BUFFER_BYTES];
            loop {
                let take = |mut files: std::sync::MutexGuard<'_, std::vec::IntoIter<_>>| {
                    files.by_ref().take(FILES_PER_BATCH).collect::<Vec<_>>()
                };
                let batch = files.lock().map(take).unwrap_or_default();
                if batch.is_empty() {
                    return Ok(done);
                }
                let count = batch.len() as u64;
                for (name, path) in batch {
                    let (object, charset) = hash_file(&path, &mut buffer)
                        .map_err(|error| PublishError::File(path.clone(), error))?;
                    let flags = self.flags(&name, object, charset);
                    let file = File { object, modified: 0, until: 0, flags, packed: None };
                    done.push(Hashed { entry: Entry { name, file }, path });
                }
                report(Event::Advanced(count));
            }
        };
        let shares: Result<Vec<_>, PublishError> = thread::scope(|scope| {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|share| share.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        Ok(shares?.into_iter().flatten().collect())
    }

    fn flags(&self, name: &[u8], object: Object, charset: Charset) -> u8 {
        let edits = self.rules.as_ref().map(|rules| rules.edits_of(name)).unwrap_or_default();
        let is_text = || {
            let mut headers = Headers::new();
            match edits.media_type() {
                Some(from_rules) => headers.append(CONTENT_TYPE, from_rules),
                None => headers.append(CONTENT_TYPE, media_type(name, charset).as_bytes()),
            }
            coding::is_text(&headers)
        };
        let is_compressible = (COMPRESS_BYTES_MIN..=TEXT_BYTES_MAX).contains(&object.length)
            && !edits.sets_coding()
            && content_coding(name).is_none()
            && is_text();
        let mut flags = if is_compressible { TEXT } else { 0 };
        if is_hashed_code(name) {
            flags |= KEEP_WHEN_DROPPED;
        } else if edits.is_immutable() && !is_page(name) {
            flags |= KEEP_WHEN_DROPPED | IMMUTABLE;
        }
        if charset == Charset::Other && has_charset(name) {
            flags |= NOT_UTF8;
        }
        flags
    }
}

/// Differs between two builds of `_worker.js`, so that a release of the server alone is a new
/// deployment.
fn hash_worker(listing: &Listing) -> Result<String, PublishError> {
    let mut files = Vec::from_iter(listing.files.iter().filter(|(name, _)| is_worker_file(name)));
    files.sort_unstable();
    let mut hasher = blake3::Hasher::new();
    for (name, path) in files {
        let read = fs::File::open(path).and_then(|file| hasher.update(name).update_reader(file));
        read.map_err(|error| PublishError::File(path.clone(), error))?;
    }
    Ok(hasher.finalize().to_string())
}

fn hash_file(path: &Path, buffer: &mut [u8]) -> io::Result<(Object, Charset)> {
    let mut file = fs::File::open(path)?;
    let mut hasher = blake3::Hasher::new();
    let mut charset = Charset::Utf8;
    loop {
        match file.read(buffer) {
            Ok(0) => break,
            Ok(count) => {
                if hasher.count() == 0 {
                    charset = Charset::of(&buffer[..count]);
                }
                hasher.update(&buffer[..count]);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok((Object { hash: hasher.finalize().into(), length: hasher.count() }, charset))
}

fn warn(mut warnings: Vec<String>, report: &Report) {
    if warnings.len() > WARNINGS_MAX {
        let more = warnings.split_off(WARNINGS_MAX).len();
        warnings.push(format!("and {more} more like that"));
    }
    warnings.into_iter().for_each(|warning| report(Event::Warning(warning)));
}

//! Deploys a one-file change to a large site, beside only reading and hashing its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::Context;

use crate::store::Store;
use crate::{paths, percentile};

const ROUNDS: usize = 7;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 100_000)]
    files: usize,
    /// How many different contents they have. Fewer shorten only the first deploy
    #[arg(long, default_value_t = 2000)]
    contents: usize,
    /// Keep the site's folder here, and use it again
    #[arg(long)]
    keep: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let endpoint =
        std::env::var("FORESTALL_TEST_S3").context("run this under scripts/with-minio")?;
    let home = tempfile::tempdir()?;
    let store = Store::new(home.path(), Some(&format!("s3://sites?endpoint={endpoint}")))?;
    let root = options.keep.clone().unwrap_or(home.path().join("site"));
    let paths = paths::site(options.files, 1);
    for (at, path) in paths.iter().enumerate() {
        let place = root.join(&path[1..]);
        if !place.exists() {
            fs::create_dir_all(place.parent().context("a path has a folder")?)?;
            fs::write(place, page((at % options.contents) as u64))?;
        }
    }
    let began = Instant::now();
    let first = store.deploy_folder("shop", &root)?;
    println!(
        "\nThe first deploy of {} files: {} objects, {:.0} MB, {:.1} s",
        first.files,
        first.uploaded_objects,
        first.uploaded_bytes as f64 / 1e6,
        began.elapsed().as_secs_f64()
    );

    let (mut hashing, mut deploying, mut last, mut bytes) = (Vec::new(), Vec::new(), first, 0);
    for _ in 0..ROUNDS {
        fs::write(root.join("index.html"), page(fastrand::u64(..)))?;
        let began = Instant::now();
        bytes = hash_all(&root)?;
        hashing.push(began.elapsed().as_secs_f64());
        let began = Instant::now();
        last = store.deploy_folder("shop", &root)?;
        deploying.push(began.elapsed().as_secs_f64());
    }
    let [hashing, deploying] = [hashing, deploying].map(|mut times| percentile(&mut times, 0.5));
    println!(
        "A one-file change: {} file in {} objects, {:.0} KB, {deploying:.2} s\n\
         Hashing the {:.0} MB alone: {hashing:.2} s, so the deploy takes {:.2} times that",
        last.uploaded_files,
        last.uploaded_objects,
        last.uploaded_bytes as f64 / 1e3,
        bytes as f64 / 1e6,
        deploying / hashing
    );
    Ok(())
}

/// 2 to 18 KB of markup.
fn page(seed: u64) -> String {
    let links = paths::site(fastrand::Rng::with_seed(seed).usize(25..230), seed);
    links.iter().map(|path| format!("<li><a href=\"{path}\">More</a></li>\n")).collect()
}

/// Walks the folder, and hashes its files with BLAKE3 on all cores. Returns their size.
fn hash_all(root: &Path) -> anyhow::Result<u64> {
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            (if entry.file_type()?.is_dir() { &mut folders } else { &mut files })
                .push(entry.path());
        }
    }
    let hash = |path: &PathBuf| {
        let mut hasher = blake3::Hasher::new();
        std::hint::black_box(hasher.update_reader(fs::File::open(path)?)?.finalize());
        anyhow::Ok(hasher.count())
    };
    let shares = files.chunks(files.len().div_ceil(thread::available_parallelism()?.get()));
    thread::scope(|scope| {
        let work = |share: &'_ [PathBuf]| share.iter().map(hash).sum::<anyhow::Result<u64>>();
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).sum()
    })
}

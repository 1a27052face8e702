//! Serves a real site, to show that the path filter hides no file and stops unknown paths.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;
use url::Url;
use walkdir::WalkDir;

use crate::client::{Client, Protocol, SITE, get_all};
use crate::edge::Edge;
use crate::testbed::{Testbed, need};
use crate::verdicts::Verdicts;

const ROOT: &str = "/usr/share/doc/python3.11/html";
/// Debian links the site's scripts to its own copies here.
const LINKED: &str = "/usr/share/javascript";

const UNKNOWN_PATHS: usize = 100_000;
const READS_MAX: f64 = 10.0;
const READS: &str = "forestall_storage_reads_total";

/// The target of an attribute, or of CSS's `url()`.
const LINK: &str = r#"\b(?:href|src)="([^"]*)"|\burl\(["']?([^"')]*)"#;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Repeats the unknown paths of an earlier run
    #[arg(long)]
    seed: Option<u64>,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    need(&format!("{ROOT}/index.html"), "python3.11-doc")?;
    let edge = Edge::site(testbed, Path::new(ROOT), &["--allow-link", LINKED]).await?;
    let mut crawler = Crawler::new(Client::connect(edge.address, Protocol::Http1).await?)?;

    crawler.follow("/").await?;
    let linked = crawler.compared.len();
    ensure!(linked > 1, "the front page led nowhere");
    let files = servable_paths()?;
    for path in &files {
        crawler.follow(path).await?;
    }

    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    eprintln!("repeat this run with --seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let unknown = (0..UNKNOWN_PATHS).map(|_| near_miss(&files, &mut random));
    let reads_before = edge.counter(READS).await?;
    ensure!(reads_before > 0, "{READS} did not count the crawl, so it would prove nothing");
    get_all(edge.address, unknown, |response| response.expect_status(404)).await?;
    let reads = edge.counter(READS).await? - reads_before;

    let verdict = verdicts.at_most("storage reads", reads as f64, READS_MAX);
    println!("| python3.11-doc | Count | Target |\n|---|--:|---|");
    println!("| Files reached by links, each equal to the file on disk | {linked} | |");
    println!("| Other files, each equal too | {} | |", crawler.compared.len() - linked);
    println!("| Links to files that the package lacks, each a 404 | {} | |", crawler.dead.len());
    println!("| Storage reads for {UNKNOWN_PATHS} unknown paths | {reads} | {verdict} |");
    eprintln!("dead links: {:?}", crawler.dead);
    Ok(())
}

struct Crawler {
    client: Client,
    link: Regex,
    seen: HashSet<Url>,
    compared: HashSet<PathBuf>,
    dead: BTreeSet<String>,
}

impl Crawler {
    fn new(client: Client) -> anyhow::Result<Self> {
        Ok(Self {
            client,
            link: Regex::new(LINK)?,
            seen: HashSet::new(),
            compared: HashSet::new(),
            dead: BTreeSet::new(),
        })
    }

    /// Checks `path`, and all that it leads to within the site.
    async fn follow(&mut self, path: &str) -> anyhow::Result<()> {
        let mut queue = vec![Url::parse(&format!("http://{SITE}{path}"))?];
        while let Some(mut url) = queue.pop() {
            url.set_fragment(None);
            if url.host_str() == Some(SITE) && self.seen.insert(url.clone()) {
                queue.extend(self.visit(&url).await?);
            }
        }
        Ok(())
    }

    /// Compares the response with what is on disk, and returns its links.
    async fn visit(&mut self, url: &Url) -> anyhow::Result<Vec<Url>> {
        let response = self.client.get(&url[url::Position::BeforePath..]).await?;
        let index = if url.path().ends_with('/') { "index.html" } else { "" };
        let file = format!("{ROOT}{}{index}", percent_decode_str(url.path()).decode_utf8()?);
        if !fs::exists(&file)? {
            response.expect_status(404)?;
            self.dead.insert(response.path);
            return Ok(Vec::new());
        }
        let bytes = fs::read(&file).with_context(|| format!("cannot read {file}"))?;
        response.expect_status(200)?.expect_body(&bytes)?;
        let has_links = file.ends_with(".html") || file.ends_with(".css");
        self.compared.insert(file.into());
        if !has_links {
            return Ok(Vec::new());
        }
        let targets =
            self.link.captures_iter(str::from_utf8(&bytes)?).map(|found| found.extract::<1>().1);
        Ok(targets.filter_map(|[target]| url.join(&target.replace("&amp;", "&")).ok()).collect())
    }
}

/// Every file but those whose names start with a dot, which are never served.
fn servable_paths() -> anyhow::Result<Vec<String>> {
    let mut paths = Vec::new();
    let walk = WalkDir::new(ROOT).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let entry = entry?;
        if entry.file_type().is_file() {
            paths.push(format!("/{}", entry.path().strip_prefix(ROOT)?.display()));
        }
    }
    Ok(paths)
}

/// An unknown path beside a real one, in each of the shapes that the path rules tell apart.
fn near_miss(files: &[String], random: &mut fastrand::Rng) -> String {
    let file = &files[random.usize(..files.len())];
    let stem = file.rsplit_once('.').map_or(file.as_str(), |(stem, _)| stem);
    let ending = [".html", ".php", "", "/"][random.usize(..4)];
    format!("{stem}-{:016x}{ending}", random.u64(..))
}

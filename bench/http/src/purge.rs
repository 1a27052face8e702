//! Shows that a purge's cost grows neither with what it covers nor with earlier purges.

use std::time::Instant;

use anyhow::{Context, ensure};
use clap::{ValueEnum, value_parser};
use serde_json::json;

use crate::client::{Protocol, SITE, get_all};
use crate::edge::Edge;
use crate::load::{Expected, Load};
use crate::nginx::Nginx;
use crate::pairs::{Comparison, Run, Schedule, Side};
use crate::testbed::Testbed;
use crate::verdicts::Verdicts;

const PURGE_MILLISECONDS_MAX: f64 = 10.0;
const HIT_RATIO_MAX: f64 = 1.10;

/// How many objects no purge covers. They must stay hits.
const KEPT: u32 = 10_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run one part [default: both]
    #[arg(long)]
    only: Option<Part>,
    /// How many objects share the purged tag
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    objects: u32,
    /// Ask for only every Nth of them before and after the purge
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    check_every: u32,
    /// How many purges come before hits are timed
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    purges: u32,
    #[command(flatten)]
    schedule: Schedule,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The time to purge one huge tag
    Tag,
    /// The cost of hits after many purges
    Hits,
}

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let origin = Nginx::origin(testbed)?;
    let start = || Edge::proxy(testbed, origin.address, &["--memory", "4GiB", "--disk", "0"]);
    if options.only != Some(Part::Hits) {
        let milliseconds = purge_a_tag(&start()?, options).await?;
        let verdict = verdicts.under("purging a tag", milliseconds, PURGE_MILLISECONDS_MAX);
        let checked = options.objects.div_ceil(options.check_every);
        println!("| Objects with the tag | Seen to hit, then to miss | Purge, ms | Target |");
        println!("|--:|--:|--:|---|");
        println!("| {} | {checked} | {milliseconds:.3} | {verdict} |\n", options.objects);
    }
    if options.only != Some(Part::Tag) {
        let comparison = hits_after_purges(testbed, &origin, [start()?, start()?], options).await?;
        let verdict = verdicts.at_most("hits after purges", comparison.ratio, HIT_RATIO_MAX);
        println!("| Purges | Hit after them, µs | Hit without them, µs | Ratio | Range | Target |");
        println!("|--:|--:|--:|--:|--:|---|");
        println!("| {} | {} | {verdict} |", options.purges, comparison.cells());
    }
    Ok(())
}

/// Returns the milliseconds from sending the purge to reading its response.
async fn purge_a_tag(edge: &Edge, options: &Options) -> anyhow::Result<f64> {
    let checked = || tagged("doomed", options.objects).step_by(options.check_every as usize);
    eprintln!("storing {} objects", options.objects);
    expect(edge, tagged("doomed", options.objects), "fwd").await?;
    expect(edge, tagged("kept", KEPT), "fwd").await?;
    expect(edge, checked(), "hit").await.context("not every object was stored")?;

    let mut admin = edge.admin().await?;
    let started = Instant::now();
    edge.purge(&mut admin, json!({ "tags": ["doomed"] })).await?;
    let took = started.elapsed();

    eprintln!("checking that they are gone");
    expect(edge, checked(), "fwd").await.context("an object survived its purge")?;
    expect(edge, tagged("kept", KEPT), "hit").await.context("the purge covered too much")?;
    Ok(took.as_secs_f64() * 1e3)
}

/// One edge timed before and after would also measure the machine's drift. So two edges hold
/// the same objects, one of them gets the purges, and they take turns.
async fn hits_after_purges(
    testbed: &Testbed,
    origin: &Nginx,
    [purged, untouched]: [Edge; 2],
    options: &Options,
) -> anyhow::Result<Comparison> {
    let paths: Vec<_> = tagged("kept", KEPT).collect();
    let expected = Expected { status: 200, body_bytes: paths[0].len() };
    let load = Load::browser(testbed, Protocol::Http1, &paths, expected)?;
    for edge in [&purged, &untouched] {
        expect(edge, paths.clone(), "fwd").await?;
        load.run(edge.address, 1)?;
    }

    eprintln!("sending {} purges", options.purges);
    let mut admin = purged.admin().await?;
    for number in 0..options.purges {
        // Near misses, and prefixes of many lengths, give a lookup the most to do.
        let near = format!("/tagged/kept/{}-{number}", "0".repeat(number as usize % 8));
        let scope = match number % 3 {
            0 => json!({ "urls": [format!("http://{SITE}{near}")] }),
            1 => json!({ "prefixes": [near] }),
            _ => json!({ "tags": [format!("kept-{number}")] }),
        };
        purged.purge(&mut admin, scope).await?;
    }

    // No warm-up follows, so whatever the purges left for hits to do is in the first run.
    eprintln!("hits with the purges / without");
    Comparison::measure(options.schedule.pairs, async |side| {
        let edge = if side == Side::Subject { &purged } else { &untouched };
        let forwarded_before = origin.requests().await?;
        let run = Run::measure(&load, edge.address, edge.process.pid(), options.schedule.seconds)?;
        let misses = origin.requests().await? - forwarded_before - 1;
        ensure!(misses == 0, "{misses} requests missed, though no purge covered them");
        Ok(run)
    })
    .await
}

/// Paths of one length, which the origin answers with that tag.
fn tagged(tag: &str, count: u32) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("/tagged/{tag}/{number:010}"))
}

async fn expect(
    edge: &Edge,
    paths: impl IntoIterator<Item = String>,
    cache_status: &str,
) -> anyhow::Result<()> {
    get_all(edge.address, paths, |response| {
        response
            .expect_status(200)?
            .expect_body(response.path.as_bytes())?
            .expect_cache_status(cache_status)
    })
    .await
}

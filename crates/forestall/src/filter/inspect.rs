//! `forestall filter inspect`: verifies a filter, and compares its measured fill and rate with the
//! planned ones.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use forestall_filter::{GuavaFilter, PortableView, Stats};
use indicatif::HumanCount;
use serde::Serialize;

use super::file::{Filter, FilterFile};
use crate::messages::warn;

#[derive(Debug, Args)]
pub(crate) struct InspectArgs {
    /// A filter in the portable format or Guava's, or - for standard input
    file: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Scripts read these names. What a format does not record is null.
#[derive(Default, Serialize)]
struct Inspection {
    format: &'static str,
    version: Option<String>,
    strategy: Option<&'static str>,
    key_type: Option<&'static str>,
    seed: Option<u64>,
    checksum_verified: bool,
    bytes: usize,
    bits: u64,
    probes: u8,
    planned_keys: Option<u64>,
    planned_rate: Option<f64>,
    fill: f64,
    estimated_keys: Option<u64>,
    false_positive_rate: f64,
    overfilled: bool,
}

pub(super) fn run(arguments: &InspectArgs) -> Result<()> {
    let file = FilterFile::read(&arguments.file)?;
    let mut report = match file.open()? {
        Filter::Portable(view) => Inspection::portable(&view),
        Filter::Guava(filter) => Inspection::guava(&filter),
    };
    report.bytes = file.bytes.len();
    if arguments.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        report.print(&mut io::stdout().lock())?;
    }
    if report.overfilled {
        let name = &file.name;
        warn(format_args!("{name} holds more keys than it was sized for; build a larger one"));
    }
    Ok(())
}

impl Inspection {
    fn portable(view: &PortableView<'_>) -> Self {
        let header = view.header();
        let stats = view.stats();
        Self {
            format: "jsonl",
            version: Some(header.version().to_owned()),
            key_type: Some(header.key_type().name()),
            seed: Some(header.seed()),
            checksum_verified: view.has_checksum(),
            planned_keys: Some(header.planned_keys()),
            planned_rate: Some(header.planned_rate()),
            overfilled: exceeds_plan(&stats, header.planned_keys(), header.planned_rate()),
            ..Self::measured(&stats, header.probes())
        }
    }

    fn guava(filter: &GuavaFilter) -> Self {
        let stats = filter.stats();
        // The plan is not stored, but the probes were rounded from it, which bounds its fill.
        let probes = f64::from(filter.probes());
        let planned_fill_max = 1.0 - 0.5_f64.powf(probes / (probes - 0.5));
        let noise = 1.0 / (stats.bits as f64).sqrt();
        Self {
            format: "guava",
            strategy: Some(filter.strategy().name()),
            overfilled: stats.fill > planned_fill_max + noise,
            ..Self::measured(&stats, filter.probes())
        }
    }

    fn measured(stats: &Stats, probes: u8) -> Self {
        let &Stats { bits, fill, estimated_keys, false_positive_rate, .. } = stats;
        Self { bits, probes, fill, estimated_keys, false_positive_rate, ..Self::default() }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let count = |count: u64| HumanCount(count).to_string();
        let checksum = if self.checksum_verified { "verified" } else { "none in this file" };
        let estimate = self.estimated_keys.map_or("too many to tell".to_owned(), count);
        let rows = [
            ("format", Some(self.format.to_owned())),
            ("version", self.version.as_ref().map(|tag| tag.escape_debug().to_string())),
            ("strategy", self.strategy.map(str::to_owned)),
            ("key type", self.key_type.map(str::to_owned)),
            ("seed", self.seed.map(|seed| seed.to_string())),
            ("checksum", Some(checksum.to_owned())),
            ("bytes", Some(count(self.bytes as u64))),
            ("bits", Some(count(self.bits))),
            ("probes", Some(self.probes.to_string())),
            ("planned keys", self.planned_keys.map(count)),
            ("planned rate", self.planned_rate.map(format_rate)),
            ("fill", Some(format!("{:.1}%", self.fill * 100.0))),
            ("estimated keys", Some(estimate)),
            ("true rate", Some(format_rate(self.false_positive_rate))),
        ];
        rows.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .try_for_each(|(name, value)| writeln!(out, "{name:<16}{value}"))
    }
}

/// Whether a filter holds clearly more keys than planned, and errs clearly more for it.
pub(super) fn exceeds_plan(stats: &Stats, planned_keys: u64, planned_rate: f64) -> bool {
    let planned = planned_keys as f64;
    let has_more =
        stats.estimated_keys.is_none_or(|keys| keys as f64 > planned + 3.0 * planned.sqrt());
    has_more
        && stats.false_positive_rate > (1.25 * planned_rate).min(f64::midpoint(planned_rate, 1.0))
}

/// A percentage of three digits or, where that would be mostly zeros, a power of ten.
pub(super) fn format_rate(rate: f64) -> String {
    if rate == 0.0 {
        "0%".to_owned()
    } else if rate < 1e-5 {
        format!("{rate:.1e}")
    } else {
        let decimals = (-rate.log10()).ceil() as usize;
        format!("{:.decimals$}%", rate * 100.0)
    }
}

//! `forestall filter build`: hashes keys, sizes a filter for them, and writes it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use forestall_filter::{
    Error, GuavaFilter, GuavaHash, GuavaStrategy, KeyType, PortableFilter, PortableHash, Stats,
};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::distinct::{DistinctHashes, Hash};
use super::inspect::{exceeds_plan, format_rate};
use super::keys;
use super::output::Output;
use super::spelling::{Funnel, Key, quote};
use crate::exit::UsageError;
use crate::messages::{print_status, warn};
use forestall_logs::text::{Input, is_standard_stream};

#[derive(Debug, Args)]
pub(crate) struct BuildArgs {
    /// A file with one key on each line, or - for standard input; it may be compressed
    keys: PathBuf,

    /// Where to write the filter, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The wanted false-positive rate: 0.01 is 1%
    #[arg(long, value_name = "P", default_value_t = 0.001, allow_negative_numbers = true)]
    #[arg(value_parser = parse_rate)]
    rate: f64,

    /// Size the filter for this many keys [default: the number of distinct keys]
    #[arg(long, value_name = "N")]
    expect: Option<u64>,

    /// The file format
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,

    /// The hash seed, below 2^53 [default: 0]
    #[arg(long, value_name = "S", help_heading = "With --format jsonl")]
    seed: Option<u64>,

    /// What the keys spell; other spellings of an int or a uuid are then never "absent"
    /// [default: text]
    #[arg(long, value_enum, value_name = "TYPE", help_heading = "With --format jsonl")]
    key: Option<Key>,

    /// The funnel that Java will read the file with [default: utf8]
    #[arg(long, value_enum, help_heading = "With --format guava")]
    funnel: Option<Funnel>,

    /// How hashes become bits [default: mitz64]
    #[arg(long, value_enum, help_heading = "With --format guava")]
    strategy: Option<Strategy>,

    #[command(flatten)]
    input_options: keys::Options,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// The portable format: two lines of JSON, with a checksum
    Jsonl,
    /// What Guava's BloomFilter.writeTo writes
    Guava,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Strategy {
    /// MURMUR128_MITZ_32, for very old readers
    Mitz32,
    /// MURMUR128_MITZ_64
    Mitz64,
}

pub(super) fn run(arguments: &BuildArgs) -> Result<()> {
    let spec = FilterSpec::new(arguments)?;
    let output = Output::new(&arguments.output)?;
    if output.would_replace(&arguments.keys) {
        return Err(
            UsageError("the filter would replace its keys; give -o another name".into()).into()
        );
    }
    // Made before any key is read, so that a wrong setting or folder is refused at once.
    let planned = spec.filter(arguments.expect.unwrap_or(0)).map_err(classify_error)?;
    let scratch = output.scratch()?;

    let (filter, keys) = if let Some(keys) = arguments.expect {
        read_hashes(arguments, spec, |hash| {
            planned.insert(hash);
            Ok(())
        })?;
        (planned, keys)
    } else {
        const SPILL: &str = "cannot keep the keys' hashes on disk, at 16 bytes each; \
                             make room beside the output, or pass --expect";
        let mut hashes = DistinctHashes::new(scratch);
        read_hashes(arguments, spec, |hash| hashes.insert(hash).context(SPILL))?;
        let keys = hashes.count().context(SPILL)?;
        let filter = spec.filter(keys)?;
        hashes.drain(|hash| filter.insert(hash)).context(SPILL)?;
        (filter, keys)
    };

    let (bytes, stats) = filter.finish();
    let name = arguments.output.display();
    output.write(&bytes).with_context(|| format!("cannot write {name}"))?;
    let rate = format_rate(stats.false_positive_rate);
    if stats.fill == 0.0 {
        warn("there were no keys, so the filter says \"absent\" to everything");
    } else if exceeds_plan(&stats, keys, arguments.rate) {
        warn(format_args!("there were more keys than --expect {keys}, so the rate is {rate}"));
    } else if matches!(spec, FilterSpec::Guava { .. })
        && stats.false_positive_rate > 2.0 * arguments.rate
    {
        // Guava has no minimum size, and double hashing is inaccurate in small filters.
        warn(format_args!(
            "a Guava filter this small errs at {rate}, well above --rate; \
             a larger --expect lowers that"
        ));
    }
    if !is_standard_stream(&arguments.output) {
        let noun = if keys == 1 { "key" } else { "keys" };
        let keys = HumanCount(keys);
        let bytes = HumanCount(bytes.len() as u64);
        print_status(format_args!(
            "{name}: {bytes} bytes, sized for {keys} {noun}, false positives {rate}"
        ));
    }
    Ok(())
}

fn read_hashes(
    arguments: &BuildArgs,
    spec: FilterSpec,
    mut take: impl FnMut(Hash) -> Result<()>,
) -> Result<()> {
    let style = ProgressStyle::with_template("reading keys: {bytes} ({bytes_per_sec})")?;
    let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let input = Input::open(&arguments.keys)?.wrap_with(move |bytes| progress.wrap_read(bytes));
    keys::for_each(input, &arguments.input_options, spec.ignores_padding(), |key, location| {
        take(spec.hash(key).with_context(|| location.to_string())?)
    })
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().map_err(|_| "give a number such as 0.001 or 1e-7; 0.01 is 1%")
}

fn classify_error(error: Error) -> anyhow::Error {
    match error {
        Error::OutOfMemory { .. } => error.into(),
        _ => UsageError(error.to_string()).into(),
    }
}

/// All of the filter's parameters except its size.
#[derive(Clone, Copy)]
enum FilterSpec {
    Portable { rate: f64, seed: u64, key_type: KeyType },
    Guava { rate: f64, funnel: Funnel, strategy: GuavaStrategy },
}

impl FilterSpec {
    fn new(arguments: &BuildArgs) -> Result<Self, UsageError> {
        let &BuildArgs { format, rate, seed, key, funnel, strategy, .. } = arguments;
        match format {
            Format::Jsonl if funnel.is_some() || strategy.is_some() => {
                Err(UsageError("--funnel and --strategy need --format guava".into()))
            }
            Format::Guava if seed.is_some() || key.is_some() => Err(UsageError(
                "Guava's format has no seed and no key type; drop --seed and --key".into(),
            )),
            Format::Jsonl => Ok(Self::Portable {
                rate,
                seed: seed.unwrap_or(0),
                key_type: key.unwrap_or_default().into(),
            }),
            Format::Guava => Ok(Self::Guava {
                rate,
                funnel: funnel.unwrap_or_default(),
                strategy: match strategy {
                    Some(Strategy::Mitz32) => GuavaStrategy::Mitz32,
                    Some(Strategy::Mitz64) | None => GuavaStrategy::Mitz64,
                },
            }),
        }
    }

    fn ignores_padding(self) -> bool {
        match self {
            Self::Portable { key_type, .. } => key_type != KeyType::Text,
            Self::Guava { funnel, .. } => funnel.is_numeric(),
        }
    }

    fn hash(self, key: &str) -> Result<Hash> {
        match self {
            Self::Portable { seed, key_type, .. } => {
                let canonical = key_type.canonical(key.as_bytes()).with_context(|| {
                    let key = quote(key);
                    let kind = key_type.name();
                    format!("{key} is not a plainly spelled {kind}; fix it, or use --key text")
                })?;
                Ok(PortableHash::new(&canonical, seed).parts())
            }
            Self::Guava { funnel, .. } => Ok(funnel.hash(key)?.parts()),
        }
    }

    fn filter(self, keys: u64) -> Result<AnyFilter, Error> {
        Ok(match self {
            Self::Portable { rate, seed, key_type } => AnyFilter::Portable(
                PortableFilter::with_capacity(keys, rate, seed)?.with_key_type(key_type),
            ),
            Self::Guava { rate, strategy, .. } => {
                AnyFilter::Guava(GuavaFilter::with_strategy(keys, rate, strategy)?)
            }
        })
    }
}

enum AnyFilter {
    Portable(PortableFilter),
    Guava(GuavaFilter),
}

impl AnyFilter {
    fn insert(&self, (h1, h2): Hash) {
        match self {
            Self::Portable(filter) => filter.insert_hash(PortableHash::from_parts(h1, h2)),
            Self::Guava(filter) => filter.insert_hash(GuavaHash::from_parts(h1, h2)),
        }
    }

    fn finish(self) -> (Vec<u8>, Stats) {
        match self {
            Self::Portable(filter) => (filter.to_bytes(), filter.stats()),
            Self::Guava(filter) => (filter.to_bytes(), filter.stats()),
        }
    }
}

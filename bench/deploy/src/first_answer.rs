//! From a file in the page cache to the first answer, by the filter crate that the edge uses.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};

use crate::path_set::{Format, PathSet};
use crate::store::Store;
use crate::verdicts::Verdicts;
use crate::{paths, percentile, tree};

/// The contenders take turns, so that a busy moment meets them all.
const TURNS: usize = 5;
const FILTER_ROUNDS: usize = 400;

pub(crate) fn run(verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let store = Store::new(home.path(), None)?;
    println!(
        "\n| Paths | Filter, KB | Tree, KB | Filter, ms: median, p99 | `JSON.parse` alone | Node in all | `serde_json` in all |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut judged = Vec::new();
    for (count, tree_rounds) in [(1000, 100), (100_000, 10), (500_000, 4)] {
        let paths = paths::site(count, 1);
        let (filter, tree) =
            (store.deploy_paths(&format!("s{count}"), &paths)?, home.path().join("tree.json"));
        fs::write(&tree, tree::json(&paths))?;
        let path = &paths[count / 2];

        let mut times: [Vec<f64>; 4] = Default::default();
        for _ in 0..TURNS {
            times[0].extend(rounds(FILTER_ROUNDS, &filter, Format::Filter, path)?);
            for [all, parsing] in node(tree_rounds, &tree, path)? {
                times[1].push(parsing);
                times[2].push(all);
            }
            times[3].extend(rounds(tree_rounds, &tree, Format::Tree, path)?);
        }
        let [ours, parse, node, serde] =
            times.each_mut().map(|times| [0.5, 0.99].map(|share| percentile(times, share) * 1e3));
        let [filter_size, tree_size] =
            [filter.metadata()?.len() as f64 / 1e3, tree.metadata()?.len() as f64 / 1e3];
        let cells =
            [ours, parse, node, serde].map(|[median, p99]| format!("{median:.3}, {p99:.3}"));
        println!("| {count} | {filter_size:.0} | {tree_size:.0} | {} |", cells.join(" | "));
        if count == 100_000 {
            let (median, p99, size) =
                (parse[0] / ours[0], parse[1] / ours[1], filter_size / tree_size);
            judged = vec![
                format!("p99 is {:.3} ms; {}", ours[1], verdicts.under("p99", ours[1], 0.5)),
                format!(
                    "{median:.0} times as fast as JSON.parse alone at the median, and {p99:.0} at p99; the time's share is {}",
                    verdicts.at_most("speed", 1.0 / median.min(p99), 1.0 / 200.0)
                ),
                format!(
                    "the file is {size:.3} of the tree; {}",
                    verdicts.at_most("size", size, 0.25)
                ),
            ];
        }
    }
    println!("\nAt 100,000 paths:\n- {}", judged.join("\n- "));
    Ok(())
}

/// The seconds that each round took to read the file, open it and ask it. Freeing is not counted.
fn rounds(count: usize, file: &Path, format: Format, path: &str) -> anyhow::Result<Vec<f64>> {
    let round = |_| {
        let began = Instant::now();
        let paths = PathSet::open(format, fs::read(file)?)?;
        ensure!(paths.may_contain(path), "{path} was not found");
        Ok(began.elapsed().as_secs_f64())
    };
    (0..count).map(round).collect()
}

fn node(count: usize, file: &Path, path: &str) -> anyhow::Result<Vec<[f64; 2]>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/parse.js");
    let output =
        Command::new("node").arg(script).arg(file).args([path, &count.to_string()]).output();
    let output = output.context("cannot run node")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let round = |line: &str| {
        let (all, parsing) = line.split_once(' ').context("node printed something else")?;
        Ok([all.parse()?, parsing.parse()?])
    };
    str::from_utf8(&output.stdout)?.lines().map(round).collect()
}

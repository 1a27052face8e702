//! Draws where the edge's time goes, as a flame graph for each row.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use inferno::collapse::Collapse;
use inferno::collapse::perf::{Folder, Options as Folding};
use inferno::flamegraph::color::MultiPalette;
use inferno::flamegraph::{self, Palette};

use crate::nginx::Nginx;
use crate::perf::{self, Unwind};
use crate::process::output_of;
use crate::rows::RowSelection;
use crate::testbed::Testbed;

/// Enough to reach from any system call back to the worker's loop.
const STACK_BYTES: u16 = 24 << 10;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    rows: RowSelection,
    /// How long each row is sampled
    #[arg(long, value_name = "S", default_value_t = 2)]
    seconds: u32,
    /// Where ROW.svg goes, and ROW.perf for `perf report`
    #[arg(long, value_name = "DIR", default_value = "target/profile")]
    into: PathBuf,
}

pub(crate) async fn run(testbed: &Testbed, options: &Options) -> anyhow::Result<()> {
    fs::create_dir_all(&options.into)?;
    let origin = Nginx::origin(testbed)?;
    for case in options.rows.cases(testbed)? {
        let edge = case.edge(Command::new(&testbed.forestall), testbed, &origin).await?;
        let load = case.load(testbed)?;
        let name = options.into.join(case.row.name()?);
        let samples = name.with_extension("perf");
        let picture = name.with_extension("svg");
        load.run(edge.address, 1)?;
        let unwind = Unwind::Dwarf(STACK_BYTES);
        perf::record(testbed, &edge, &load, options.seconds, unwind, &samples)?;
        case.check_edge(&edge).await?;
        draw(case.title, &samples, &picture)?;
        println!("{}: {}", case.title, picture.display());
    }
    Ok(())
}

fn draw(title: &str, samples: &Path, picture: &Path) -> anyhow::Result<()> {
    let mut command = Command::new("perf");
    let script = output_of(command.args(["script", "--no-inline", "--input"]).arg(samples))?;
    let mut folding = Folding::default();
    let mut stacks = Vec::new();
    folding.annotate_kernel = true;
    Folder::from(folding).collapse(script.as_bytes(), &mut stacks)?;
    let mut drawing = flamegraph::Options::default();
    drawing.title = title.to_owned();
    drawing.subtitle = Some("The kernel is orange, and the edge and its libraries yellow".into());
    drawing.count_name = "ns".to_owned();
    drawing.colors = Palette::Multi(MultiPalette::Java);
    Ok(flamegraph::from_reader(&mut drawing, &stacks[..], File::create(picture)?)?)
}

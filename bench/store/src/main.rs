//! Measures forestall-store. `docs/performance/store.md` gives the method and the results.

mod filters;
mod index;
mod peers;
mod rocksdb;
mod work;

use clap::Parser;

#[derive(Debug, Parser)]
enum Command {
    /// Gets with filters on and off, over eight tables.
    Filters {
        /// Compact the eight tables into one first.
        #[arg(long)]
        one_table: bool,
        #[command(flatten)]
        settings: work::Settings,
    },
    /// Puts and gets beside fjall and RocksDB's db_bench.
    Peers(work::Settings),
    /// Bytes written, space and memory for each key of a large index, with compaction on.
    Index(index::Settings),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Filters { one_table, settings } => {
            filters::run(&work::Work::new(settings), one_table)
        }
        Command::Peers(settings) => peers::run(&work::Work::new(settings)),
        Command::Index(settings) => index::run(&settings),
    }
}

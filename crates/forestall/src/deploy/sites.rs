//! `forestall sites`.

use forestall_site::{SiteName, publish};

use super::{StoreFlags, block_on, text};
use crate::exit::CommandResult;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Sites {
    /// List a store's sites, and what is live on each
    List(List),
    /// Take a site down, and remove all its deployments
    Remove(Remove),
}

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    store_flags: StoreFlags,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Remove {
    /// The site to remove, in place of --site
    #[arg(value_name = "NAME", required_unless_present = "site", conflicts_with = "site")]
    name: Option<SiteName>,
    #[command(flatten)]
    store_flags: StoreFlags,
    /// The site to remove
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// Remove it even if a deploy of it is unfinished
    #[arg(long)]
    force: bool,
}

impl Sites {
    pub(crate) fn run(self) -> CommandResult {
        match self {
            Sites::List(List { store_flags }) => {
                let sites = block_on(publish::list_sites(&store_flags.open()?))?;
                store_flags.print(&sites, || text::sites(&sites))
            }
            Sites::Remove(Remove { name, store_flags, site, force }) => {
                let site = store_flags.open()?.site(name.or(site).expect("clap requires one"));
                let done = block_on(publish::remove_site(&site, force))?;
                store_flags.print(&done, || text::pruned(&done, false))
            }
        }
    }
}

//! The two contenders: a site's paths as the product's filter, or as a parsed JSON tree.

use forestall_filter::PortableView;

use crate::tree::Tree;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Filter,
    Tree,
}

pub(crate) enum PathSet {
    Filter(Filter),
    Tree(Tree),
}

self_cell::self_cell!(
    /// As on an edge, it is verified once and then probed in its file's bytes.
    pub(crate) struct Filter {
        owner: Vec<u8>,
        #[covariant]
        dependent: PortableView,
    }
);

impl Format {
    /// As the command line spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Format::Filter => "filter",
            Format::Tree => "tree",
        }
    }

    pub(crate) fn file_name(self, host: &str) -> String {
        format!("{host}.{}", self.name())
    }
}

impl PathSet {
    pub(crate) fn open(format: Format, file: Vec<u8>) -> anyhow::Result<PathSet> {
        Ok(match format {
            Format::Filter => PathSet::Filter(Filter::try_new(file, |it| PortableView::new(it))?),
            Format::Tree => PathSet::Tree(serde_json::from_slice(&file)?),
        })
    }

    /// `false` means that no file has this name.
    pub(crate) fn may_contain(&self, name: &str) -> bool {
        match self {
            PathSet::Filter(filter) => filter.borrow_dependent().may_contain(name.as_bytes()),
            PathSet::Tree(tree) => tree.contains(name),
        }
    }
}

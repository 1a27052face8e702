//! A deployment as it lies in storage, and as an edge holds it. `spec/deployments.md` has the
//! formats.
//!
//! Only the index may say that a file exists, and only a filter that is proven to be this
//! deployment's own may say that none does.

pub(crate) mod id;
pub(crate) mod index;
pub(crate) mod live;
pub(crate) mod load;
pub(crate) mod manifest;
pub(crate) mod object;
pub(crate) mod parts;
pub(crate) mod record;

use std::fmt::Debug;

use forestall_filter::PortableView;

use crate::{RequestPath, Rules};
use id::Id;
use manifest::Manifest;
use object::Object;

/// All of a deployment but its index and its files.
#[derive(Debug)]
pub struct Deployment {
    manifest: Manifest,
    /// The filter, or the reason that there is none.
    gate: Result<Box<dyn Gate>, String>,
    rules: Option<Rules>,
}

/// What stands before an index. The product has one, the path filter; a benchmark brings its peer.
pub trait Gate: Debug + Send + Sync {
    /// `false` means that no file has this name, which is in NFC.
    fn may_contain(&self, name: &[u8]) -> bool;

    /// The memory that it holds.
    fn bytes(&self) -> u64;
}

/// Makes a gate of a filter's file, given the seed that the manifest names.
pub type OpenGate = fn(Vec<u8>, u64) -> Result<Box<dyn Gate>, String>;

/// How to load filters.
#[derive(Clone, Copy, Debug)]
pub struct Gating {
    /// `None` if filters are off.
    pub open: Option<OpenGate>,
    /// A larger one is done without.
    pub bytes_max: u64,
}

self_cell::self_cell!(
    /// A path filter, which is probed where its file lies.
    struct Filter {
        owner: Vec<u8>,
        #[covariant]
        dependent: PortableView,
    }
);

impl Debug for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.borrow_dependent().fmt(f)
    }
}

impl Gate for Filter {
    fn may_contain(&self, name: &[u8]) -> bool {
        self.borrow_dependent().may_contain(name)
    }

    fn bytes(&self) -> u64 {
        self.borrow_owner().len() as u64
    }
}

/// Verifies a path filter, and keeps it as it is.
pub fn open_filter(file: Vec<u8>, seed: u64) -> Result<Box<dyn Gate>, String> {
    let filter = Filter::try_new(file, |file| PortableView::new(file));
    let filter = filter.map_err(|error| error.to_string())?;
    if filter.borrow_dependent().header().seed() != seed {
        return Err("the filter is another deployment's".to_owned());
    }
    Ok(Box::new(filter))
}

impl Deployment {
    /// Its id.
    pub fn id(&self) -> &Id {
        &self.manifest.header.id
    }

    /// Its `_redirects` and `_headers`, if it has any.
    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_ref()
    }

    /// Why its filter says "maybe" to everything, if it does.
    pub fn filter_trouble(&self) -> Option<&str> {
        self.gate.as_ref().err().map(String::as_str)
    }

    /// `false` means that the index has nothing for this path. Touches no storage.
    pub fn may_contain(&self, path: &RequestPath<'_>) -> bool {
        self.gate.as_ref().map_or(true, |gate| path.any_name(|name| gate.may_contain(name)))
    }

    /// The one piece of the index that can have a file for this path.
    pub fn piece(&self, path: &RequestPath<'_>) -> Object {
        let pieces = &self.manifest.pieces;
        pieces[index::piece_of(path.as_bytes(), pieces.len())].object
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (size_of::<Deployment>() + size_of_val(&*self.manifest.pieces)) as u64
            + self.gate.as_ref().map_or(0, |gate| gate.bytes())
            + self.rules.as_ref().map_or(0, Rules::bytes)
    }
}

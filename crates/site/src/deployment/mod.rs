//! A deployment as it is stored, and as an edge holds it. `spec/deployments.md` has the
//! formats.
//!
//! Only the index may say that a file exists, and only a filter that is proven to be this
//! deployment's own may say that none does.

pub(crate) mod application;
pub(crate) mod id;
pub(crate) mod index;
pub(crate) mod live;
pub(crate) mod load;
pub(crate) mod manifest;
pub(crate) mod not_found;
pub(crate) mod object;
pub(crate) mod pack;
pub(crate) mod parts;
pub(crate) mod record;

use std::fmt::Debug;

use forestall_filter::PortableView;

use crate::{RequestPath, Rules};
use id::Id;
use manifest::Manifest;
use not_found::NotFoundPage;
use object::Object;

/// All of a deployment but its index and its files, of which it may hold the 404 page.
#[derive(Debug)]
pub struct Deployment {
    manifest: Manifest,
    /// The filter, or the reason that there is none.
    filter: Result<Filter, String>,
    rules: Option<Rules>,
    not_found_page: Option<NotFoundPage>,
}

self_cell::self_cell!(
    /// A path filter, which is probed in place in its file's bytes.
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

impl Filter {
    /// Verifies a filter's file, given the seed that the manifest names, and keeps it as it is.
    fn open(file: Vec<u8>, seed: u64) -> Result<Filter, String> {
        let filter = Filter::try_new(file, |file| PortableView::new(file));
        let filter = filter.map_err(|error| error.to_string())?;
        if filter.borrow_dependent().header().seed() != seed {
            return Err("the filter is another deployment's".to_owned());
        }
        Ok(filter)
    }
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

    /// Its 404 page, if that is held in memory.
    pub fn not_found_page(&self) -> Option<&NotFoundPage> {
        self.not_found_page.as_ref()
    }

    /// Holds the page that [`NotFoundPage::find`] found in this deployment.
    pub fn set_not_found_page(&mut self, page: NotFoundPage) {
        self.not_found_page = Some(page);
    }

    /// Why its filter says "maybe" to everything, if it does.
    pub fn filter_error(&self) -> Option<&str> {
        self.filter.as_ref().err().map(String::as_str)
    }

    /// `false` means that the index has nothing for this path. Touches no storage.
    pub fn may_contain(&self, path: &RequestPath<'_>) -> bool {
        let Ok(filter) = &self.filter else { return true };
        path.any_name(|name| filter.borrow_dependent().may_contain(name))
    }

    /// The one piece of the index that can have a file for this path.
    pub fn piece(&self, path: &RequestPath<'_>) -> Object {
        let pieces = &self.manifest.pieces;
        pieces[index::piece_of(path.as_bytes(), pieces.len())].object
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (size_of::<Deployment>() + size_of_val(&*self.manifest.pieces)) as u64
            + self.filter.as_ref().map_or(0, |filter| filter.borrow_owner().len() as u64)
            + self.manifest.header.bytes_on_heap()
            + self.rules.as_ref().map_or(0, Rules::bytes)
            + self.not_found_page.as_ref().map_or(0, NotFoundPage::bytes)
    }
}

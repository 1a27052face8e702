//! A response's header fields. Those of a stored response are not copied unless one must change.

use std::cell::Cell;
use std::sync::Arc;

use forestall_cache::Head;
use forestall_headers::NameSet;
use http::header::DATE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::strip::{strip_headers, would_strip_headers};

/// hyper reads a connection's next request into its last response's map, which a browser's fields
/// would outgrow if it were smaller.
const ROOM: std::ops::RangeInclusive<usize> = 12..=48;

thread_local! {
    /// The last request's map, emptied. Using it for the next response saves two allocations.
    static SPARE: Cell<Option<HeaderMap>> = const { Cell::new(None) };
}

/// Acts as one map, in which the stored fields come first.
#[derive(Debug)]
pub(crate) struct Fields {
    stored: Option<Arc<Head>>,
    added: HeaderMap,
}

impl Fields {
    #[inline]
    pub(crate) fn stored(head: &Arc<Head>) -> Fields {
        let added = SPARE.take().unwrap_or_else(|| HeaderMap::with_capacity(*ROOM.start()));
        Fields { stored: Some(Arc::clone(head)), added }
    }

    /// Takes the map of a request that has been answered.
    #[inline]
    pub(crate) fn recycle(mut map: HeaderMap) {
        if ROOM.contains(&map.capacity()) {
            map.clear();
            SPARE.set(Some(map));
        }
    }

    pub(crate) fn get(&self, name: HeaderName) -> Option<&HeaderValue> {
        self.stored_value(&name).or_else(|| self.added.get(name))
    }

    #[inline]
    pub(crate) fn append(&mut self, name: HeaderName, value: HeaderValue) {
        self.added.append(name, value);
    }

    #[inline]
    pub(crate) fn insert(&mut self, name: HeaderName, value: HeaderValue) {
        self.map_with(&name).insert(name, value);
    }

    pub(crate) fn remove(&mut self, name: HeaderName) {
        self.map_with(&name).remove(name);
    }

    #[inline]
    pub(crate) fn strip(&mut self, names: &NameSet) {
        if self.stored.as_ref().is_some_and(|head| would_strip_headers(names, head)) {
            self.map();
        }
        if !self.added.is_empty() {
            strip_headers(names, &mut self.added);
        }
    }

    /// All of them, for any other change.
    pub(crate) fn map(&mut self) -> &mut HeaderMap {
        if let Some(head) = self.stored.take() {
            let mut all = head.headers();
            for (name, value) in &self.added {
                all.append(name, value.clone());
            }
            Fields::recycle(std::mem::replace(&mut self.added, all));
        }
        &mut self.added
    }

    pub(crate) fn into_map(mut self) -> HeaderMap {
        self.map();
        self.added
    }

    /// The stored head, if it has [`Head::lines`], and the fields that are not among those.
    #[inline]
    pub(crate) fn into_encoded_and_rest(mut self) -> (Option<Arc<Head>>, HeaderMap) {
        let Some(head) = self.stored.take_if(|head| head.lines().is_some()) else {
            return (None, self.into_map());
        };
        // hyper adds a date to a map that has none.
        for (_, date) in head.passed_on().iter().filter(|(name, _)| name == DATE) {
            self.added.append(DATE, date.clone());
        }
        (Some(head), self.added)
    }

    /// A map that has every field of this name.
    #[inline]
    fn map_with(&mut self, name: &HeaderName) -> &mut HeaderMap {
        if self.stored_value(name).is_some() { self.map() } else { &mut self.added }
    }

    #[inline]
    fn stored_value(&self, name: &HeaderName) -> Option<&HeaderValue> {
        let mut fields = self.stored.as_ref()?.passed_on().iter();
        fields.find(|(other, _)| other == name).map(|(_, value)| value)
    }
}

impl From<HeaderMap> for Fields {
    fn from(added: HeaderMap) -> Fields {
        Fields { stored: None, added }
    }
}

//! The ways to strip a request.
//!
//! Each peer is used at its best: built once, asked with the name's own bytes, and driven by
//! `HeaderMap::retain` as ours is. None of them has to fold case or `_`, as ours does.

use std::collections::{BTreeSet, HashSet};

use forestall_headers::NameSet;
use http::{HeaderMap, HeaderName};
use trie_hard::TrieHard;

use crate::trie::Trie;

pub(crate) const OURS: &str = "forestall-headers";
pub(crate) const REMOVE_EACH: &str = "remove-each";
pub(crate) const TRIE_HARD: &str = "trie-hard";

pub(crate) struct Method<'a> {
    pub(crate) name: &'static str,
    pub(crate) strip: Box<dyn Fn(&mut HeaderMap) + 'a>,
}

impl<'a> Method<'a> {
    fn new(name: &'static str, strip: impl Fn(&mut HeaderMap) + 'a) -> Self {
        Self { name, strip: Box::new(strip) }
    }

    fn retain(name: &'static str, is_internal: impl Fn(&str) -> bool + 'a) -> Self {
        Self::new(name, move |headers| headers.retain(|name, _| !is_internal(name.as_str())))
    }
}

pub(crate) fn all(names: &[String]) -> anyhow::Result<Vec<Method<'_>>> {
    let strs = || names.iter().map(String::as_str);

    let parsed = strs().map(HeaderName::try_from).collect::<Result<Vec<_>, _>>()?;
    let hash_set: HashSet<_> = strs().collect();
    let btree_set: BTreeSet<_> = strs().collect();
    let fst = fst::Set::from_iter(&btree_set)?;
    let alternatives = strs().map(regex::escape).collect::<Vec<_>>().join("|");
    let regex = regex::Regex::new(&format!("^(?:{alternatives})$"))?;
    let radix_trie: radix_trie::Trie<_, _> = strs().map(|name| (name.to_owned(), ())).collect();
    let trie_hard = TrieHard::new(strs().map(|name| (name.as_bytes(), ())).collect());
    let trie_hard_too = trie_hard.clone();
    let stems: Vec<_> = btree_set.iter().map(|name| name.as_bytes()).collect();
    let bare_trie = Trie::new(&stems, std::iter::once(0..stems.len()));
    let ours = NameSet::new(names)?;

    Ok(vec![
        Method::retain("hash-set", move |name| hash_set.contains(name)),
        Method::retain("btree-set", move |name| btree_set.contains(name)),
        Method::retain("fst", move |name| fst.contains(name)),
        Method::retain("regex", move |name| regex.is_match(name)),
        Method::retain("radix_trie", move |name| radix_trie.get(name).is_some()),
        Method::retain("trie-without-rejects", move |name| {
            bare_trie.exact(0, name.as_bytes()).is_some()
        }),
        // The only way before `http` 1.6, which brought `retain`.
        Method::new("trie-hard-collect", move |headers| {
            let found = headers.keys().filter(|name| trie_hard_too.get(name.as_str()).is_some());
            for name in found.cloned().collect::<Vec<_>>() {
                headers.remove(name);
            }
        }),
        // The three that the targets compare run next to each other.
        Method::retain(TRIE_HARD, move |name| trie_hard.get(name).is_some()),
        Method::new(OURS, move |headers| {
            ours.strip(headers);
        }),
        Method::new(REMOVE_EACH, move |headers| {
            for name in &parsed {
                headers.remove(name);
            }
        }),
    ])
}

//! The filter's peer: a site's paths as nested JSON objects, parsed before the first answer.

use std::collections::HashMap;
use std::fmt;

use forestall_site::Gate;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

/// A tree and its size, which the edge asks for often.
#[derive(Debug)]
struct Parsed(Tree, u64);

/// A folder, or with `None` a file. It is leaner than a `serde_json::Value`.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "most nodes are files, which the box keeps small")]
struct Tree(Option<Box<HashMap<Box<str>, Tree>>>);

/// A folder is an object, and a file is `1`.
pub(crate) fn json(paths: &[String]) -> Vec<u8> {
    let mut root = Value::Null;
    for path in paths {
        *path.split('/').skip(1).fold(&mut root, |node, segment| &mut node[segment]) = 1.into();
    }
    root.to_string().into()
}

/// Stands where the edge opens a filter.
pub(crate) fn open(file: Vec<u8>, _seed: u64) -> Result<Box<dyn Gate>, String> {
    let tree: Tree = serde_json::from_slice(&file).map_err(|error| error.to_string())?;
    // The estimate spares the peer a walk. It only decides when the edge would evict a site.
    Ok(Box::new(Parsed(tree, 3 * file.len() as u64)))
}

impl Gate for Parsed {
    fn may_contain(&self, name: &[u8]) -> bool {
        let mut segments = str::from_utf8(name).unwrap_or_default().split('/').skip(1);
        let found = segments.try_fold(&self.0, |node, segment| node.0.as_ref()?.get(segment));
        found.is_some_and(|node| node.0.is_none())
    }

    fn bytes(&self) -> u64 {
        self.1
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Tree, D::Error> {
        input.deserialize_any(Tree(None))
    }
}

impl<'de> Visitor<'de> for Tree {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or 1")
    }

    fn visit_u64<E>(self, _: u64) -> Result<Tree, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Tree, A::Error> {
        let mut names = HashMap::new();
        while let Some((name, node)) = entries.next_entry()? {
            names.insert(name, node);
        }
        Ok(Tree(Some(Box::new(names))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_has_its_files_and_nothing_else() {
        let paths = crate::paths::site(500, 1);
        let tree = open(json(&paths), 0).unwrap();
        assert!(paths.iter().all(|path| tree.may_contain(path.as_bytes())));
        assert!(!tree.may_contain(b"/en") && !tree.may_contain(b"/index.html/a"));
    }
}

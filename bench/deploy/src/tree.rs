//! The filter's peer: a site's paths as nested JSON objects, parsed before the first answer.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

/// A folder, or with `None` a file. It is leaner than a `serde_json::Value`.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "most nodes are files, which the box keeps small")]
pub(crate) struct Tree(Option<Box<HashMap<Box<str>, Tree>>>);

/// A folder is an object, and a file is `1`.
pub(crate) fn json(paths: &[String]) -> Vec<u8> {
    let mut root = Value::Null;
    for path in paths {
        *path.split('/').skip(1).fold(&mut root, |node, segment| &mut node[segment]) = 1.into();
    }
    root.to_string().into()
}

impl Tree {
    /// Whether a file has this name.
    pub(crate) fn contains(&self, name: &str) -> bool {
        let mut segments = name.split('/').skip(1);
        let found = segments.try_fold(self, |node, segment| node.0.as_ref()?.get(segment));
        found.is_some_and(|node| node.0.is_none())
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
        let tree: Tree = serde_json::from_slice(&json(&paths)).unwrap();
        assert!(paths.iter().all(|path| tree.contains(path)));
        assert!(!tree.contains("/en") && !tree.contains("/index.html/a"));
    }
}

//! Fails on any import cycle between the source files of `edge`, and of `cache`.
//!
//! A file that names an item depends on the file that defines it. That covers `use` lines anywhere
//! in the file, and paths in code and in macros, all followed through re-exports. Naming a module
//! is no dependency, nor is calling a method of another file's `impl` block. Test code is skipped.

#![allow(clippy::unwrap_used, reason = "it is a test")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, UseTree};

#[test]
fn the_edge_has_no_import_cycle() {
    assert_no_cycles("src");
}

#[test]
fn the_cache_has_no_import_cycle() {
    assert_no_cycles("../cache/src");
}

#[test]
fn a_cycle_is_found_through_every_kind_of_import() {
    let found = cycles_in(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; mod e;"),
        ("a.rs", "use crate::b::Renamed; pub struct A;"),
        ("b/mod.rs", "mod inner; pub use inner::B as Renamed;"),
        ("b/inner.rs", "pub struct B; fn f() { use crate::c; c::run(); }"),
        ("c.rs", "pub fn run() { println!(\"{}\", super::d::NAME); }"),
        ("d.rs", "use crate::e::*; pub const NAME: E = E;"),
        ("e.rs", "pub struct E; impl crate::a::A {}"),
    ]);

    let expected = "\
a.rs uses Renamed from b/inner.rs
b/inner.rs uses run from c.rs
c.rs uses NAME from d.rs
d.rs uses E from e.rs
e.rs uses A from a.rs
";
    assert_eq!(found, [expected]);
}

#[test]
fn a_child_may_not_import_an_item_of_the_parent_that_reexports_it() {
    let found = cycles_in(&[
        ("lib.rs", "mod child; pub use child::Child; pub struct Shared;"),
        ("child.rs", "pub struct Child(super::Shared);"),
    ]);

    assert_eq!(found, ["child.rs uses Shared from lib.rs\nlib.rs uses Child from child.rs\n"]);
}

#[test]
fn reexports_methods_other_crates_and_tests_make_no_cycle() {
    let found = cycles_in(&[
        ("lib.rs", "mod a; mod b; pub use a::A; pub use b::B; #[cfg(test)] mod missing;"),
        ("a.rs", "use crate::B; pub struct A; impl B { pub fn help(&self) {} }"),
        (
            "b.rs",
            "use other::a::A; pub struct B; fn f() { B.help() }
             impl B { #[cfg(test)] fn g(_: crate::A) {} }
             #[cfg(test)] mod tests { use crate::A; }",
        ),
    ]);

    assert_eq!(found, [""; 0]);
}

fn assert_no_cycles(folder: &str) {
    let graph = Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).dependencies();
    assert!(graph.len() > 5, "hardly any imports were found in {folder}");
    let cycles = cycles(&graph);
    assert!(
        cycles.is_empty(),
        "move what these files share to a file that imports none of them:\n\n{}",
        cycles.join("\n")
    );
}

fn cycles_in(files: &[(&str, &str)]) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    cycles(&Crate::read(root.path()).dependencies())
}

/// For each file, the files that it depends on, each with the name of one item that it uses.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// Describes cycles, a line for each step, until every file that is in any cycle has been shown.
fn cycles(graph: &Graph) -> Vec<String> {
    let mut shown = BTreeSet::new();
    let mut descriptions = Vec::new();
    for file in graph.keys() {
        if shown.contains(file.as_str()) {
            continue;
        }
        let Some(cycle) = shortest_cycle(graph, file) else { continue };
        let mut description = String::new();
        for step in cycle.windows(2) {
            let item = &graph[step[0]][step[1]];
            description += &format!("{} uses {item} from {}\n", step[0], step[1]);
        }
        descriptions.push(description);
        shown.extend(cycle);
    }
    descriptions
}

/// The files on the shortest way from `start` back to it, with `start` at both ends.
fn shortest_cycle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut visited = BTreeSet::new();
    let mut queue = VecDeque::from([vec![start]]);
    while let Some(files) = queue.pop_front() {
        for next in graph.get(*files.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&files[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if visited.insert(next) {
                queue.push_back(longer);
            }
        }
    }
    None
}

/// A path's segments, such as `["crate", "route", "Route"]`.
type Segments = Vec<String>;

/// A crate's modules. The first is its root, and the others refer to each other by index.
struct Crate {
    root: PathBuf,
    modules: Vec<Module>,
}

#[derive(Default)]
struct Module {
    /// Relative to the crate's root. An inline module has its parent's.
    file: String,
    parent: Option<usize>,
    children: BTreeMap<String, usize>,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
    /// The name and path of each of its `use` lines. A glob has the name `*`.
    imports: Vec<(String, Segments)>,
    /// The same for those inside functions, which other modules cannot reach.
    local_imports: Vec<(String, Segments)>,
    /// Every path that it mentions.
    paths: BTreeSet<Segments>,
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Definition {
    Module(usize),
    /// An item of this module.
    ItemOf(usize),
    /// Something from another crate.
    External,
}

impl Crate {
    fn read(root: &Path) -> Crate {
        let mut krate = Crate { root: root.to_owned(), modules: Vec::new() };
        krate.add_file("lib.rs", "", None);
        krate
    }

    /// `folder` is where the files of its child modules are: empty, or with a final slash.
    fn add_file(&mut self, file: &str, folder: &str, parent: Option<usize>) -> usize {
        let text = fs::read_to_string(self.root.join(file));
        let text = text.unwrap_or_else(|error| panic!("cannot read {file}: {error}"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.add_module(&parsed.items, file, folder, parent)
    }

    fn add_module(
        &mut self,
        items: &[Item],
        file: &str,
        folder: &str,
        parent: Option<usize>,
    ) -> usize {
        let index = self.modules.len();
        self.modules.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items.iter().filter(|item| !is_test_only(name_and_attributes(item).1)) {
            let Item::Mod(declaration) = item else {
                self.modules[index].add_item(item);
                continue;
            };
            let name = declaration.ident.to_string();
            let subfolder = format!("{folder}{name}/");
            let own_file = format!("{folder}{name}.rs");
            let child = if let Some((_, items)) = &declaration.content {
                self.add_module(items, file, &subfolder, Some(index))
            } else if self.root.join(&own_file).exists() {
                self.add_file(&own_file, &subfolder, Some(index))
            } else {
                self.add_file(&format!("{subfolder}mod.rs"), &subfolder, Some(index))
            };
            self.modules[index].children.insert(name, child);
        }
        index
    }

    fn dependencies(&self) -> Graph {
        let mut graph = Graph::new();
        for (index, module) in self.modules.iter().enumerate() {
            for path in &module.paths {
                // A longer path may go on into the item, as `Route::new` does.
                for length in 1..=path.len() {
                    for definition in self.resolve(index, &path[..length], &mut Vec::new()) {
                        if let Definition::ItemOf(owner) = definition
                            && self.modules[owner].file != module.file
                        {
                            let files = graph.entry(module.file.clone()).or_default();
                            let file = self.modules[owner].file.clone();
                            files.entry(file).or_insert_with(|| path[length - 1].clone());
                        }
                    }
                }
            }
        }
        graph
    }

    /// What `path` stands for in a module. That may be several things, such as a module and a
    /// function of one name. `pending` holds the imports being followed, since one may name itself.
    fn resolve<'a>(
        &'a self,
        module: usize,
        path: &[String],
        pending: &mut Vec<&'a Segments>,
    ) -> Vec<Definition> {
        let Some((name, qualifier)) = path.split_last() else { return Vec::new() };
        if qualifier.is_empty() {
            let mut found = self.look_up(module, name, pending);
            found.extend(self.follow(module, &self.modules[module].local_imports, name, pending));
            return found;
        }
        let mut found = Vec::new();
        for outer in self.resolve(module, qualifier, pending) {
            let Definition::Module(outer) = outer else { continue };
            let definitions = self.look_up(outer, name, pending);
            if definitions.is_empty() {
                // The crate compiles, so a macro must define it.
                found.push(Definition::ItemOf(outer));
            }
            found.extend(definitions);
        }
        found
    }

    /// What `name` stands for at the top level of a module.
    fn look_up<'a>(
        &'a self,
        index: usize,
        name: &str,
        pending: &mut Vec<&'a Segments>,
    ) -> Vec<Definition> {
        let module = &self.modules[index];
        let named_module = match name {
            "crate" => Some(0),
            "self" => Some(index),
            "super" => module.parent,
            _ => module.children.get(name).copied(),
        };
        let mut found = Vec::from_iter(named_module.map(Definition::Module));
        if module.items.contains(name) {
            found.push(Definition::ItemOf(index));
        }
        let is_defined_here = !found.is_empty();
        let is_imported_by_name = module.imports.iter().any(|(imported, _)| imported == name);
        // A module's own names hide those of a glob.
        if is_imported_by_name || !is_defined_here {
            found.extend(self.follow(index, &module.imports, name, pending));
        }
        found
    }

    /// What `name` stands for by a module's `imports`: those of that name, or else the globs.
    fn follow<'a>(
        &'a self,
        module: usize,
        imports: &'a [(String, Segments)],
        name: &str,
        pending: &mut Vec<&'a Segments>,
    ) -> Vec<Definition> {
        let is_imported_by_name = imports.iter().any(|(imported, _)| imported == name);
        let wanted = if is_imported_by_name { name } else { "*" };
        let mut found = Vec::new();
        for (imported, path) in imports {
            if imported != wanted || pending.iter().any(|&other| std::ptr::eq(other, path)) {
                continue;
            }
            pending.push(path);
            let definitions = self.resolve(module, path, pending);
            if !is_imported_by_name {
                for definition in definitions {
                    if let Definition::Module(source) = definition {
                        found.extend(self.look_up(source, name, pending));
                    }
                }
            } else if definitions.is_empty() {
                found.push(Definition::External);
            } else {
                found.extend(definitions);
            }
            pending.pop();
        }
        found
    }
}

impl Module {
    fn add_item(&mut self, item: &Item) {
        if let Item::Use(line) = item {
            let imports = self.read_imports(&line.tree, &[]);
            self.imports.extend(imports);
        } else {
            self.items.extend(name_and_attributes(item).0.map(syn::Ident::to_string));
            self.visit_item(item);
        }
    }

    /// The names and paths in a `use` line. The paths also count as mentioned.
    fn read_imports(&mut self, tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
        let path_to = |ident: &syn::Ident| {
            if ident == "self" && !prefix.is_empty() {
                prefix.to_vec()
            } else {
                [prefix, &[ident.to_string()]].concat()
            }
        };
        let (name, path) = match tree {
            UseTree::Path(step) => return self.read_imports(&step.tree, &path_to(&step.ident)),
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.flat_map(|tree| self.read_imports(tree, prefix)).collect();
            }
            UseTree::Name(last) => {
                let path = path_to(&last.ident);
                (path.last().unwrap().clone(), path)
            }
            UseTree::Rename(last) => (last.rename.to_string(), path_to(&last.ident)),
            UseTree::Glob(_) => ("*".to_owned(), prefix.to_vec()),
        };
        self.paths.insert(path.clone());
        vec![(name, path)]
    }

    /// Finds the paths in a macro's tokens, which `syn` does not parse.
    fn read_tokens(&mut self, mut cursor: Cursor<'_>) {
        while let Some((_, after_token)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.read_tokens(inside);
            }
            let mut path = Vec::new();
            let mut next_segment = Some(cursor);
            cursor = after_token;
            while let Some((ident, after_ident)) = next_segment.and_then(Cursor::ident) {
                path.push(ident.to_string());
                cursor = after_ident;
                next_segment = skip_colon(after_ident).and_then(skip_colon);
            }
            self.paths.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(name_and_attributes(item).1) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        let attributes = match item {
            ImplItem::Const(item) => &item.attrs[..],
            ImplItem::Fn(item) => &item.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_test_only(&field.attrs) {
            visit::visit_field(self, field);
        }
    }

    fn visit_item_use(&mut self, line: &syn::ItemUse) {
        let imports = self.read_imports(&line.tree, &[]);
        self.local_imports.extend(imports);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }
}

fn skip_colon(cursor: Cursor<'_>) -> Option<Cursor<'_>> {
    let (punct, rest) = cursor.punct()?;
    if punct.as_char() == ':' { Some(rest) } else { None }
}

fn name_and_attributes(item: &Item) -> (Option<&syn::Ident>, &[Attribute]) {
    match item {
        Item::Const(item) => (Some(&item.ident), &item.attrs),
        Item::Enum(item) => (Some(&item.ident), &item.attrs),
        Item::Fn(item) => (Some(&item.sig.ident), &item.attrs),
        Item::Impl(item) => (None, &item.attrs),
        Item::Macro(item) => (item.ident.as_ref(), &item.attrs),
        Item::Mod(item) => (Some(&item.ident), &item.attrs),
        Item::Static(item) => (Some(&item.ident), &item.attrs),
        Item::Struct(item) => (Some(&item.ident), &item.attrs),
        Item::Trait(item) => (Some(&item.ident), &item.attrs),
        Item::Type(item) => (Some(&item.ident), &item.attrs),
        Item::Union(item) => (Some(&item.ident), &item.attrs),
        Item::Use(item) => (None, &item.attrs),
        _ => (None, &[]),
    }
}

/// Whether they include `#[cfg(test)]` or `#[cfg(all(test, ..))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).any(|attribute| {
        let condition = attribute.meta.require_list().unwrap().tokens.to_string().replace(' ', "");
        condition == "test" || condition.starts_with("all(test,")
    })
}

//! One configuration, read from its files into one table.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeArray, DeString, DeTable, DeValue};

use super::deserializer::ValueDeserializer;
use super::files::{Files, Position, shifted};
use super::include::Include;
use super::merge::merge;
use super::variables::Expansion;
use crate::{ConfigError, Problem, decode_text};

const INCLUDE_DEPTH_MAX: usize = 8;
const FILES_MAX: usize = 10_000;
/// For all files together, with their variables filled in.
const TOTAL_BYTES_MAX: usize = 128 << 20;

/// How to read a configuration.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Looks up an environment variable.
    pub environment: &'a dyn Fn(&str) -> Option<OsString>,
    /// Whether the name of a header, a parameter or a variable marks its value as a credential.
    pub is_credential: fn(&str) -> bool,
    /// Whether `include` names more files. Otherwise it is a key like any other.
    pub has_includes: bool,
    /// Called for each file and pattern before it is read, and for each folder that was searched.
    pub on_path: &'a dyn Fn(&Path),
}

/// Owns the files' texts, from which a [`Document`] borrows.
#[derive(Default)]
pub struct Texts(typed_arena::Arena<String>);

/// A configuration, with its includes merged and its variables filled in.
#[derive(Debug)]
pub struct Document<'a> {
    /// Its spans are offsets into all the files' texts, one after another.
    pub table: DeTable<'a>,
    pub(super) files: Files<'a>,
    /// The strings that had a `${`, by their offsets.
    pub(super) expansions: BTreeMap<usize, Expansion>,
    pub(super) options: Options<'a>,
    /// Every file has been read and merged.
    pub(super) is_complete: bool,
    includes: Vec<Include>,
    warnings: Vec<(usize, String)>,
    expanded_bytes: usize,
    /// The real paths of all files, and of those whose includes are being read.
    seen: HashSet<PathBuf>,
    open: Vec<PathBuf>,
}

impl<'a> Document<'a> {
    /// Reads the file at `path`, and the files that it includes.
    pub fn read(
        path: &Path,
        texts: &'a Texts,
        options: Options<'a>,
    ) -> Result<Document<'a>, ConfigError> {
        (options.on_path)(path);
        let text = decode_text(path).map_err(|why| ConfigError::about(path, why))?;
        let mut document = Document {
            table: DeTable::new(),
            files: Files::default(),
            expansions: BTreeMap::new(),
            options,
            is_complete: false,
            includes: Vec::new(),
            warnings: Vec::new(),
            expanded_bytes: 0,
            seen: HashSet::new(),
            open: Vec::new(),
        };
        match document.add_file(path, PathBuf::new(), text, texts) {
            Ok(()) => Ok(Document { is_complete: true, ..document }),
            Err(problem) => Err(document.error(problem)),
        }
    }

    /// Reads `table`, which is this document's or is made from it, into a struct.
    pub fn deserialize<T: DeserializeOwned>(&self, table: &DeTable<'_>) -> Result<T, Problem> {
        T::deserialize(ValueDeserializer::for_table(table, &self.expansions))
    }

    /// The files, in the order in which they were read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.all().iter().map(|file| file.path.as_path())
    }

    /// The items of every file's `include`.
    pub fn includes(&self) -> &[Include] {
        &self.includes
    }

    /// The file and the line of an offset.
    pub fn position(&self, offset: usize) -> Position {
        self.files.position(offset)
    }

    /// The folder of the file at an offset, as a path from the main file's folder.
    pub fn folder_at(&self, offset: usize) -> &Path {
        &self.files.at(offset).folder
    }

    /// What the file itself says in the string at `offset`, if that has variables. Each is a `_`.
    pub fn literal_text(&self, offset: usize) -> Option<&str> {
        self.expansions.get(&offset).map(|expansion| expansion.literal_text.as_str())
    }

    /// What is valid, and still may not do what it seems to.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let placed =
            |(offset, why): &(usize, String)| format!("{}: {why}", self.files.describe(*offset));
        self.warnings.iter().map(placed)
    }

    fn add_file(
        &mut self,
        path: &Path,
        folder: PathBuf,
        text: String,
        texts: &'a Texts,
    ) -> Result<(), Problem> {
        let text: &str = texts.0.alloc(text);
        let start = self.files.add(path.to_owned(), folder, text);
        let parsed = DeTable::parse(text).map_err(|error| {
            let span = shifted(error.span().unwrap_or_default(), start);
            Problem { span: Some(span), ..error.into() }
        })?;
        let mut table = self.expand_table(parsed.into_inner(), start)?;
        let include = if self.options.has_includes { table.remove("include") } else { None };
        merge(&mut self.table, table, &self.files)?;

        let real_path = real_path(path);
        self.seen.insert(real_path.clone());
        self.open.push(real_path);
        let items = match &include {
            Some(list) if let DeValue::Array(items) = list.get_ref() => items,
            only => only.as_slice(),
        };
        for item in items {
            self.add_include(item, path.parent().unwrap_or(Path::new("")), texts)?;
        }
        self.open.pop();
        Ok(())
    }

    /// `folder` is that of the file which has `item`.
    fn add_include(
        &mut self,
        item: &Spanned<DeValue<'_>>,
        folder: &Path,
        texts: &'a Texts,
    ) -> Result<(), Problem> {
        let problem = |why: String| Problem::at(item, why);
        let Some(pattern) = item.get_ref().as_str().filter(|text| !text.is_empty()) else {
            return Err(problem("name a file, or a pattern such as \"sites/*.toml\"".to_owned()));
        };
        let include = Include { folder: folder.to_owned(), pattern: pattern.to_owned() };
        (self.options.on_path)(&folder.join(pattern));
        let matches = include.find().map_err(problem)?;
        matches.folders.iter().for_each(|folder| (self.options.on_path)(folder));
        if matches.files.is_empty() {
            self.warnings.push((item.span().start, format!("no file matches {pattern:?}")));
        }
        for path in &matches.files {
            let about_file = |why: &str| problem(format!("{}: {why}", path.display()));
            let real_path = real_path(path);
            if !include.is_pattern() && self.open.contains(&real_path) {
                return Err(about_file("this file would include itself; remove the cycle"));
            }
            if self.seen.contains(&real_path) {
                continue;
            }
            self.check_limits().map_err(problem)?;
            // Opening a pipe would block a reload for ever.
            if path.metadata().is_ok_and(|it| !it.is_file()) {
                return Err(about_file("this is no file; for a folder's files, add /*.toml"));
            }
            (self.options.on_path)(path);
            let text = decode_text(path).map_err(|why| about_file(&why))?;
            let from_includer = path.strip_prefix(folder).unwrap_or(path);
            let from_main = self.folder_at(item.span().start).join(from_includer);
            let from_main = from_main.parent().unwrap_or(Path::new(""));
            self.add_file(path, from_main.to_owned(), text, texts)?;
        }
        self.includes.push(include);
        Ok(())
    }

    /// Whether one more file may be included.
    fn check_limits(&self) -> Result<(), String> {
        if self.open.len() > INCLUDE_DEPTH_MAX {
            let advice = "include this from the main file";
            return Err(format!("includes may nest {INCLUDE_DEPTH_MAX} deep; {advice}"));
        }
        if self.files.all().len() >= FILES_MAX {
            return Err(format!("a configuration may have {FILES_MAX} files; join some"));
        }
        self.check_size()
    }

    fn check_size(&self) -> Result<(), String> {
        if self.files.total_bytes() + self.expanded_bytes > TOTAL_BYTES_MAX {
            let mebibytes = TOTAL_BYTES_MAX >> 20;
            return Err(format!("the configuration is larger than {mebibytes} MiB; shorten it"));
        }
        Ok(())
    }

    /// Fills in the variables of a file that begins at `start`, and moves its spans there.
    fn expand_table(&mut self, table: DeTable<'a>, start: usize) -> Result<DeTable<'a>, Problem> {
        let mut expanded = DeTable::new();
        for (key, value) in table {
            let key = Spanned::new(shifted(key.span(), start), key.into_inner());
            let span = key.span();
            let DeValue::String(name) = self.expand_string(key)? else {
                return Err(Problem::at(&Spanned::new(span, ()), "a key cannot be a list"));
            };
            let key = Spanned::new(span, name);
            if expanded.contains_key(key.get_ref().as_ref()) {
                return Err(Problem::at(&key, "with its variables, this key repeats another"));
            }
            expanded.insert(key, self.expand_value(value, start)?);
        }
        Ok(expanded)
    }

    fn expand_value(
        &mut self,
        value: Spanned<DeValue<'a>>,
        start: usize,
    ) -> Result<Spanned<DeValue<'a>>, Problem> {
        let span = shifted(value.span(), start);
        let expanded = match value.into_inner() {
            DeValue::String(text) => self.expand_string(Spanned::new(span.clone(), text))?,
            DeValue::Table(table) => DeValue::Table(self.expand_table(table, start)?),
            DeValue::Array(items) => DeValue::Array(self.expand_array(items, start)?),
            other => other,
        };
        Ok(Spanned::new(span, expanded))
    }

    /// A list from a variable adds its items to the list that holds it.
    fn expand_array(&mut self, items: DeArray<'a>, start: usize) -> Result<DeArray<'a>, Problem> {
        let mut expanded = Vec::new();
        for item in items {
            let was_string = item.get_ref().is_str();
            let item = self.expand_value(item, start)?;
            match item.get_ref() {
                DeValue::Array(inner) if was_string => expanded.extend(inner.iter().cloned()),
                _ => expanded.push(item),
            }
        }
        Ok(expanded.into_iter().collect())
    }

    fn expand_string(&mut self, text: Spanned<DeString<'a>>) -> Result<DeValue<'a>, Problem> {
        if !text.get_ref().contains("${") {
            return Ok(DeValue::String(text.into_inner()));
        }
        let problem = |why: String| Problem::at(&text, why);
        let expansion =
            Expansion::new(text.get_ref(), self.options.environment).map_err(problem)?;
        self.expanded_bytes += expansion.text.len();
        self.check_size().map_err(problem)?;
        if let Some(advice) = expansion.advice_on_ignored_name() {
            self.warnings.push((text.span().start, advice));
        }
        let string = |text: &str| DeValue::String(text.to_owned().into());
        let value = if expansion.is_list {
            let items = expansion.items().map(|item| Spanned::new(text.span(), string(item)));
            DeValue::Array(items.collect())
        } else {
            string(&expansion.text)
        };
        self.expansions.insert(text.span().start, expansion);
        Ok(value)
    }
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl fmt::Debug for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}

impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Texts").finish_non_exhaustive()
    }
}

//! `forestall filter query`: prints "maybe" or "absent" for each key.

use std::cell::{Cell, RefCell};
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use forestall_filter::KeyType;

use super::file::{Filter, FilterFile};
use super::keys;
use super::spelling::Funnel;
use crate::exit::UsageError;
use crate::messages::warn;
use forestall_logs::text::{Input, is_standard_stream};

#[derive(Debug, Args)]
pub(crate) struct QueryArgs {
    /// A filter in the portable format or Guava's
    file: PathBuf,

    /// The keys to look up [default: one on each line of standard input]
    #[arg(value_name = "KEY", allow_negative_numbers = true, conflicts_with_all = ["column", "encoding"])]
    keys: Vec<String>,

    /// The funnel that a Guava filter was made with, which its file does not say [default: utf8]
    #[arg(long, value_enum)]
    funnel: Option<Funnel>,

    /// Follow each answer with a tab and its key
    #[arg(long)]
    show_keys: bool,

    #[command(flatten)]
    input_options: keys::Options,
}

pub(super) fn run(arguments: &QueryArgs) -> Result<()> {
    if is_standard_stream(&arguments.file) && arguments.keys.is_empty() {
        return Err(
            UsageError("with the filter on standard input, give keys as arguments".into()).into()
        );
    }
    let file = FilterFile::read(&arguments.file)?;
    let lookup = Lookup::new(&file, arguments.funnel)?;
    let answers = RefCell::new(BufWriter::new(io::stdout().lock()));
    let print = |key: &str, maybe: bool| {
        let mut answers = answers.borrow_mut();
        let answer = if maybe { "maybe" } else { "absent" };
        if arguments.show_keys {
            writeln!(answers, "{answer}\t{key}")
        } else {
            writeln!(answers, "{answer}")
        }
        .map_err(output_error)
    };

    if arguments.keys.is_empty() {
        let input = Input::standard().wrap_with(|keys| FlushFirst { keys, answers: &answers });
        keys::for_each(
            input,
            &arguments.input_options,
            lookup.ignores_padding(),
            |key, location| {
                Ok(print(key, lookup.may_contain(key).with_context(|| location.to_string())?)?)
            },
        )?;
    }
    for key in &arguments.keys {
        let key =
            if arguments.input_options.trim || lookup.ignores_padding() { key.trim() } else { key };
        print(key, lookup.may_contain(key)?)?;
    }
    Ok(answers.borrow_mut().flush().map_err(output_error)?)
}

/// Keeps the error's kind, so that a closed pipe is still recognised.
fn output_error(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write the answers: {error}"))
}

struct Lookup<'a> {
    name: &'a str,
    filter: Filter<'a>,
    funnel: Funnel,
    /// No funnel was named, and the warning about numeric keys has not been printed yet.
    should_warn_of_funnel: Cell<bool>,
}

impl<'a> Lookup<'a> {
    fn new(file: &'a FilterFile, funnel: Option<Funnel>) -> Result<Self> {
        let name = &file.name;
        let filter = file.open()?;
        if funnel.is_some() && matches!(filter, Filter::Portable(_)) {
            return Err(UsageError(format!("{name} is not Guava's format; drop --funnel")).into());
        }
        let should_warn_of_funnel = Cell::new(funnel.is_none());
        Ok(Self { name, filter, funnel: funnel.unwrap_or_default(), should_warn_of_funnel })
    }

    fn ignores_padding(&self) -> bool {
        match &self.filter {
            Filter::Portable(view) => view.header().key_type() != KeyType::Text,
            Filter::Guava(_) => self.funnel.is_numeric(),
        }
    }

    fn may_contain(&self, key: &str) -> Result<bool> {
        match &self.filter {
            Filter::Portable(view) => match view.header().key_type().canonical(key.as_bytes()) {
                Some(key) => view.try_may_contain(&key).with_context(|| self.name.to_owned()),
                None => Ok(true),
            },
            Filter::Guava(filter) => {
                let maybe = filter.may_contain_hash(self.funnel.hash(key)?);
                if !maybe && key.parse::<i64>().is_ok() && self.should_warn_of_funnel.replace(false)
                {
                    warn(format_args!(
                        "{}: {key} was looked up as a string; if the filter holds numbers, pass \
                         --funnel long or --funnel int",
                        self.name,
                    ));
                }
                Ok(maybe)
            }
        }
    }
}

/// Sends the answers so far before waiting for more keys, so a program can ask one at a time.
struct FlushFirst<'a, R, W> {
    keys: R,
    answers: &'a RefCell<W>,
}

impl<R: Read, W: Write> Read for FlushFirst<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.answers.borrow_mut().flush().map_err(output_error)?;
        self.keys.read(buffer)
    }
}

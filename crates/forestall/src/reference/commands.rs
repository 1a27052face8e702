//! The page of commands, from clap's definitions.

use clap::{Arg, Command};

use super::{table, take_annotation};
use crate::manual::{documented_command, examples, full_name, usage, walk};

const OPENING: &str = "\
# Commands

`forestall COMMAND --help` and `man forestall-COMMAND` say the same as this page.

- Results go to standard output; logs and progress bars go to standard error.
- The exit status is 0 for success, 1 for failure and 2 for a wrong call. A closed pipe ends quietly.
- Sizes read `512MiB` or `10GB`, and durations `500ms` or `7d`.
- Tokens and passwords come from the environment or from files, never from a flag.
";

pub(super) fn page() -> String {
    let root = documented_command();
    let commands: Vec<_> = walk(&root).into_iter().filter(|it| !it.has_subcommands()).collect();
    let entry = |&command: &&Command| {
        let name = short_name(command);
        let anchor = short_name(command).replace(' ', "-");
        [format!("[`{name}`](#{anchor})"), about(command)]
    };
    let sections: String = commands.iter().copied().map(section).collect();
    let contents = table(["Command", "What it does"], commands.iter().map(entry));
    let first = examples::of(full_name(&root), &root).join("\n");
    format!("{OPENING}\n```sh\n{first}\n```\n{contents}{sections}")
}

fn section(command: &Command) -> String {
    let usage = usage(command);
    let more = command.get_after_help().map(|help| format!("\n{}\n", plain(&help.to_string())));
    let is_shown = |flag: &&Arg| !flag.is_hide_set() && flag.get_id() != "help";
    let flags = command.get_arguments().filter(is_shown).filter(|it| it.get_id() != "version");
    format!(
        "\n## {}\n\n`{usage}`\n\n{}.\n{}\n```sh\n{}\n```\n{}",
        short_name(command),
        about(command),
        more.unwrap_or_default(),
        examples::of(full_name(command), command).join("\n"),
        table(["Argument", "Default", "Meaning"], flags.map(row)),
    )
}

fn row(flag: &Arg) -> [String; 3] {
    let mut help = flag.get_help().unwrap_or_else(|| panic!("{flag} has no help")).to_string();
    let mut default = take_annotation(&mut help, "default");
    if flag.get_action().takes_values() {
        default = default.or(flag.get_default_values().first().map(|it| it.display().to_string()));
        let words = flag.get_possible_values();
        let are_named = words.iter().all(|word| help.contains(word.get_name()));
        if !are_named && !flag.is_hide_possible_values_set() {
            let words: Vec<_> = words.iter().map(|word| format!("`{}`", word.get_name())).collect();
            help += &format!(". One of {}", words.join(", "));
        }
    }
    let short = flag.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let heading = flag.get_help_heading().filter(|heading| heading.starts_with("With "));
    let condition = heading.map(|heading| format!("{heading}: ")).unwrap_or_default();
    [format!("`{short}{flag}`"), plain(&default.unwrap_or_default()), condition + &plain(&help)]
}

fn short_name(command: &Command) -> &str {
    full_name(command).trim_start_matches("forestall ")
}

fn about(command: &Command) -> String {
    plain(&command.get_about().unwrap().to_string())
}

/// The help is not Markdown, but for its backquotes.
fn plain(text: &str) -> String {
    text.replace('\\', "\\\\").replace('*', "\\*").replace('$', "\\$")
}

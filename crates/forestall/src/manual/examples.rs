//! The examples in `examples.txt`, which the help, the man pages and the reference show.
//!
//! The manual's tests run them in the reference's order, so each may use what an earlier one made.

use clap::Command;

const ALL: &str = include_str!("examples.txt");

/// Comments and commands, a line each. `name` is as typed, such as `forestall ids publish`.
///
/// A command that only groups others gets the first example of each.
pub(crate) fn of(name: &str, command: &Command) -> Vec<&'static str> {
    let heading = format!("[{name}]");
    let from_heading = ALL.lines().skip_while(|&line| line != heading);
    let own: Vec<_> = from_heading.skip(1).take_while(|line| !line.is_empty()).collect();
    if !own.is_empty() {
        return own;
    }
    let first = |child: &Command| {
        let lines = of(&format!("{name} {}", child.get_name()), child).into_iter().enumerate();
        lines.take_while(|&(at, line)| at == 0 || !line.starts_with('#')).map(|(_, line)| line)
    };
    command.get_subcommands().flat_map(first).collect()
}

/// Ends the help of `command`, and of all below it, with their examples.
pub(crate) fn add_to_help(name: &str, command: Command) -> Command {
    let style = command.get_styles().get_header();
    let mut help = command.get_after_help().map_or_else(String::new, |own| format!("{own}\n\n"));
    help += &format!("{style}Examples:{style:#}");
    help.extend(of(name, &command).iter().flat_map(|line| ["\n  ", line]));
    command
        .after_help(help)
        .mut_subcommands(|child| add_to_help(&format!("{name} {}", child.get_name()), child))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manual::{full_name, walk};

    #[test]
    fn every_command_has_an_example_of_itself_and_no_example_is_left_over() {
        let root = crate::manual::documented_command();
        let commands = walk(&root);
        for &command in &commands {
            let name = full_name(command);
            assert!(of(name, command).iter().any(|line| line.contains(name)), "{name}");
        }
        for heading in ALL.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']')) {
            assert!(commands.iter().any(|&command| full_name(command) == heading), "{heading}");
        }
    }

    #[test]
    fn clap_finds_no_fault_in_the_command_line() {
        crate::command_line().debug_assert();
    }
}

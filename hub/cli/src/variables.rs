//! Lets `CLUSTERHUB_*` variables stand in for flags.
//!
//! Commands share the names of flags, and a variable lasts for a whole shell. So one that was set
//! for `get` must never choose what `deliver` changes.

use anyhow::ensure;
use clap::{Arg, ArgMatches, Command, builder::BoolishValueParser, parser::ValueSource};

/// The commands that change something. `run`, `agent` and `sidecar` are set up once, and do not
/// count.
const CHANGING: [&str; 11] = [
    "confirm",
    "deliver",
    "join",
    "maintenance",
    "probe",
    "register",
    "release",
    "remove",
    "resume",
    "suspend",
    "undo",
];
/// The flags that those commands take from a variable. None of them affects what is changed.
const HARMLESS: [&str; 10] = [
    "certificate-authority",
    "dry-run",
    "insecure-skip-tls-verify",
    "kubeconfig",
    "secret",
    "server",
    "timeout",
    "token",
    "token-file",
    "wait",
];
/// Without these flags a command changes something else, so it cannot just ignore their variables.
const TARGETS: [&str; 5] = [
    "context",
    "from-kubeconfig",
    "hub-name",
    "namespace",
    "to-revision",
];

/// Gives variables to the flags of a command and of its subcommands.
pub fn add_to(command: Command) -> Command {
    let is_changing = CHANGING.contains(&command.get_name());
    // `CLUSTERHUB_SELECTOR` is the hub's own, and selects clusters. That of `get` selects objects.
    let is_get = command.get_name() == "get";
    let has_variable = |flag: &str| {
        if is_changing {
            HARMLESS.contains(&flag) || TARGETS.contains(&flag)
        } else {
            !is_get || flag != "selector"
        }
    };
    let with_variable = |arg: Arg| match arg.get_long() {
        Some(flag) if has_variable(flag) => {
            let variable = variable_of(flag);
            read_from(arg, variable)
        }
        _ => arg,
    };
    command.mut_args(with_variable).mut_subcommands(add_to)
}

/// Fails if a variable would choose where a command changes something.
pub fn check(matches: &ArgMatches) -> anyhow::Result<()> {
    let Some((name, matches)) = matches.subcommand() else {
        return Ok(());
    };
    for id in matches.ids().filter(|_| CHANGING.contains(&name)) {
        let flag = id.as_str().replace('_', "-");
        let is_from_variable = matches.value_source(id.as_str()) == Some(ValueSource::EnvVariable);
        ensure!(
            !is_from_variable || !TARGETS.contains(&&*flag),
            "{} is set, but a variable cannot choose what `{name}` changes; give --{flag}, or unset it",
            variable_of(&flag)
        );
    }
    check(matches)
}

fn variable_of(flag: &str) -> String {
    format!("CLUSTERHUB_{}", flag.to_uppercase().replace('-', "_"))
}

fn read_from(arg: Arg, variable: String) -> Arg {
    let is_switch = !arg.get_action().takes_values();
    let arg = arg.env(variable).hide_env(true);
    if is_switch {
        arg.value_parser(BoolishValueParser::new())
    } else {
        arg
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those that have no subcommands.
    fn leaves(command: &Command) -> Vec<&Command> {
        if command.has_subcommands() {
            command.get_subcommands().flat_map(leaves).collect()
        } else {
            vec![command]
        }
    }

    #[test]
    fn every_command_is_known_to_change_something_or_not() {
        let others = [
            "agent",
            "check",
            "completions",
            "crds",
            "describe",
            "get",
            "history",
            "kubeconfig",
            "outages",
            "run",
            "sidecar",
            "status",
        ];
        for command in leaves(&crate::command()) {
            let name = command.get_name();
            assert_ne!(CHANGING.contains(&name), others.contains(&name), "{name}");
            // `check` finds a flag by its field's name.
            for arg in command.get_arguments().filter(|_| CHANGING.contains(&name)) {
                if let Some(flag) = arg.get_long().filter(|flag| TARGETS.contains(flag)) {
                    assert_eq!(arg.get_id().as_str().replace('_', "-"), flag);
                }
            }
        }
    }
}

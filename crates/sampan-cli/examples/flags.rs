//! Prints what a script may rely on in the command line, a fact on each line, for `scripts/check-interface`.

use clap::{Arg, ArgAction, Command};

fn main() {
    let mut sampan = sampan_cli::definition().disable_help_subcommand(true);
    sampan.build();
    describe("sampan", &sampan);
}

fn describe(path: &str, command: &Command) {
    let required = command.get_arguments().filter(|argument| argument.is_required_set());
    let groups = command.get_groups().filter(|group| group.is_required_set());
    let required: Vec<_> =
        required.map(name).chain(groups.map(|group| group.get_id().to_string())).collect();
    println!("{path} requires [{}]", required.join(", "));
    for argument in command.get_arguments() {
        for fact in facts(argument) {
            println!("{path} {} {fact}", name(argument));
        }
    }
    for inner in command.get_subcommands() {
        describe(&format!("{path} {}", inner.get_name()), inner);
        for alias in inner.get_all_aliases() {
            println!("{path} {} is also {alias}", inner.get_name());
        }
    }
}

fn name(argument: &Arg) -> String {
    match (argument.get_long(), argument.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, Some(short)) => format!("-{short}"),
        (None, None) => format!("argument {}", argument.get_index().unwrap_or_default()),
    }
}

fn facts(argument: &Arg) -> Vec<String> {
    let mut facts = Vec::new();
    let values = argument.get_num_args().unwrap_or_default();
    if values.min_values() == 0 {
        facts.push("needs no value".to_owned());
    }
    if values.takes_values() {
        facts.push("takes a value".to_owned());
        let choices = argument.get_possible_values();
        let choices = choices.iter().flat_map(|choice| choice.get_name_and_aliases());
        facts.extend(choices.map(|choice| format!("accepts {choice}")));
        let defaults = argument.get_default_values().iter();
        facts.extend(defaults.map(|value| format!("defaults to {}", value.display())));
        facts.extend(argument.get_value_delimiter().map(|mark| format!("splits at {mark:?}")));
    }
    if matches!(argument.get_action(), ArgAction::Append | ArgAction::Count) {
        facts.push("repeats".to_owned());
    }
    let letters = argument.get_long().and(argument.get_short()).into_iter();
    let letters = letters.chain(argument.get_all_short_aliases().unwrap_or_default());
    facts.extend(letters.map(|letter| format!("is also -{letter}")));
    let aliases = argument.get_all_aliases().unwrap_or_default();
    facts.extend(aliases.iter().map(|alias| format!("is also --{alias}")));
    facts
}

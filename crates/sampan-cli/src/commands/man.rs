//! `sampan man`: manual pages, made from the help of each command.

use std::io::{self, Write};
use std::path::PathBuf;

use clap_mangen::Man;

use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// What `sampan(1)` has beyond `--help`.
const OVERVIEW: &str = include_str!("man.roff");

#[derive(clap::Args, Debug)]
#[command(after_help = "To read a page without installing it: sampan man record | man -l -")]
pub(crate) struct Arguments {
    /// The command whose page to print. Without one it is sampan's own
    command: Option<String>,

    /// Write every page into this folder, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "FOLDER", conflicts_with = "command")]
    output: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let mut sampan = crate::definition()
        .disable_help_subcommand(true)
        .mut_subcommands(|command| command.mut_args(with_aliases));
    sampan.build();
    if let Some(folder) = &arguments.output {
        std::fs::create_dir_all(folder)
            .map_err(|error| Failure::io(format_args!("make {}", folder.display()), error))?;
        for command in [&sampan].into_iter().chain(sampan.get_subcommands()) {
            let file = folder.join(Man::new(command.clone()).get_filename());
            Output::open(Some(&file))?.write(&mut |out| write_page(command, out))?;
        }
        return Ok(0);
    }
    let command = match &arguments.command {
        None => &sampan,
        Some(name) => sampan.find_subcommand(name).ok_or_else(|| {
            let names: Vec<_> = sampan.get_subcommands().map(clap::Command::get_name).collect();
            Failure::wrong_call(format!("no command is called {name:?}; try {}", names.join(", ")))
        })?,
    };
    Output::open(None)?.write(&mut |out| write_page(command, out))?;
    Ok(0)
}

/// Adds a flag's other names to its help, since a page would leave them out.
fn with_aliases(flag: clap::Arg) -> clap::Arg {
    let aliases = flag.get_visible_aliases().unwrap_or_default();
    let help = flag.get_long_help().or(flag.get_help());
    let Some(help) = help.filter(|_| !aliases.is_empty()) else { return flag };
    let help = format!("{help} [alias: --{}]", aliases.join(", --"));
    flag.long_help(help)
}

fn write_page(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
    // Help that follows the options would get the heading EXTRA.
    let notes = command.get_after_long_help().or(command.get_after_help());
    let plain = command.clone().after_help(None).after_long_help(None);
    let title = command.get_display_name().unwrap_or("sampan").to_uppercase();
    let source = concat!("sampan ", env!("CARGO_PKG_VERSION"));
    // A page has no date, so that it is the same whenever it is made.
    Man::new(plain).title(title).date("\"\"").source(source).manual("User Commands").render(out)?;
    if let Some(notes) = notes {
        let mut section = clap_mangen::roff::Roff::new();
        section.control("SH", ["NOTES"]);
        for line in notes.to_string().lines() {
            section.text([clap_mangen::roff::roman(line)]).control("br", []);
        }
        out.write_all(section.to_roff().as_bytes())?;
    }
    let end =
        if command.has_subcommands() { OVERVIEW } else { ".SH \"SEE ALSO\"\n.BR sampan (1)\n" };
    out.write_all(end.as_bytes())
}

//! `sampan completions`: a shell's completion script.

use clap_complete::{Generator, Shell};

use crate::failure::Outcome;
use crate::output::Output;

#[derive(clap::Args, Debug)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(sampan completions bash)")]
pub(crate) struct Arguments {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let mut definition = crate::definition().bin_name("sampan");
    definition.build();
    Output::open(None)?.write(&mut |out| arguments.shell.try_generate(&definition, out))?;
    Ok(0)
}

//! `sampan info`: a recording's totals.

use sampan::{Format, ProfileReader, WriteOptions};

use crate::failure::Outcome;
use crate::input::InputArguments;
use crate::output::Output;

#[derive(clap::Args, Debug)]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: InputArguments,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Keep command-line arguments in the JSON, although they may hold secrets
    #[arg(long)]
    arguments: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let format = if arguments.json { Format::InfoJson } else { Format::Info };
    // The totals are those of the file, which has one sample for a whole group.
    let profile = arguments.input.read_with(ProfileReader::new().split_groups(false))?;
    let options = WriteOptions::new().arguments(arguments.arguments);
    Output::open(None)?.report(&profile, format, &options)?;
    Ok(0)
}

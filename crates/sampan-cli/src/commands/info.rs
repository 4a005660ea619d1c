//! `sampan info`: a recording's totals.

use sampan::{Format, WriteOptions};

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
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let format = if arguments.json { Format::InfoJson } else { Format::Info };
    Output::open(None)?.report(&arguments.input.read(false)?, format, &WriteOptions::new())?;
    Ok(0)
}

//! `sampan view`: the terminal viewer, on recordings.

use std::os::fd::AsFd;

use sampan::internal::os::first_readable;
use sampan::internal::os::interrupt::Interrupts;

use crate::failure::{Failure, Outcome};
use crate::input::{FilterArguments, FrameArguments, InputArguments};
use crate::listing::SourceArguments;
use crate::viewer::{self, Request, Viewer};

#[derive(clap::Args, Debug)]
#[command(after_help = "In the viewer, ? lists the keys and q quits.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: InputArguments,

    #[command(flatten)]
    frames: FrameArguments,

    #[command(flatten)]
    sources: SourceArguments,

    #[command(flatten)]
    filters: FilterArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    viewer::require_terminal("sampan report")?;
    let query = arguments.filters.query()?;
    let reader = arguments.frames.reader().keep_samples(query.needs_samples());
    let profile = arguments.input.read_with(reader)?.filter(&query).map_err(Failure::new)?;
    let paths: Vec<_> = arguments.input.paths().iter().map(|path| path.to_string_lossy()).collect();
    let command = profile.facts().command.clone().filter(|_| paths.len() == 1);
    let title = command.unwrap_or_else(|| paths.join(", "));
    let interrupts = Interrupts::catch().map_err(|error| Failure::io("catch signals", error))?;
    let mut viewer = Viewer::open(title, arguments.sources.annotator(Some(&arguments.input)))?;
    viewer.app.show(profile);
    while interrupts.take().is_none() && !viewer.turn()?.contains(&Request::Quit) {
        first_readable(&[interrupts.as_fd(), viewer.waker().as_fd()], Some(viewer::IDLE));
        viewer.waker().clear();
    }
    Ok(0)
}

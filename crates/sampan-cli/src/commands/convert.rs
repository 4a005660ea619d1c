//! `sampan convert`: rewrites a recording as a plain one.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use sampan::{Converter, ProfileReader, Query};

use crate::failure::{Failure, Outcome};
use crate::input::{self, ReaderArguments};
use crate::terminal::{say, warn};

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  sampan convert -i new.data -o plain.data      a file that perf 6.1 opens
  sampan convert -z -o small.data               perf.data, unwound, named and compressed
  sampan convert --pgo -o pgo.data              a file for BOLT, llvm-profgen or AutoFDO")]
pub(crate) struct Arguments {
    /// A recording by sampan, perf or simpleperf; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,

    /// The file to write; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Compress with zstd
    #[arg(short = 'z', long, conflicts_with = "pgo")]
    compress: bool,

    /// Keep what BOLT, llvm-profgen and AutoFDO need, and nothing that they reject
    #[arg(long)]
    pgo: bool,

    #[command(flatten)]
    reader: ReaderArguments,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
}

pub(crate) fn run(arguments: Arguments) -> Outcome {
    let Arguments { input, output, compress, pgo, reader, quiet } = arguments;
    let is_stdout = output.as_os_str() == "-";
    if is_stdout && io::stdout().is_terminal() {
        return Err(Failure::wrong_call("a recording is not text; name a file for it with -o"));
    }
    input::protect(Some(&output), [&*input])?;
    let records = input::open_records(&reader.apply(ProfileReader::new()), &input)?;
    let converter = Converter::new().compress(compress).for_optimisers(pgo);
    let done = converter.convert(records.filter(&Query::new())?, &output)?;
    if !quiet {
        done.warnings().iter().for_each(warn);
        let name = if is_stdout { "standard output".into() } else { output.to_string_lossy() };
        let plural = if done.samples() == 1 { "" } else { "s" };
        say(format_args!("wrote {} sample{plural} to {name}", done.samples()));
    }
    Ok(0)
}

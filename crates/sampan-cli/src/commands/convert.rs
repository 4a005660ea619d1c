//! `sampan convert`: rewrites a recording as a plain one.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use sampan::Converter;

use crate::failure::{Failure, Outcome};
use crate::input::InputArguments;
use crate::terminal::say;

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

    /// Look for binaries under this folder, which stands for the root of the recorded machine
    #[arg(long, value_name = "FOLDER")]
    symfs: Option<PathBuf>,

    /// In perf's files, guess the callers beyond the copy of a stack; [inferred] shows where a guess begins
    #[arg(long)]
    infer_stacks: bool,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
}

pub(crate) fn run(arguments: Arguments) -> Outcome {
    let Arguments { input, output, compress, pgo, symfs, infer_stacks, quiet } = arguments;
    let is_stdout = output.as_os_str() == "-";
    if is_stdout && io::stdout().is_terminal() {
        return Err(Failure::wrong_call("a recording is not text; name a file for it with -o"));
    }
    let input = InputArguments::one(input, symfs, infer_stacks);
    input.protect(Some(&output))?;
    let converter = Converter::new().compress(compress).for_optimisers(pgo);
    for records in input.records(&sampan::Query::new())? {
        let done = converter.convert(records, &output)?;
        if !quiet {
            done.warnings().iter().for_each(|warning| say(format_args!("warning: {warning}")));
            let name = if is_stdout { "standard output".into() } else { output.to_string_lossy() };
            let plural = if done.samples() == 1 { "" } else { "s" };
            say(format_args!("wrote {} sample{plural} to {name}", done.samples()));
        }
    }
    Ok(0)
}

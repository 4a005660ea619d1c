//! Prints each sample as text, in the layout of `perf script`.

mod expression;
mod fields;
mod line;
mod trace;

use std::io::{self, Write};

use sampan_profile::printable;

use self::fields::{Choice, Field};
use self::line::Printer;
use crate::read::{Description, RecordReader};
use crate::{Error, Result};

/// Text is passed on once there is this much.
const BUFFER_SIZE: usize = 64 << 10;

/// Prints samples in the layout of `perf script`, for the tools that parse it.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # let recorder = sampan::Recorder::builder().events("page-faults").period(20).output("perf.data");
/// # recorder.run(std::process::Command::new("true"))?;
/// let mut records = sampan::ProfileReader::new().open_records("perf.data")?;
/// sampan::Script::new().fields("+pid,-period")?.write(&mut records, std::io::stdout())?;
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Script {
    choices: Vec<Choice>,
    call_graph: bool,
    max_stack: usize,
    inlined: bool,
    nanoseconds: bool,
    header: bool,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            choices: Vec::new(),
            call_graph: true,
            max_stack: usize::MAX,
            inlined: true,
            nanoseconds: false,
            header: false,
        }
    }
}

impl Script {
    /// A script with perf's default fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses fields as perf's `-F` does: `comm,ip,sym`, or changes such as `+pid,-period`. A list that starts with
    /// `hw:`, `sw:`, `trace:`, `raw:` or `break:` is for that type of event only.
    pub fn fields(mut self, list: &str) -> Result<Self> {
        self.choices.push(Choice::parse(list)?);
        Ok(self)
    }

    /// Whether to print callers, where they were recorded. The default is to.
    pub fn call_graph(mut self, print: bool) -> Self {
        self.call_graph = print;
        self
    }

    /// Prints at most this many addresses of a stack. The default is all.
    pub fn max_stack(mut self, addresses: usize) -> Self {
        self.max_stack = addresses;
        self
    }

    /// Whether inlined functions get a line in stacks. The default is that they do.
    pub fn inlined(mut self, print: bool) -> Self {
        self.inlined = print;
        self
    }

    /// Prints times to the nanosecond, not the microsecond.
    pub fn nanoseconds(mut self, print: bool) -> Self {
        self.nanoseconds = print;
        self
    }

    /// Starts with comments on the machine, the command and the events.
    pub fn header(mut self, print: bool) -> Self {
        self.header = print;
        self
    }

    /// Prints the samples of `records` as they are read. The output is buffered here, and flushed.
    ///
    /// # Errors
    ///
    /// If reading or writing fails, or a field was asked for that no sample has.
    pub fn write(&self, records: &mut RecordReader, mut out: impl Write) -> Result<()> {
        self.write_to(records, &mut out)
    }

    fn write_to(&self, records: &mut RecordReader, out: &mut dyn Write) -> Result<()> {
        let description = records.description().clone();
        self.choices.iter().try_for_each(|choice| choice.check(&description.events))?;
        let symbolizer = records.symbolizer().clone();
        let mut printer = Printer::new(self, &symbolizer, &description, records.chosen_event());
        let named_branches = [Field::BranchSymbols, Field::BranchOffsets, Field::Branches];
        records.detail().branches = printer.prints_any(&named_branches);
        records.detail().callers = self.call_graph && printer.prints_any(&[Field::Ip]);
        records.detail().function_offsets =
            printer.prints_any(&[Field::SymOffset, Field::BranchSymbols]);
        let failed = |cause: io::Error| Error::io("write the samples", cause);
        if self.header {
            out.write_all(header(&description).as_bytes()).map_err(failed)?;
        }
        let mut text = String::with_capacity(2 * BUFFER_SIZE);
        while let Some(entry) = records.next_entry()? {
            printer.print(&entry, &mut text);
            if text.len() >= BUFFER_SIZE || records.is_between_batches() {
                out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(failed)?;
                text.clear();
            }
        }
        out.flush().map_err(failed)
    }
}

fn header(Description { events, metadata, .. }: &Description) -> String {
    let command = Some(metadata.command_line.join(" ")).filter(|command| !command.is_empty());
    let facts = [
        ("hostname", metadata.hostname.clone()),
        ("os release", metadata.os_release.clone()),
        ("arch", metadata.machine.clone()),
        ("cpudesc", metadata.cpu_description.clone()),
        ("cmdline", command),
    ];
    let events = events.iter().map(|event| ("event", Some(format!("name = {}", event.name))));
    let lines = (facts.into_iter().chain(events))
        .filter_map(|(name, value)| Some(format!("# {name} : {}\n", printable(&value?))));
    format!("# ========\n{}# ========\n#\n", lines.collect::<String>())
}

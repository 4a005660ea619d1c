//! `sampan doctor`: what this machine and user may do, and how to get the rest.

use std::io::{self, Write};

use sampan::internal::text::{TextColumn, TextTable};
use sampan::{Diagnosis, Finding};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print a JSON object
    #[arg(short, long)]
    json: bool,
}

pub(crate) fn run(arguments: Arguments) -> Outcome {
    let diagnosis = Diagnosis::of_this_machine();
    let written = Output::open(None)?.write(&mut |out| {
        if arguments.json {
            writeln!(out, "{:#}", as_json(&diagnosis))
        } else {
            write_table(out, diagnosis.findings())
        }
    });
    written.map_err(|failure| failure.after(&Ok((!diagnosis.can_measure()).into())))?;
    if diagnosis.can_measure() {
        return Ok(0);
    }
    Err(Failure::new(
        "this user can measure nothing here; own-processes has the cause and the cure",
    ))
}

fn as_json(diagnosis: &Diagnosis) -> serde_json::Value {
    let finding = |finding: &Finding| {
        json!({
            "topic": finding.topic(),
            "verdict": finding.verdict().to_string(),
            "detail": finding.detail(),
            "cure": finding.cure(),
        })
    };
    let findings: Vec<_> = diagnosis.findings().iter().map(finding).collect();
    json!({ "can_measure": diagnosis.can_measure(), "findings": findings })
}

fn write_table(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    let mut table =
        TextTable::new([TextColumn::left().min_width(7), TextColumn::left(), TextColumn::left()]);
    for finding in findings {
        table.row([&*finding.verdict().to_string(), finding.topic(), finding.detail()]);
        finding.cure().iter().for_each(|cure| table.row(["", "", &format!("cure: {cure}")]));
    }
    write!(out, "{table}")
}

//! `sampan doctor`: what this machine and user may do, and how to get the rest.

use std::io::{self, Write};

use sampan::{Diagnosis, Finding};
use sampan_profile::printable;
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
    let written = Output::open(None)?.write(|out| {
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
    let width = findings.iter().map(|finding| finding.topic().len()).max().unwrap_or(0);
    for finding in findings {
        writeln!(
            out,
            "{:7}  {:width$}  {}",
            finding.verdict(),
            finding.topic(),
            printable(finding.detail())
        )?;
        if let Some(cure) = finding.cure() {
            writeln!(out, "{:7}  {:width$}  cure: {}", "", "", printable(cure))?;
        }
    }
    Ok(())
}
